"""What everyone has been choosing: each item's decayed count of events."""

import threading
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.datasets.sorting import starts_of_runs
from recbole_cdsr.signals.base import Requests
from recbole_cdsr.signals.timeline import Timeline

_FLOOR, _HALF_LIVES = 0.1, 5
_MOST_DOUBLINGS, _EVENTS_AT_ONCE = 256, 2**16


@dataclass
class _Tally:
    """The counts of a domain's events up to `end`, as they are at the reading `base`."""

    end: int
    base: int
    counts: np.ndarray


class DecayedCounts:
    """Over the events of earlier steps. It carries its counts forward, so requests in order of time are quickest.

    A later event counts for more, where earlier ones would decay. So a step costs its events, and not the catalogue.
    """

    def __init__(self, timeline: Timeline, half_lives: np.ndarray, counted: np.ndarray | None = None) -> None:
        """Of all the timeline's events, or of those marked as `counted`."""
        self.timeline, self.counted, self.rates = timeline, counted, 1 / half_lives[:, None]
        self._period = max(int(_MOST_DOUBLINGS * half_lives.min()), 1)
        self._tallies: dict[int, _Tally] = {}
        self._turn = threading.Lock()

    def __call__(self, requests: Requests, kind: type = np.float32) -> Tensor:
        """[half-lives, B or 1, width] at the start of each request's step, for one of `sharing_counts`."""
        timeline, sample = self.timeline, requests.candidates.sample
        steps = _stretches(requests.times // timeline.clock.step)
        times = requests.times[[rows.start for rows in steps]] // timeline.clock.step * timeline.clock.step
        starts, ends = timeline.by_domain.before(np.full(len(times), requests.domain), timeline.ticks(times))
        found: np.ndarray = np.empty((len(self.rates), 1 if sample is None else len(sample), requests.width), kind)
        with self._turn:
            for rows, end, reading in zip(steps, ends.tolist(), timeline.readings(times).tolist(), strict=True):
                tally = self._advanced(requests, int(starts[0]), end, reading - reading % self._period)
                counts = tally.counts[:, None] if sample is None else tally.counts.take(sample[rows], axis=1)
                np.multiply(counts, np.exp2(self.rates * (tally.base - reading))[:, None], out=found[:, rows])
        return torch.from_numpy(found)

    def _advanced(self, requests: Requests, start: int, end: int, base: int) -> _Tally:
        # It is put back only when whole, so that an interruption counts no event twice.
        timeline, size, tally = self.timeline, requests.candidates.size, self._tallies.pop(requests.domain, None)
        if tally is None or tally.end > end or tally.base > base:
            tally = _Tally(start, base, np.zeros((len(self.rates), size)))
        if tally.base < base:
            tally.counts *= np.exp2(self.rates * (tally.base - base))
        origins = np.arange(len(self.rates))[:, None] * size - requests.span.start
        for first in range(tally.end, end, _EVENTS_AT_ONCE):
            events = timeline.by_domain.events[first : min(end, first + _EVENTS_AT_ONCE)]
            events = events if self.counted is None else events[self.counted[events]]
            weights = np.exp2(self.rates * (timeline.readings_of(events) - base))
            np.add.at(tally.counts.ravel(), (origins + timeline.sequences.items[events]).ravel(), weights.ravel())
        tally.end, tally.base, self._tallies[requests.domain] = end, base, tally
        return tally


def _stretches(keys: np.ndarray) -> list[slice]:
    return [slice(*bounds) for bounds in pairwise([*np.flatnonzero(starts_of_runs(keys)).tolist(), len(keys)])]


def sharing_counts(requests: Requests, step: int) -> list[slice]:
    """The runs of requests whose counts make one array: those of one step, or all where each has its own sample."""
    return _stretches(requests.times // step * (requests.candidates.sample is None))


@dataclass(frozen=True)
class _Levels:
    """Each is [kinds, B or 1, width]."""

    of_all: Tensor
    others: Tensor  # newness, and any levels of targets

    @cached_property
    def values(self) -> Tensor:
        levels, count = self.of_all, len(self.of_all)
        values = levels.new_empty(3 * count - 2 + len(self.others), *levels.shape[1:])
        own, squares, bursts, others = values.split([count, count, count - 2, len(self.others)])
        own.copy_(levels)
        torch.mul(levels, levels, out=squares).mul_(0.125)
        torch.sub(levels[:-2], levels[2:], out=bursts).add_(1).relu_().mul_(levels[:-2].clamp(max=1))
        others.copy_(self.others)
        return values

    def at(self, columns: Tensor) -> "_Levels":
        shape = (-1, len(columns), -1)
        return _Levels(*(x.expand(shape).gather(2, columns.expand(len(x), -1, -1)) for x in (self.of_all, self.others)))


@dataclass(frozen=True)
class TrendEvidence:
    parts: list[tuple[slice, _Levels]]

    def add_to(self, scores: Tensor, weights: Tensor) -> None:
        beyond_levels = bool(weights[:, _HALF_LIVES:].any())  # the default weights need nothing else
        for rows, levels in self.parts:
            values = levels.values if beyond_levels else levels.of_all
            own = weights[rows, : len(values)]
            if values.shape[1] == 1:
                scores[rows].addmm_(own, values[:, 0])
            else:
                for value, weight in zip(values, own.T, strict=True):
                    scores[rows].addcmul_(value, weight[:, None])

    def at(self, columns: Tensor) -> Tensor:
        found = [levels.at(columns[rows]) for rows, levels in self.parts]
        joined = _Levels(torch.cat([each.of_all for each in found], 1), torch.cat([each.others for each in found], 1))
        return joined.values.transpose(0, 1)


def _levels(counts: Tensor) -> Tensor:
    return counts.mul_(1 / _FLOOR).add_(1).log_()


class Trend:
    """Levels, log(1 + count / 0.1), at five half-lives; their squares; bursts; and how new the item is.

    A burst is how near a level comes to the one two half-lives longer. With event types, two more levels count
    targets alone.
    """

    def __init__(self, timeline: Timeline) -> None:
        half_lives, self.step = timeline.clock.half_lives(_HALF_LIVES), timeline.clock.step
        self.counts = DecayedCounts(timeline, half_lives)
        self.newness = DecayedCounts(timeline, half_lives[[1, 3]], timeline.is_first)
        is_target = timeline.sequences.is_target
        self.of_targets = None if is_target is None else DecayedCounts(timeline, half_lives[[2, 4]], is_target)
        self.defaults = np.array([*[0.12] * _HALF_LIVES, *[0.0] * (2 * _HALF_LIVES + 2 * bool(self.of_targets))])
        self._latest: dict[int, tuple[int, _Levels]] = {}

    def __call__(self, requests: Requests) -> TrendEvidence:
        return TrendEvidence([(rows, self._of(requests.take(rows))) for rows in sharing_counts(requests, self.step)])

    def _of(self, requests: Requests) -> _Levels:
        step, is_whole = int(requests.times[0]) // self.step, requests.candidates.sample is None
        if is_whole and (latest := self._latest.get(requests.domain)) and latest[0] == step:
            return latest[1]
        # Tiny numbers would be denormal, and slow in every product.
        others = self.newness(requests).clamp_(min=1e-9)
        others = torch.cat([others, _levels(self.of_targets(requests))]) if self.of_targets else others
        levels = _Levels(_levels(self.counts(requests)), others)
        if is_whole:
            self._latest[requests.domain] = step, levels
        return levels
