"""Whether a domain's users come back to items, which decides if seen items are candidates."""

import numpy as np

from recbole_cdsr.data.sequences import Catalogue, Sequences

# From this share of repeats on, a domain's seen items are candidates. benchmarks/seen_items.py has the evidence.
REPEAT_THRESHOLD = 0.02
_EVENTS_COUNTED_PER_USER = 200


def repeat_shares(train: Sequences, catalogue: Catalogue) -> np.ndarray:
    """For each domain, the share of training targets whose user already had the item.

    Duplicate rows do not count as repeats, and neither does a domain's first repeat. A user weighs at most 200 events.
    """
    train = train.of_target_types()
    copies = (np.diff(train.items, prepend=0) == 0) & (np.diff(train.times, prepend=0) == 0)
    weights = np.minimum(1, _EVENTS_COUNTED_PER_USER / train.lengths[train.rows])
    domains, count = catalogue.item_domains[train.items], len(catalogue.domains)
    repeats = np.bincount(domains, weights * (train.repeats() & ~copies), count)
    return np.maximum(repeats - 1, 0) / np.maximum(np.bincount(domains, weights, count), 1)
