"""What each value of the setting `protocol` stands for. Other code reads the rules, and never the number."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class ProtocolRules:
    seen_rule_by_domain: bool = False
    """Each domain follows its share of repeats. Otherwise one repeat anywhere makes seen items candidates."""
    hides_future_items: bool = False
    """In a time split, an item is a candidate only from its launch, or after its first event."""
    untrained_items_last: bool = False
    """In evaluation too, and not only in recommendations."""
    refuses_huge_batches: bool = False
    """A `train_batch_size` that leaves too few steps is an error, and not a warning."""
    whole_orders: bool = False
    """Where a data set's ties are shuffled, a user's events of one time are held out and predicted together."""


_FIRST = ProtocolRules()
_SECOND = ProtocolRules(
    seen_rule_by_domain=True, hides_future_items=True, untrained_items_last=True, refuses_huge_batches=True
)
PROTOCOLS = {1: _FIRST, 2: _SECOND, 3: replace(_SECOND, whole_orders=True)}
