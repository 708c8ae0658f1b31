"""What makes scores compare across domains: each is the log of the item's chance of coming next.

chance of the item = chance of its domain × chance of the item within that domain
"""

import numpy as np

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.ranking.request import HISTORY_REACH, Lists

PRIOR_EVENTS = 4
"""Everyone's shares of the domains count as so many of a user's own latest events."""
SHARING_ITEMS = 64
"""A domain's chance is shared out among so many of its best items."""


def domain_chances(histories: Sequences, dataset: CDSRDataset) -> np.ndarray:
    """[B, domains] that each history's next event is there. The event n from the end weighs 1 / √n."""
    catalogue, histories = dataset.catalogue, histories.latest(HISTORY_REACH)
    everyones = np.array([dataset.popularity[span].sum() + 1 for span in catalogue.spans])
    rows = histories.rows
    from_the_end = histories.offsets[1:][rows] - np.arange(len(rows))
    counts = np.tile(PRIOR_EVENTS * everyones / everyones.sum(), (len(histories), 1))
    np.add.at(counts, (rows, catalogue.item_domains[histories.items]), from_the_end**-0.5)
    return counts / counts.sum(1, keepdims=True)


def log_chances_by_rank(lists: Lists) -> np.ndarray:
    """[B, count] for scores that say only which item is better. Domains then take turns, as their chances say."""
    ranks = np.arange(1, lists.scores.shape[1] + 1)
    return np.where(lists.scores > -np.inf, -np.log(ranks), -np.inf)


def log_chances_by_softmax(lists: Lists, unfiltered: Lists) -> np.ndarray:
    """[B, count] for a ranker's scores.

    The sum is over the `unfiltered` lists, or the only item that a filter leaves of a domain would seem certain.
    """
    totals = np.logaddexp.reduce(unfiltered.scores[:, :SHARING_ITEMS].astype(float), axis=1, keepdims=True)
    # A caller may allow the seen items of a user who has seen a whole domain.
    return lists.scores - np.where(totals > -np.inf, totals, np.maximum(lists.scores[:, :1], 0))
