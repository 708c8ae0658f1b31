"""What this user comes back to."""

from typing import NamedTuple

import numpy as np

from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.request import HISTORY_REACH, Requests
from recbole_cdsr.ranking.signals.evidence import SparseEvidence, numbered, summed_in_place

HALF_LIVES = np.array([1, 4, 16, 64, 1024])  # in the history's events of the domain
_HALF_LIVES_IN_TIME, _MOST_HALVINGS = 3, 60
_WEIGHTS_OF_A_VIEW = (1.0, 1.0, 1.0, 1.0, 3.0)


class EventType(NamedTuple):
    name: str
    number: int
    is_target: bool


def by_recency(steps_back: np.ndarray, half_lives: np.ndarray) -> np.ndarray:
    return np.exp2(-steps_back / half_lives[:, None]) * (steps_back < HISTORY_REACH)


class Repeats:
    """Each count is the log of 1 + the user's decayed number of events with the item."""

    def __init__(self, index: EventIndex | None, exclude_seen: tuple[bool, ...], types: list[EventType]) -> None:
        """Each of the `types` has counts of its own."""
        self._index, self._exclude_seen, self._types = index, exclude_seen, types
        self.features = {"had": 3.0, **numbered("count", len(HALF_LIVES), 0.5)}  # they decay with the events since
        for kind in types:
            for number, weight in enumerate(_WEIGHTS_OF_A_VIEW):
                self.features[f"count_of_{kind.name}_{number}"] = 0.0 if kind.is_target else weight
        if index:
            self._half_lives = index.clock.half_lives(_HALF_LIVES_IN_TIME)
            self.features |= {
                **numbered("timed_count", _HALF_LIVES_IN_TIME, 0.0),  # they decay with the time since
                "count_in_cart": 0.0,  # at the request's very time. An item is seldom in one cart twice
                "popularity_if_had": 0.0,
            }

    def __call__(self, requests: Requests) -> SparseEvidence:
        index, histories = self._index, requests.histories
        events, steps_back, cells = requests.own_candidates
        rows = requests.rows[events]
        ages = requests.times[rows] - histories.times[events]
        recency = by_recency(steps_back, HALF_LIVES)
        is_target = histories.can_be_target[events]
        # Where seen items are excluded, no weight has been fitted on one.
        had = is_target & (not self._exclude_seen[requests.domain])
        had_earlier = had & (ages > 0) if index else had

        counts = [had_earlier, *(recency * had_earlier)]
        for kind in self._types:
            assert histories.types is not None
            of_kind = (histories.types[events] == kind.number) & (had | ~is_target)
            counts.extend(recency * of_kind)
        if index:
            within_reach = steps_back < HISTORY_REACH
            halvings = np.clip(ages / index.clock.step / self._half_lives[:, None], 0, _MOST_HALVINGS)
            counts.extend(np.exp2(-halvings) * (had_earlier & within_reach))
            counts.append(had & ~had_earlier & within_reach)

        sums = summed_in_place(cells, np.array(counts, dtype=float), requests).astype(np.float32)
        values = np.vstack([sums[0] > 0, np.log1p(sums[1:])])
        if index:
            starts, ends = index.by_item.before(histories.items[events], index.ticks(requests.times)[rows])
            popularity = np.log1p(ends - starts, dtype=np.float32) / 2
            values = np.vstack([values, popularity * values[0]])
        return SparseEvidence(cells, values, requests.width)
