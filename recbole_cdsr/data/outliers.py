"""Users with far more events than a busy person has, such as bots, and the bound on their weight."""

from dataclasses import dataclass

import numpy as np

from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.datasets.sorting import stable_order, starts_of_runs
from recbole_cdsr.ingest.times import are_calendar_times

_DAY = 86_400 * NANOSECONDS
# A limit is so many times what a busy user has. However quiet the others are, it is never below its floor.
_BUSY_QUANTILE, _TIMES_BUSY = 0.95, 5
_FLOOR_IN_ALL, _FLOOR_IN_A_DAY = 1000, 100
_FLOOR_FOR_AN_ITEM, _FLOOR_FOR_AN_ITEM_IN_A_DAY = 50, 10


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


def limit_for(counts: np.ndarray, floor: int) -> int:
    """The most that one user may have, given what each user has."""
    counts = counts[counts > 0]
    if not len(counts):
        return floor
    return max(floor, _TIMES_BUSY * int(np.quantile(counts, _BUSY_QUANTILE, method="lower")))


def find_outliers(sequences: Sequences, is_training: np.ndarray) -> Outliers:
    """There are four limits: on a user's events, and on those with one item, each in all and in a day."""
    rows, starts = sequences.rows, sequences.offsets[:-1]

    def past_limit(counts: np.ndarray, floor: int) -> np.ndarray:
        most_of_each_user = np.maximum.reduceat(counts * is_training, starts)
        return counts > limit_for(most_of_each_user, floor)

    user_and_item = rows * (sequences.items.max() + 1) + sequences.items
    by_item = stable_order(user_and_item)
    starts_user, starts_item = starts_of_runs(rows), starts_of_runs(user_and_item[by_item])
    with_item = _running_counts(starts_item, by_item)
    too_many = past_limit(_running_counts(starts_user), _FLOOR_IN_ALL)
    too_often = past_limit(with_item, _FLOOR_FOR_AN_ITEM)
    if are_calendar_times(sequences.times):
        days = sequences.times // _DAY
        in_day = _running_counts(starts_user | starts_of_runs(days))
        with_item_in_day = _running_counts(starts_item | starts_of_runs(days[by_item]), by_item)
        too_many |= past_limit(in_day, _FLOOR_IN_A_DAY)
        too_often |= past_limit(with_item_in_day, _FLOOR_FOR_AN_ITEM_IN_A_DAY)

    excess = too_many | too_often
    if not excess.any():
        return Outliers.none(len(rows))
    passed_in_training = np.logical_or.reduceat(excess & is_training, starts)
    places = np.arange(len(rows))
    first_excess = np.minimum.reduceat(np.where(excess, places, len(rows)), starts)
    by_outlier = passed_in_training[rows] | (places >= first_excess[rows])
    return Outliers(by_outlier, counted=~by_outlier | ((with_item == 1) & ~too_many))


def _running_counts(starts_run: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """1, 2, 3 and so on within each run of events. The runs are those of the events in `order`, if one is given."""
    places = np.arange(len(starts_run), dtype=np.int32)
    counts = places + 1 - np.maximum.accumulate(places * starts_run)
    if order is None:
        return counts
    in_place = np.empty_like(counts)
    in_place[order] = counts
    return in_place
