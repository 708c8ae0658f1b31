"""Each item's count of events, in which an event's weight halves with every half-life."""

import threading
from collections.abc import Callable, Iterator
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
        """[half-lives, B, width] at the start of each request's step."""
        sample = requests.candidates.sample
        runs = runs_of_one_step(requests, self._index.clock.step)
        times = requests.times[[rows.start for rows in runs]]
        found: np.ndarray = np.empty((len(self._rates), len(requests), requests.width), dtype)
        with self._turn:
            for rows, (counts, decays) in zip(runs, self._at_each(requests.domain, times), strict=True):
                own_counts = counts[:, None] if sample is None else counts.take(sample[rows], axis=1)
                np.multiply(own_counts, decays, out=found[:, rows])
        return torch.from_numpy(found)

    def _at_each(self, domain: int, times: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """At the start of each time's step: the tally's counts, and the [half-lives, 1, 1] factors that decay them."""
        index = self._index
        times = times // index.clock.step * index.clock.step
        elapsed = index.elapsed_at(times)
        steps_since_base = elapsed % self._steps_per_base
        decays = np.exp2(-self._rates[None, :, :, None] * steps_since_base[:, None, None, None])
        if len(times) == 1:
            yield self._tally_at(domain, int(times[0]), int(elapsed[0])).counts, decays[0]
            return
        # Many steps have few events, so the weights of a whole stretch of steps are worked out together.
        places = index.by_domain.before(np.full(len(times), domain), times)[1]
        starts_stretch = starts_of_runs(elapsed - steps_since_base) | starts_of_runs(places // _EVENTS_AT_ONCE)
        starts_stretch[1:] |= times[1:] < times[:-1]
        for stretch in _slices_from(starts_stretch):
            first, last = stretch.start, stretch.stop - 1
            self._tally_at(domain, int(times[first]), int(elapsed[first]))
            tally = self._tallies.pop(domain)
            events = index.by_domain.events[places[first] : places[last]]
            cells, weights = self._entries(tally, index.catalogue.span(domain), events)
            bounds = [0, *((places[stretch] - places[first]) * len(self._rates)).tolist()]
            for (start, end), own_decays in zip(pairwise(bounds), decays[stretch], strict=True):
                np.add.at(tally.counts.ravel(), cells[start:end], weights[start:end])
                yield tally.counts, own_decays
            self._tallies[domain] = replace(tally, until=int(times[last]))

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
        for first in range(0, len(events), _EVENTS_AT_ONCE):
            np.add.at(tally.counts.ravel(), *self._entries(tally, span, events[first : first + _EVENTS_AT_ONCE]))

    def _entries(self, tally: _Tally, span: slice, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells of the flattened counts that the events add to, and how much. One event comes after another."""
        weights = np.exp2(self._rates * (self._index.elapsed_of(events) - tally.base))
        if self._amounts:
            weights *= self._amounts(events)
        cell_of_item_zero = np.arange(len(self._rates)) * (span.stop - span.start) - span.start
        return (self._index.items[events][:, None] + cell_of_item_zero).ravel(), weights.T.ravel()


def _are_in(items: np.ndarray, span: slice) -> np.ndarray:
    return (items >= span.start) & (items < span.stop)


def _slices_from(is_start: np.ndarray) -> list[slice]:
    return [slice(start, end) for start, end in pairwise([*np.flatnonzero(is_start).tolist(), len(is_start)])]


def runs_of_one_step(requests: Requests, step: int) -> list[slice]:
    """The requests of such a run have the same counts."""
    return _slices_from(starts_of_runs(requests.times // step))


def one_of_each_step(requests: Requests, step: int) -> tuple[Requests, np.ndarray]:
    """Requests whose counts are those of all, and which of them each request shares its counts with."""
    if requests.candidates.sample is not None or len(requests) == 1:
        return requests, np.arange(len(requests))
    is_first = starts_of_runs(requests.times // step)
    return requests.take(np.flatnonzero(is_first)), is_first.cumsum() - 1
