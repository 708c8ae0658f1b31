"""What this user comes back to."""

import numpy as np

from recbole_cdsr.data.dataloader import HISTORY_REACH
from recbole_cdsr.signals.base import Requests, SparseEvidence, sums_by_cell
from recbole_cdsr.signals.timeline import Timeline

HALF_LIVES = np.array([1, 4, 16, 64, 1024])  # in the history's events of the domain


def by_recency(steps_back: np.ndarray, half_lives: np.ndarray) -> np.ndarray:
    return np.exp2(-steps_back / half_lives[:, None]) * (steps_back < HISTORY_REACH)


class Repeats:
    """Whether the user has had the item, and log(1 + count)s that decay with the events since.

    With a calendar also: counts that decay with time, whether the user has it in this very moment, and how common it
    is. The moment matters in a log of orders, where an item is seldom in one basket twice.
    Event types that are no targets, such as views, each have the first kind of counts.
    """

    def __init__(self, timeline: Timeline | None, exclude_seen: tuple[bool, ...], other_types: list[int]) -> None:
        self.timeline, self.exclude_seen, self.other_types = timeline, exclude_seen, other_types
        self.half_lives = timeline.clock.half_lives(3) if timeline else np.empty(0)
        in_time = len(self.half_lives) + 2 if timeline else 0
        of_others = [*[1.0] * (len(HALF_LIVES) - 1), 3.0] * len(other_types)
        self.defaults = np.array([3.0, *[0.5] * len(HALF_LIVES), *of_others, *[0.0] * in_time])

    def __call__(self, requests: Requests) -> SparseEvidence:
        timeline, histories, (events, back) = self.timeline, requests.histories, requests.in_domain
        rows, recency = requests.rows[events], by_recency(back, HALF_LIVES)
        ages = requests.times[rows] - histories.times[events]
        # Where seen items are excluded, no weight has been fitted on one.
        had = histories.can_be_target[events] & (not self.exclude_seen[requests.domain])
        earlier = had & (ages > 0) if timeline else had
        columns = [earlier, *recency * earlier]
        if histories.types is not None:
            columns += [column for kind in self.other_types for column in recency * (histories.types[events] == kind)]
        if timeline:
            decayed = np.exp2(-np.clip(ages / timeline.clock.step / self.half_lives[:, None], 0, 60))
            columns += [column * (back < HISTORY_REACH) for column in (*decayed * earlier, had & ~earlier)]
        cells, sums = sums_by_cell(requests.cells(rows, histories.items[events]), np.array(columns))
        values = np.vstack([sums[0] > 0, np.log1p(sums[1:])])
        if timeline:
            rows, places = np.divmod(cells, requests.width)
            starts, ends = timeline.by_item.before(places + requests.span.start, timeline.ticks(requests.times)[rows])
            values = np.vstack([values, np.log1p(ends - starts, dtype=np.float32) * values[0] / 2])
        return SparseEvidence(cells, values, requests.width)
