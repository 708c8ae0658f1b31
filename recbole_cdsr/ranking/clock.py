"""The scale of a data set's time, which gives the signals their steps and half-lives."""

from dataclasses import dataclass

import numpy as np

from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.datasets.sorting import distinct
from recbole_cdsr.ingest.times import CALENDAR_FROM_SECONDS

_ROUND_STEPS = [seconds * NANOSECONDS for seconds in (1, 10, 60, 300, 900, 3600, 6 * 3600, 86_400)]
_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_BULK = (0.02, 0.98)
_FEWEST_MOMENTS = 4
_SPAN_IN_SHORTEST_HALF_LIVES, _SPAN_IN_LONGEST_SILENCES = 1024, 32
# A blend's weights are fitted to the half-lives, so a clock is not replaced for a smaller change than this.
_LEAST_CHANGE = 1.25


@dataclass(frozen=True)
class Clock:
    """`step` is in nanoseconds, and the rest in steps."""

    step: int
    span: int
    """Of the bulk of the training events."""
    shortest: float
    """The shortest half-life."""
    silence: int
    """A longer time without any event counts as this long, so that a stray date or a late request erases no trend."""

    @staticmethod
    def of(times: np.ndarray) -> "Clock | None":
        """None where the times are counters, or nearly all the same."""
        low, high = np.quantile(times, _BULK, method="nearest")
        moments = distinct(times[(times >= low) & (times <= high)])
        if high < CALENDAR_FROM_SECONDS * NANOSECONDS or len(moments) < _FEWEST_MOMENTS:
            return None
        span, gaps = int(high) - int(low), np.diff(moments)
        resolution = max(int(np.median(gaps)), NANOSECONDS)  # a log of dates says nothing of hours
        shortest = max(span // _SPAN_IN_SHORTEST_HALF_LIVES, resolution)
        longest_step = max(shortest // 2, resolution)
        step = max(step for step in _ROUND_STEPS if step <= longest_step)
        silence = max(min(int(gaps.max()), span // _SPAN_IN_LONGEST_SILENCES), shortest)
        span_rounded_up = -(-span // step)
        return Clock(step, span_rounded_up, shortest / step, silence // step + 1)

    def is_like(self, other: "Clock") -> bool:
        """Whether the shortest and the longest half-life are about the same on both."""
        ratios = (self.half_lives(2) * self.step) / (other.half_lives(2) * other.step)
        return bool((np.maximum(ratios, 1 / ratios) < _LEAST_CHANGE).all())

    def half_lives(self, count: int) -> np.ndarray:
        """In steps, from the shortest to half the span, in equal ratios."""
        return np.geomspace(self.shortest, max(self.span / 2, self.shortest), count)

    def after(self, times: np.ndarray) -> np.ndarray:
        """The first moments at which events at these times count in every signal."""
        return (times // self.step + 1) * self.step

    def in_words(self, steps: float) -> str:
        return seconds_in_words(steps * self.step / NANOSECONDS)


def seconds_in_words(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds >= size), "second")
    count = seconds / _UNITS[unit]
    shown = f"{count:.3g}" if count < 100 else f"{count:.0f}"
    return f"{shown} {unit}" if shown == "1" else f"{shown} {unit}s"
