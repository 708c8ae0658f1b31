"""What a model allocates, for the memory check. A model that declares none is measured: see `training.footprints`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Footprint:
    """In numbers of 4 bytes."""

    item_weights: float
    """For each item."""
    other_weights: float = 0
    item_scratch: float = 0
    """For each item, during a step, beside the gradients."""
    item_cache: float = 0
    """For each item, during evaluation."""
    per_token: float = 0
    """For each position of a batch, during a step."""
    per_pair: float = 0
    """For each two positions of one sequence, during a step."""
    item_held: float = 0
    """The part of `item_scratch` that stays between steps, where items' updates are spread over several."""
