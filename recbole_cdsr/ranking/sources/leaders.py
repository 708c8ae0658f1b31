"""The items that lead a domain's trend, which are the same for all requests of one step."""

import numpy as np

from recbole_cdsr.ranking.decayed_counts import DecayedCounts, one_of_each_step
from recbole_cdsr.ranking.index import EventIndex, Version
from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.signals.evidence import Proposals

_CELLS_AT_ONCE = 2**17


class Leaders:
    def __init__(self, index: EventIndex, half_lives: np.ndarray) -> None:
        self._index, self._counts = index, DecayedCounts(index, half_lives)
        self._latest: dict[int, tuple[int, Version, Proposals]] = {}
        """Each domain's last step with its leaders, since a server is asked about one step again and again."""

    def __call__(self, requests: Requests, count: int) -> Proposals:
        """A block of rows for each half-life."""
        index, step = self._index, self._index.clock.step
        starts = requests.times // step * step
        latest_start, version, latest = self._latest.get(requests.domain, (0, index.version, None))
        is_as_latest = latest and latest.items.shape[2] >= count and (starts == latest_start).all()
        if latest and is_as_latest and index.is_same_before(latest_start, version):
            best, rows = latest, np.zeros(len(requests), dtype=np.int64)
        else:
            few, rows = one_of_each_step(requests, step)
            best = self._of_each(few, count)
        self._latest[requests.domain] = int(starts[-1]), index.version, Proposals(*(each[:, -1:] for each in best))
        return Proposals(*(each[:, rows, :count].reshape(-1, count) for each in best))

    def _of_each(self, requests: Requests, count: int) -> Proposals:
        """[half-lives, B, count]"""
        size, parts = 1 + _CELLS_AT_ONCE // requests.width, []
        for start in range(0, len(requests), size):
            counts = self._counts(requests.take(slice(start, start + size)), np.float64)
            best = Proposals.best_of(counts.flatten(0, 1), None, count)
            parts.append([each.reshape(len(counts), -1, count) for each in best])
        return Proposals(*(np.concatenate(each, axis=1) for each in zip(*parts, strict=True)))
