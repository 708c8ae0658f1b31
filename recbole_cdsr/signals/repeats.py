"""What this user comes back to."""

import numpy as np

from recbole_cdsr.data.dataloader import HISTORY_REACH
from recbole_cdsr.signals.base import Requests, SparseEvidence, summed_in_place
from recbole_cdsr.signals.timeline import Timeline

HALF_LIVES = np.array([1, 4, 16, 64, 1024])  # in the history's events of the domain


def by_recency(steps_back: np.ndarray, half_lives: np.ndarray) -> np.ndarray:
    return np.exp2(-steps_back / half_lives[:, None]) * (steps_back < HISTORY_REACH)


class Repeats:
    """Whether the user has had the item, and log(1 + count)s that decay with the events since.

    With a calendar also: counts that decay with time, whether the user has it in this very moment, and how common it
    is. The moment matters in a log of orders, where an item is seldom in one basket twice.
    Some event types, such as views, also have the first kind of counts to themselves.
    """

    def __init__(self, timeline: Timeline | None, exclude_seen: tuple[bool, ...], types: dict[int, bool]) -> None:
        """`types` says of each such type's number whether it is a target."""
        self.timeline, self.exclude_seen, self.types = timeline, exclude_seen, types
        self.half_lives = timeline.clock.half_lives(3) if timeline else np.empty(0)
        in_time = len(self.half_lives) + 2 if timeline else 0
        of_types = [weight * (not is_target) for is_target in types.values() for weight in (1.0, 1.0, 1.0, 1.0, 3.0)]
        self.defaults = np.array([3.0, *[0.5] * len(HALF_LIVES), *of_types, *[0.0] * in_time])

    def __call__(self, requests: Requests) -> SparseEvidence:
        timeline, histories, (events, back, cells) = self.timeline, requests.histories, requests.own_candidates
        rows, recency = requests.rows[events], by_recency(back, HALF_LIVES)
        ages = requests.times[rows] - histories.times[events]
        # Where seen items are excluded, no weight has been fitted on one.
        had = histories.can_be_target[events] & (not self.exclude_seen[requests.domain])
        earlier = had & (ages > 0) if timeline else had
        columns = [earlier, *recency * earlier]
        if histories.types is not None:
            types = np.where(had | ~histories.can_be_target[events], histories.types[events], -1)
            columns += [column for kind in self.types for column in recency * (types == kind)]
        if timeline:
            decayed = np.exp2(-np.clip(ages / timeline.clock.step / self.half_lives[:, None], 0, 60))
            columns += [column * (back < HISTORY_REACH) for column in (*decayed * earlier, had & ~earlier)]
        sums = summed_in_place(cells, np.array(columns, dtype=float), requests).astype(np.float32)
        values = np.vstack([sums[0] > 0, np.log1p(sums[1:])])
        if timeline:
            starts, ends = timeline.by_item.before(histories.items[events], timeline.ticks(requests.times)[rows])
            values = np.vstack([values, np.log1p(ends - starts, dtype=np.float32) * values[0] / 2])
        return SparseEvidence(cells, values, requests.width)
