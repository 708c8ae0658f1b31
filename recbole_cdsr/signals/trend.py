"""What everyone has been choosing: each item's decayed count of events."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.signals.base import Requests
from recbole_cdsr.signals.timeline import Timeline

_FLOOR, _HALF_LIVES = 0.1, 5


class DecayedCounts:
    """Over the events of earlier steps. It carries its counts forward, so requests in order of time are quickest."""

    def __init__(self, timeline: Timeline, half_lives: np.ndarray, counted: np.ndarray | None = None) -> None:
        """Of all the timeline's events, or of those marked as `counted`."""
        self.timeline, self.counted = timeline, counted
        self.rates = torch.from_numpy(1 / half_lives)[:, None]
        # By domain: where the counted events end, the last one's reading, and the counts at that reading.
        self._held: dict[int, tuple[int, int, Tensor]] = {}

    def at(self, domain: int, step: int) -> tuple[Tensor, Tensor]:
        """Counts [half-lives, items], and [half-lives, 1] the factors that bring them to the start of this step."""
        timeline, span = self.timeline, self.timeline.catalogue.span(domain)
        start_of_step = np.array(step * timeline.clock.step)
        start, end = map(int, timeline.by_domain.before(np.array(domain), timeline.ticks(start_of_step)))
        held = self._held.get(domain)
        if held is None or held[0] > end:
            held = start, 0, torch.zeros(len(self.rates), span.stop - span.start, dtype=torch.float64)
        counted, reading, counts = held
        if counted < end:
            events = timeline.by_domain.events[counted:end]
            earlier, reading = reading, int(timeline.readings_of(events[-1]))
            events = events if self.counted is None else events[self.counted[events]]
            ages = torch.from_numpy(reading - timeline.readings_of(events))
            columns = torch.from_numpy(timeline.sequences.items[events] - span.start)
            counts = (counts * self._decay(reading - earlier)).index_add_(1, columns, self._decay(ages))
        self._held[domain] = end, reading, counts
        return counts, self._decay(int(timeline.readings(start_of_step)) - reading)

    def _decay(self, steps: Tensor | int) -> Tensor:
        return torch.exp2(-self.rates * steps)


def stretches(requests: Requests, step: int, longest: int = 2**31) -> list[tuple[slice, int]]:
    """Each run of requests that share a step, and that step."""
    steps = requests.times // step
    starts = np.flatnonzero((np.diff(steps, prepend=0) != 0) | (np.arange(len(steps)) % longest == 0)).tolist()
    return [(slice(start, end), int(steps[start])) for start, end in pairwise([*starts, len(steps)])]


@dataclass(frozen=True)
class SharedEvidence:
    """Values [F, items] for each run of requests."""

    parts: list[tuple[slice, Tensor]]

    def add_to(self, scores: Tensor, weights: Tensor) -> None:
        for rows, values in self.parts:
            scores[rows].addmm_(weights[rows], values)

    def at(self, columns: Tensor) -> Tensor:
        return torch.cat([values[:, columns[rows]].transpose(0, 1) for rows, values in self.parts])


def _write_levels(levels: Tensor, counts: Tensor, decay: Tensor) -> None:
    levels.copy_(torch.addcmul(counts.new_ones(()), counts, decay / _FLOOR)).log_()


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
        self._latest: dict[int, tuple[int, Tensor]] = {}

    def __call__(self, requests: Requests) -> SharedEvidence:
        return SharedEvidence(
            [(rows, self._at(requests.domain, step)) for rows, step in stretches(requests, self.step)]
        )

    def _at(self, domain: int, step: int) -> Tensor:
        latest = self._latest.get(domain)
        if latest and latest[0] == step:
            return latest[1]
        counts, decay = self.counts.at(domain, step)
        values = torch.empty(len(self.defaults), counts.shape[1])
        levels, squares, bursts, newness = values[: 3 * _HALF_LIVES].split(
            [_HALF_LIVES, _HALF_LIVES, _HALF_LIVES - 2, 2]
        )
        _write_levels(levels, counts, decay)
        if self.of_targets:
            _write_levels(values[3 * _HALF_LIVES :], *self.of_targets.at(domain, step))
        torch.mul(levels, levels, out=squares).mul_(0.125)
        torch.sub(levels[:-2], levels[2:], out=bursts).add_(1).relu_().mul_(levels[:-2].clamp(max=1))
        # Tiny numbers would be denormal, and slow in every product.
        newness.copy_(torch.mul(*self.newness.at(domain, step)).clamp_(min=1e-9))
        self._latest[domain] = step, values
        return values
