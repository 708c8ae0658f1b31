"""What this user comes back to, and when."""

from functools import partial
from typing import NamedTuple

import numpy as np

from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.ranking.decayed_counts import DecayedCounts
from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.request import HISTORY_REACH, Requests
from recbole_cdsr.ranking.signals.cells import cells_of
from recbole_cdsr.ranking.signals.evidence import Evidence, numbered
from recbole_cdsr.ranking.signals.timing import log_gaps, recency

HALF_LIVES = np.array([1, 4, 16, 64, 1024])  # in the history's events of the domain
_HALF_LIVES_IN_TIME, _MOST_HALVINGS = 3, 60
_WEIGHTS_OF_A_VIEW = (1.0, 1.0, 1.0, 1.0, 3.0)
_PROPOSING = np.array([8, 256])  # the half-lives of the latest items, and of the favourites
_PRIOR_EVENTS = 3.0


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

    def __call__(self, requests: Requests) -> Evidence:
        index, histories = self._index, requests.histories
        events, rows, items, steps_back = requests.own
        ages = requests.times[rows] - histories.times[events]
        decays = by_recency(steps_back, HALF_LIVES)
        is_target = histories.can_be_target[events]
        # Where seen items are excluded, no weight has been fitted on one.
        had = is_target & (not self._exclude_seen[requests.domain])
        had_earlier = had & (ages > 0) if index else had

        counts = [had_earlier, *(decays * had_earlier)]
        for kind in self._types:
            assert histories.types is not None
            of_kind = (histories.types[events] == kind.number) & (had | ~is_target)
            counts.extend(decays * of_kind)
        if index:
            within_reach = steps_back < HISTORY_REACH
            halvings = np.clip(ages / index.clock.step / self._half_lives[:, None], 0, _MOST_HALVINGS)
            counts.extend(np.exp2(-halvings) * (had_earlier & within_reach))
            counts.append(had & ~had_earlier & within_reach)

        cells = cells_of(requests, rows, items)
        sums = cells.sums(np.array(counts, dtype=float))
        values = np.vstack([sums[0] > 0, np.log1p(sums[1:])])
        if index:
            entries = cells.first_entries()
            starts, ends = index.by_item.before(items[entries], requests.times[rows[entries]])
            popularity = np.log1p(ends - starts, dtype=np.float32) / 2
            values = np.vstack([values, popularity * values[0]])
        proposers = [cells.proposer(strengths) for strengths in cells.sums(by_recency(steps_back, _PROPOSING))]
        return Evidence(partial(cells.read, values), proposers)


class RepeatTiming:
    """Whether an item is due again: the user's own gaps with it, beside everyone's. Events of all types count."""

    def __init__(self, index: EventIndex, exclude_seen: tuple[bool, ...]) -> None:
        self._index, self._exclude_seen = index, exclude_seen
        self._totals = DecayedCounts(index, np.full(3, float(index.clock.span)), self._amounts)
        self.features = {
            "recency_of_last": 0.0,
            "recency_of_first": 0.0,
            "events_since_last": 0.0,  # of the domain. This and the next three are logs
            "last_gap": 0.0,  # between the user's last two events with the item
            "usual_gap": 0.0,
            "stay": 0.0,  # from the last event with the item to the user's next event
            "everyones_repeat_share": 0.0,
            "everyones_usual_gap": 0.0,  # the mean of the logs, times the trust that their number earns
            "everyones_repeats": 0.0,  # that trust, from 0 to 1
        }

    def __call__(self, requests: Requests) -> Evidence:
        histories, clock, own = requests.histories, self._index.clock, requests.own
        counts = own.steps_back < HISTORY_REACH
        if self._exclude_seen[requests.domain]:
            counts &= ~histories.can_be_target[own.events]
        events, rows, items, steps_back = (column[counts] for column in own)
        cells, times = cells_of(requests, rows, items), histories.times[events]
        first, last, last_but_one = cells.first_entries(), cells.last_entries(), cells.last_entries(1)
        now, gap_counts = requests.times[rows[last]], cells.sums(np.ones((1, len(rows))))[0] - 1

        steps_to_the_end = requests.steps_back[events[last]]
        next_times = np.where(steps_to_the_end > 0, histories.times.take(events[last] + 1, mode="clip"), now)
        of_the_user = np.stack(
            [
                recency(now - times[last], clock),
                recency(now - times[first], clock),
                np.log1p(steps_back[last], dtype=np.float32),
                log_gaps(times[last] - times[last_but_one], clock),
                log_gaps((times[last] - times[first]) / np.maximum(gap_counts, 1), clock),
                log_gaps(next_times - times[last], clock) * (steps_to_the_end < HISTORY_REACH),
            ]
        )

        def features_of(candidates: np.ndarray) -> np.ndarray:
            return np.concatenate([cells.read(of_the_user, candidates), self._of_everyone(requests, candidates)])

        return Evidence(features_of)

    def _amounts(self, events: np.ndarray) -> np.ndarray:
        gaps = self._index.repeat_gaps[events].astype(float) * NANOSECONDS
        return np.stack([np.ones(len(events)), gaps > 0, log_gaps(gaps, self._index.clock)])

    def _of_everyone(self, requests: Requests, items: np.ndarray) -> np.ndarray:
        events, repeats, gap_sums = self._totals(requests.with_sample(items)).numpy()
        return np.stack([repeats / (events + _PRIOR_EVENTS), gap_sums / (repeats + 1), repeats / (repeats + 1)])
