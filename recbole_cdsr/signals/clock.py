"""The scale of a data set's time, which gives the signals their steps and half-lives."""

from dataclasses import dataclass

import numpy as np

from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.datasets.sorting import distinct
from recbole_cdsr.ingest.times import CALENDAR_FROM_SECONDS

_STEP_SECONDS = (1, 10, 60, 300, 900, 3600, 6 * 3600, 86_400)
_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_BULK = (0.02, 0.98)
_FEWEST_MOMENTS = 4
_SPAN_IN_SHORTEST_HALF_LIVES, _SPAN_IN_LONGEST_SILENCES = 1024, 32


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
        # A log of dates says nothing of hours.
        span, resolution = int(high) - int(low), int(np.median(np.diff(moments)))
        shortest = max(span // _SPAN_IN_SHORTEST_HALF_LIVES, resolution, NANOSECONDS)
        step = max(
            seconds for seconds in _STEP_SECONDS if seconds * NANOSECONDS <= max(shortest // 2, resolution, NANOSECONDS)
        )
        step *= NANOSECONDS
        silence = min(int(np.diff(moments).max()), span // _SPAN_IN_LONGEST_SILENCES)
        return Clock(step, -(-span // step), shortest / step, max(silence, shortest) // step + 1)

    def half_lives(self, count: int) -> np.ndarray:
        """In steps, from the shortest to half the span, in equal ratios."""
        return np.geomspace(self.shortest, max(self.span / 2, self.shortest), count)

    def after(self, times: np.ndarray) -> np.ndarray:
        """The first moments at which events at these times count in every signal."""
        return (times // self.step + 1) * self.step

    def in_words(self, steps: float) -> str:
        seconds = steps * self.step / NANOSECONDS
        unit = next((unit for unit, size in _UNITS.items() if seconds >= size), "second")
        count = f"{seconds / _UNITS[unit]:.3g}" if seconds < 100 * _UNITS[unit] else f"{seconds / _UNITS[unit]:.0f}"
        return f"{count} {unit}{'s' * (count != '1')}"
