"""What this user comes back to."""

import numpy as np

from recbole_cdsr.data.dataloader import HISTORY_REACH
from recbole_cdsr.signals.base import Requests, SparseEvidence, sums_by_cell
from recbole_cdsr.signals.timeline import Timeline

HALF_LIVES = np.array([1, 4, 16, 64, 1024])  # in the history's events of the domain


def by_recency(steps_back: np.ndarray, half_lives: np.ndarray) -> np.ndarray:
    return np.exp2(-steps_back / half_lives[:, None]) * (steps_back < HISTORY_REACH)


class Repeats:
    """Whether the user has had the item, and log(1 + count), decayed by the events since.

    With a calendar also: counts decayed by time, how common the item is, and whether the user has it in this very
    moment. That matters in a log of orders, where an item is seldom in one basket twice.
    """

    def __init__(self, timeline: Timeline | None, exclude_seen: tuple[bool, ...]) -> None:
        self.timeline, self.exclude_seen = timeline, exclude_seen
        self.half_lives = timeline.clock.half_lives(3) if timeline else np.empty(0)
        self.defaults = np.array(
            [3.0, *[0.5] * len(HALF_LIVES), *[0.0] * (len(self.half_lives) + 2 if timeline else 0)]
        )

    def __call__(self, requests: Requests) -> SparseEvidence:
        # Where seen items are excluded, no weight has been fitted on one.
        events, back = (array[: 0 if self.exclude_seen[requests.domain] else None] for array in requests.in_domain)
        timeline, rows, times = self.timeline, requests.rows[events], requests.histories.times[events]
        earlier = times < requests.times[rows] if timeline else np.ones(len(events), dtype=bool)
        columns = [earlier, *by_recency(back, HALF_LIVES) * earlier]
        if timeline:
            ages, recent = (requests.times[rows] - times) / timeline.clock.step, back < HISTORY_REACH
            columns += [
                *np.exp2(-np.maximum(ages, 0) / self.half_lives[:, None]) * (earlier & recent),
                ~earlier & recent,
            ]
        cells, sums = sums_by_cell(requests.cells(rows, requests.histories.items[events]), np.array(columns))
        values = np.vstack([sums[0] > 0, np.log1p(sums[1:])])
        if timeline:
            rows, columns_of_cells = np.divmod(cells, requests.width)
            ticks = timeline.ticks(requests.times)[rows]
            starts, ends = timeline.by_item.before(columns_of_cells + requests.span.start, ticks)
            values = np.vstack([values, np.log1p(ends - starts, dtype=np.float32) * values[0] / 2])
        return SparseEvidence(cells, values, requests.width)
