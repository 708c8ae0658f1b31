"""The lists that a shop has without any model."""

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.signals.base import Requests, sums_by_key
from recbole_cdsr.signals.repeats import by_recency
from recbole_cdsr.signals.timeline import Timeline
from recbole_cdsr.signals.trend import DecayedCounts, sharing_counts

_LEAST_COUNT, _ABOVE_ANY_TREND = 1e-300, 32.0


class TrendingList:
    """The log of each item's decayed count. Without a calendar it is the count of its training events."""

    def __init__(self, timeline: Timeline | None, half_life: float, popularity: np.ndarray) -> None:
        self.counts = timeline and DecayedCounts(timeline, np.array([half_life]))
        self.popularity = torch.from_numpy(popularity).double()

    def __call__(self, requests: Requests) -> Tensor:
        scores = torch.empty(len(requests), requests.width)
        if not self.counts:
            counts = requests.candidates.narrow(self.popularity[None, requests.span])
            return scores.copy_(counts.clamp(min=_LEAST_COUNT).log())
        for rows in sharing_counts(requests, self.counts.timeline.clock.step):
            scores[rows] = self.counts(requests.take(rows), np.float64)[0].clamp_(min=_LEAST_COUNT).log_().float()
        return scores


def with_own_items_first(trending: Tensor, requests: Requests, half_life: float) -> Tensor:
    """Each history's items go above all others, by their count, which halves over so many of the history's events."""
    events, back, cells = requests.own_candidates
    had = requests.histories.can_be_target[events]
    cells, counts = sums_by_key(cells[had], by_recency(back[had], np.array([half_life]))[0])
    trending.numpy().reshape(-1)[cells] = _ABOVE_ANY_TREND + np.log1p(counts * 2.0**32)
    return trending
