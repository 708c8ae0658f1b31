"""Each item's count of events, in which an event's weight halves with every half-life."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.data.sequences import ranges
from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.datasets.sorting import starts_of_runs
from recbole_cdsr.datasets.strays import NO_TIME
from recbole_cdsr.ranking.index import EventIndex, Version
from recbole_cdsr.ranking.request import Requests

_MOST_DOUBLINGS, _EVENTS_AT_ONCE = 256, 2**16
_LAG = 600 * NANOSECONDS  # more than clients' clocks differ by

Amounts = Callable[[np.ndarray], np.ndarray]
"""From N events of the index to what each counts as: [N], or [half-lives, N]."""


@dataclass
class _Tally:
    """The counts of a domain's events before the time `until`, as they are when `base` steps have elapsed."""

    until: int
    base: int
    version: Version
    counts: np.ndarray


class DecayedCounts:
    """Over the events of earlier steps. It carries its counts forward, so requests in order of time are quickest.

    Earlier events are not decayed at every step. Later ones are added with more weight, and the sum is scaled when it
    is read. So a step costs its events, and not the catalogue. Where the index grows, it catches up in the same way.
    """

    def __init__(self, index: EventIndex, half_lives: np.ndarray, amounts: Amounts | None = None) -> None:
        """Each event counts as 1, or as much as `amounts` says."""
        self._index, self._amounts = index, amounts
        self._rates = 1 / half_lives[:, None]
        # The base moves up after so many steps, before the weights overflow.
        self._steps_per_base = max(int(_MOST_DOUBLINGS * half_lives.min()), 1)
        self._tallies: dict[int, _Tally] = {}
        self._lagging: dict[int, _Tally] = {}
        """Where requests go back in time, a tally from a little earlier, so that they need not count from the start."""
        self._turn = threading.Lock()

    def __call__(self, requests: Requests, dtype: type = np.float32) -> Tensor:
        """[half-lives, B or 1, width] at the start of each request's step, for one of the runs of `sharing_counts`."""
        index, sample, step = self._index, requests.candidates.sample, self._index.clock.step
        runs = _runs_of(requests.times // step)
        step_starts = requests.times[[rows.start for rows in runs]] // step * step
        height = 1 if sample is None else len(sample)
        found: np.ndarray = np.empty((len(self._rates), height, requests.width), dtype)
        with self._turn:
            for rows, time, elapsed in zip(runs, step_starts.tolist(), index.elapsed_at(step_starts), strict=True):
                tally = self._tally_at(requests.domain, time, int(elapsed))
                counts = tally.counts[:, None] if sample is None else tally.counts.take(sample[rows], axis=1)
                decays = np.exp2(self._rates * (tally.base - elapsed))
                np.multiply(counts, decays[:, None], out=found[:, rows])
        return torch.from_numpy(found)

    def _tally_at(self, domain: int, time: int, elapsed: int) -> _Tally:
        # A tally is put back only when whole, so that an interruption counts no event twice.
        tally = self._tallies.pop(domain, None)
        if tally and tally.until > time:
            earlier = time - _LAG
            elapsed_earlier = int(self._index.elapsed_at(np.array(earlier)))
            lagging = self._advanced(self._lagging.pop(domain, None), domain, earlier, elapsed_earlier)
            self._lagging[domain] = lagging
            tally = replace(lagging, counts=lagging.counts.copy())
        self._tallies[domain] = self._advanced(tally, domain, time, elapsed)
        return self._tallies[domain]

    def _advanced(self, tally: _Tally | None, domain: int, until: int, elapsed: int) -> _Tally:
        index, span = self._index, self._index.catalogue.span(domain)
        base = elapsed - elapsed % self._steps_per_base
        if tally is None or tally.until > until or tally.base > base:
            tally = _Tally(NO_TIME, base, index.version, np.zeros((len(self._rates), span.stop - span.start)))
        if tally.base < base:
            tally.counts *= np.exp2(self._rates * (tally.base - base))
            tally.base = base
        if tally.version != index.version:
            self._catch_up(tally, span)
        if tally.until < until:
            start, end = index.by_domain.before(np.full(2, domain), np.array([tally.until, until]))[1]
            self._add(tally, span, index.by_domain.events[start:end])
            tally.until = until
        return tally

    def _catch_up(self, tally: _Tally, span: slice) -> None:
        """Late events are added. An item is counted afresh if it has lost any, since subtraction leaves a residue."""
        index = self._index
        late = index.added_since(tally.version, before=tally.until)
        self._add(tally, span, late[_are_in(index.items[late], span)])
        if tally.version.revisions < index.version.revisions:
            items = index.revised_since(tally.version)
            items = items[_are_in(items, span)]
            tally.counts[:, items - span.start] = 0
            places = ranges(*index.by_item.before(items, np.full(len(items), tally.until)))
            self._add(tally, span, index.by_item.events[places])
        tally.version = index.version

    def _add(self, tally: _Tally, span: slice, events: np.ndarray) -> None:
        index = self._index
        cell_of_item_zero = np.arange(len(self._rates))[:, None] * (span.stop - span.start) - span.start
        for first in range(0, len(events), _EVENTS_AT_ONCE):
            some = events[first : first + _EVENTS_AT_ONCE]
            weights = np.exp2(self._rates * (index.elapsed_of(some) - tally.base))
            if self._amounts:
                weights *= self._amounts(some)
            cells = cell_of_item_zero + index.items[some]
            np.add.at(tally.counts.ravel(), cells.ravel(), weights.ravel())


def _are_in(items: np.ndarray, span: slice) -> np.ndarray:
    return (items >= span.start) & (items < span.stop)


def _runs_of(keys: np.ndarray) -> list[slice]:
    starts = np.flatnonzero(starts_of_runs(keys)).tolist()
    return [slice(start, end) for start, end in pairwise([*starts, len(keys)])]


def sharing_counts(requests: Requests, step: int) -> list[slice]:
    """The runs of requests whose counts make one array: those of one step, or all where each has its own sample."""
    if requests.candidates.sample is not None:
        return [slice(0, len(requests))]
    return _runs_of(requests.times // step)
