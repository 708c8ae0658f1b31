"""The items that lead a domain's trend, which are the same for all requests of one step."""

from typing import NamedTuple

import numpy as np

from recbole_cdsr.ranking.decayed_counts import DecayedCounts, one_of_each_step
from recbole_cdsr.ranking.index import EventIndex, Version
from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.signals.evidence import Proposals

_CELLS_AT_ONCE = 2**17


class _Latest(NamedTuple):
    start: int
    eligible: np.ndarray | None
    version: Version
    best: Proposals

    def answers(self, starts: np.ndarray, eligible: np.ndarray | None, count: int) -> bool:
        same_items = eligible is None or self.eligible is None or np.array_equal(eligible, self.eligible)
        return bool((starts == self.start).all()) and count <= self.best.items.shape[2] and same_items


class Leaders:
    def __init__(self, index: EventIndex, half_lives: np.ndarray) -> None:
        self._index, self._counts = index, DecayedCounts(index, half_lives)
        self._latest: dict[tuple[int, bool], _Latest] = {}
        """For each domain, without a filter and with one, since a server is asked about one step again and again."""

    def __call__(self, requests: Requests, count: int) -> Proposals:
        """A block of rows for each half-life."""
        index, step = self._index, self._index.clock.step
        starts = requests.times // step * step
        key = requests.domain, requests.eligible is None
        latest = self._latest.get(key)
        if (
            latest
            and latest.answers(starts, requests.eligible, count)
            and index.is_same_before(latest.start, latest.version)
        ):
            best, rows = latest.best, np.zeros(len(requests), dtype=np.int64)
        else:
            few, rows = one_of_each_step(requests, step)
            best = self._of_each(few, count)
        of_last_step = Proposals(*(each[:, -1:] for each in best))
        self._latest[key] = _Latest(int(starts[-1]), requests.eligible, index.version, of_last_step)
        return Proposals(*(each[:, rows, :count].reshape(-1, count) for each in best))

    def _of_each(self, requests: Requests, count: int) -> Proposals:
        """[half-lives, B, count]"""
        size, parts = 1 + _CELLS_AT_ONCE // requests.width, []
        for start in range(0, len(requests), size):
            counts = self._counts(requests.take(slice(start, start + size)), np.float64)
            best = Proposals.best_of(counts.flatten(0, 1), None, count, requests.eligible)
            parts.append([each.reshape(len(counts), -1, count) for each in best])
        return Proposals(*(np.concatenate(each, axis=1) for each in zip(*parts, strict=True)))
