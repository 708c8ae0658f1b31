"""The lists that a shop has without any model."""

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.recommenders.repeat import Repeat
from recbole_cdsr.model.recommenders.trending import Trending
from recbole_cdsr.ranking.decayed_counts import DecayedCounts, one_of_each_step
from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.request import Requests, Scores, Source
from recbole_cdsr.ranking.signals.cells import cells_of
from recbole_cdsr.ranking.signals.evidence import Proposals
from recbole_cdsr.ranking.signals.repeats import by_recency
from recbole_cdsr.ranking.sources.leaders import Leaders

_LEAST_COUNT, _ABOVE_ANY_TREND = 1e-300, 32.0


def is_list(model: type[CDSRModel]) -> bool:
    """Whether the model only names one of the sources here, and has no scores of its own."""
    return issubclass(model, Trending)


def list_source(model: CDSRModel, trending: Source, repeat_half_life: float) -> Source:
    return RepeatSource(trending, repeat_half_life) if isinstance(model, Repeat) else trending


class PopularSource:
    """Each item's number of training events."""

    def __init__(self, popularity: np.ndarray) -> None:
        self._counts = torch.from_numpy(popularity)

    def __call__(self, requests: Requests) -> Scores:
        counts = requests.candidates.narrow(self._counts[None, requests.span])
        return Scores(counts.expand(len(requests), -1).double(), requests.has_history)

    def leaders(self, requests: Requests, count: int) -> Proposals:
        best = Proposals.best_of(self._counts[None, requests.span], None, count, requests.eligible)
        return Proposals(*(each.repeat(len(requests), axis=0) for each in best))


class TrendingSource:
    """The log of each item's decayed count. Without a calendar there is no index, and it is that of its popularity."""

    def __init__(self, index: EventIndex | None, half_life: float, popularity: np.ndarray) -> None:
        self._index, self._popular = index, PopularSource(popularity)
        if index:
            self._counts = DecayedCounts(index, np.array([half_life]))
            self.leaders = Leaders(index, np.array([half_life]))

    def __call__(self, requests: Requests) -> Scores:
        if not self._index:
            return Scores(_logarithms(self._popular(requests).values), requests.has_history)
        few, rows = one_of_each_step(requests, self._index.clock.step)
        scores = _logarithms(self._counts(few, np.float64)[0])
        if len(few) < len(requests):
            scores = scores.index_select(0, torch.from_numpy(rows))
        return Scores(scores, requests.has_history)


def _logarithms(counts: Tensor) -> Tensor:
    return counts.clamp_(min=_LEAST_COUNT).log_().float()


class RepeatSource:
    """The history's own items, and below them the others as they trend."""

    def __init__(self, trending: Source, half_life: float) -> None:
        self._trending, self._half_life = trending, half_life

    def __call__(self, requests: Requests) -> Scores:
        scores = self._trending(requests)
        put_own_items_first(scores.values, requests, self._half_life)
        return scores


def put_own_items_first(scores: Tensor, requests: Requests, half_life: float) -> None:
    """They are in the order of their counts, which halve over so many of the history's events."""
    own = requests.own
    had = requests.histories.can_be_target[own.events]
    cells = cells_of(requests, own.rows[had], own.items[had])
    counts = cells.sums(by_recency(own.steps_back[had], np.array([half_life])))[0]
    rows, columns = np.divmod(cells.keys, requests.candidates.size)
    are_candidates, places = requests.candidates.find(rows, columns + requests.span.start)
    scores.numpy().reshape(-1)[places] = _ABOVE_ANY_TREND + np.log1p(counts[are_candidates] * 2.0**32)
