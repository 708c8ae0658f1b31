"""Each item's count of events, in which an event's weight halves with every half-life."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.datasets.sorting import starts_of_runs
from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.request import Requests

_MOST_DOUBLINGS, _EVENTS_AT_ONCE = 256, 2**16

Amounts = Callable[[np.ndarray], np.ndarray]
"""From N events of the index to what each counts as: [N], or [half-lives, N]."""


@dataclass
class _Tally:
    """The counts of a domain's events up to `end`, as they are when `base` steps have elapsed."""

    end: int
    base: int
    counts: np.ndarray


class DecayedCounts:
    """Over the events of earlier steps. It carries its counts forward, so requests in order of time are quickest.

    Earlier events are not decayed at every step. Later ones are added with more weight, and the sum is scaled when it
    is read. So a step costs its events, and not the catalogue.
    """

    def __init__(self, index: EventIndex, half_lives: np.ndarray, amounts: Amounts | None = None) -> None:
        """Each event counts as 1, or as much as `amounts` says."""
        self._index, self._amounts = index, amounts
        self._rates = 1 / half_lives[:, None]
        # The base moves up after so many steps, before the weights overflow.
        self._steps_per_base = max(int(_MOST_DOUBLINGS * half_lives.min()), 1)
        self._tallies: dict[int, _Tally] = {}
        self._turn = threading.Lock()

    def __call__(self, requests: Requests, dtype: type = np.float32) -> Tensor:
        """[half-lives, B or 1, width] at the start of each request's step, for one of the runs of `sharing_counts`."""
        index, sample, step = self._index, requests.candidates.sample, self._index.clock.step
        runs = _runs_of(requests.times // step)
        step_starts = requests.times[[rows.start for rows in runs]] // step * step
        starts, ends = index.by_domain.before(np.full(len(runs), requests.domain), index.ticks(step_starts))
        height = 1 if sample is None else len(sample)
        found: np.ndarray = np.empty((len(self._rates), height, requests.width), dtype)
        with self._turn:
            for rows, end, elapsed in zip(runs, ends.tolist(), index.elapsed_at(step_starts).tolist(), strict=True):
                base = elapsed - elapsed % self._steps_per_base
                tally = self._advanced(requests, int(starts[0]), end, base)
                counts = tally.counts[:, None] if sample is None else tally.counts.take(sample[rows], axis=1)
                decays = np.exp2(self._rates * (base - elapsed))
                np.multiply(counts, decays[:, None], out=found[:, rows])
        return torch.from_numpy(found)

    def _advanced(self, requests: Requests, start: int, end: int, base: int) -> _Tally:
        index, size = self._index, requests.candidates.size
        # It is put back only when whole, so that an interruption counts no event twice.
        tally = self._tallies.pop(requests.domain, None)
        if tally is None or tally.end > end or tally.base > base:
            tally = _Tally(start, base, np.zeros((len(self._rates), size)))
        if tally.base < base:
            tally.counts *= np.exp2(self._rates * (tally.base - base))
        cell_of_item_zero = np.arange(len(self._rates))[:, None] * size - requests.span.start
        for first in range(tally.end, end, _EVENTS_AT_ONCE):
            events = index.by_domain.events[first : min(end, first + _EVENTS_AT_ONCE)]
            weights = np.exp2(self._rates * (index.elapsed_of(events) - base))
            if self._amounts:
                weights *= self._amounts(events)
            cells = cell_of_item_zero + index.items[events]
            np.add.at(tally.counts.ravel(), cells.ravel(), weights.ravel())
        tally.end, tally.base = end, base
        self._tallies[requests.domain] = tally
        return tally


def _runs_of(keys: np.ndarray) -> list[slice]:
    starts = np.flatnonzero(starts_of_runs(keys)).tolist()
    return [slice(start, end) for start, end in pairwise([*starts, len(keys)])]


def sharing_counts(requests: Requests, step: int) -> list[slice]:
    """The runs of requests whose counts make one array: those of one step, or all where each has its own sample."""
    if requests.candidates.sample is not None:
        return [slice(0, len(requests))]
    return _runs_of(requests.times // step)
