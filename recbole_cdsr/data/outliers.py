"""Users with far more events than a busy person has, such as bots, and the bound on their weight."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.datasets.sorting import stable_order, starts_of_runs
from recbole_cdsr.ingest.times import are_calendar_times

_DAY = 86_400 * NANOSECONDS
_BUSY_QUANTILE = 0.95


class Limit(NamedTuple):
    """So many times what a busy user has. However quiet the others are, it is never below its floor."""

    floor: int
    times_busy: int

    def given(self, counts: np.ndarray) -> int:
        """From what each user has."""
        counts = counts[counts > 0]
        if not len(counts):
            return self.floor
        return max(self.floor, self.times_busy * int(np.quantile(counts, _BUSY_QUANTILE, method="lower")))


# Each is just above what the keenest real customers reach in logs of orders, clicks and news.
_IN_ALL = Limit(floor=1000, times_busy=30)
_IN_A_DAY = Limit(floor=100, times_busy=10)
_FOR_AN_ITEM = Limit(floor=50, times_busy=10)
_FOR_AN_ITEM_IN_A_DAY = Limit(floor=10, times_busy=6)


@dataclass(frozen=True)
class Outliers:
    """Both arrays have a flag for each event.

    A user who passes a limit in training is an outlier throughout. One who passes it later is an outlier from that
    event on, so that no held-out event changes what an earlier one counts for.
    """

    by_outlier: np.ndarray
    counted: np.ndarray
    """Whether the event trains and counts for other users. Of an outlier's, only the first with each item may."""

    @staticmethod
    def none(event_count: int) -> "Outliers":
        return Outliers(np.zeros(event_count, dtype=bool), np.ones(event_count, dtype=bool))


def find_outliers(sequences: Sequences, is_training: np.ndarray) -> Outliers:
    """There are four limits: on a user's events, and on those with one item, each in all and in a day."""
    rows, starts = sequences.rows, sequences.offsets[:-1]

    def past_limit(counts: np.ndarray, limit: Limit) -> np.ndarray:
        most_of_each_user = np.maximum.reduceat(counts * is_training, starts)
        return counts > limit.given(most_of_each_user)

    user_and_item = rows * (sequences.items.max() + 1) + sequences.items
    by_item = stable_order(user_and_item)
    starts_user, starts_item = starts_of_runs(rows), starts_of_runs(user_and_item[by_item])
    with_item = _running_counts(starts_item, by_item)
    too_many = past_limit(_running_counts(starts_user), _IN_ALL)
    too_often = past_limit(with_item, _FOR_AN_ITEM)
    if are_calendar_times(sequences.times):
        days = sequences.times // _DAY
        in_day = _running_counts(starts_user | starts_of_runs(days))
        with_item_in_day = _running_counts(starts_item | starts_of_runs(days[by_item]), by_item)
        too_many |= past_limit(in_day, _IN_A_DAY)
        too_often |= past_limit(with_item_in_day, _FOR_AN_ITEM_IN_A_DAY)

    excess = too_many | too_often
    if not excess.any():
        return Outliers.none(len(rows))
    passed_in_training = np.logical_or.reduceat(excess & is_training, starts)
    places = np.arange(len(rows))
    first_excess = np.minimum.reduceat(np.where(excess, places, len(rows)), starts)
    by_outlier = passed_in_training[rows] | (places >= first_excess[rows])
    is_first_with_item = with_item == 1
    return Outliers(by_outlier, counted=~by_outlier | (is_first_with_item & ~too_many))


def _running_counts(starts_run: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """1, 2, 3 and so on within each run of events. The runs are those of the events in `order`, if one is given."""
    places = np.arange(len(starts_run), dtype=np.int32)
    counts = places + 1 - np.maximum.accumulate(places * starts_run)
    if order is None:
        return counts
    in_place = np.empty_like(counts)
    in_place[order] = counts
    return in_place
