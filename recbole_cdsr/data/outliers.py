"""Users with far more events than a busy person has, such as bots, and the bound on their weight."""

from dataclasses import dataclass, field, replace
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
    limits: dict[str, int] = field(default_factory=dict)
    """What the training events have set. There are none where users are not bounded."""

    @staticmethod
    def none(event_count: int) -> "Outliers":
        return Outliers(np.zeros(event_count, dtype=bool), np.ones(event_count, dtype=bool))

    def among(self, sequences: Sequences, passed_in_training: np.ndarray) -> "Outliers":
        """Under the same limits, in some users' sequences that have grown since. Each sequence has a flag."""
        can_pass_a_limit = self.limits and sequences.lengths.max(initial=0) > min(self.limits.values())
        if not can_pass_a_limit and not passed_in_training.any():
            return Outliers.none(len(sequences.items))
        counts = _counts_so_far(sequences, by_day="in a day" in self.limits)
        return _marked(sequences, counts, self.limits, passed_in_training)


def find_outliers(sequences: Sequences, is_training: np.ndarray) -> Outliers:
    """There are four limits: on a user's events, and on those with one item, each in all and in a day."""
    counts = _counts_so_far(sequences, by_day=are_calendar_times(sequences.times))
    rules = {
        "in all": _IN_ALL,
        "in a day": _IN_A_DAY,
        "with an item": _FOR_AN_ITEM,
        "with an item in a day": _FOR_AN_ITEM_IN_A_DAY,
    }
    limits = {}
    for name, so_far in counts.items():
        most_of_each_user = np.maximum.reduceat(so_far * is_training, sequences.offsets[:-1])
        limits[name] = rules[name].given(most_of_each_user)
    in_training = np.any([so_far > limits[name] for name, so_far in counts.items()], axis=0) & is_training
    return _marked(sequences, counts, limits, np.logical_or.reduceat(in_training, sequences.offsets[:-1]))


def _counts_so_far(sequences: Sequences, by_day: bool) -> dict[str, np.ndarray]:
    """Under the name of each limit, what the user has reached with each event."""
    rows = sequences.rows
    user_and_item = rows * (sequences.items.max() + 1) + sequences.items
    by_item = stable_order(user_and_item)
    starts_user, starts_item = starts_of_runs(rows), starts_of_runs(user_and_item[by_item])
    counts = {"in all": _running_counts(starts_user), "with an item": _running_counts(starts_item, by_item)}
    if by_day:
        days = sequences.times // _DAY
        counts["in a day"] = _running_counts(starts_user | starts_of_runs(days))
        counts["with an item in a day"] = _running_counts(starts_item | starts_of_runs(days[by_item]), by_item)
    return counts


def _marked(
    sequences: Sequences, counts: dict[str, np.ndarray], limits: dict[str, int], passed_in_training: np.ndarray
) -> Outliers:
    is_past = {name: so_far > limits[name] for name, so_far in counts.items()}
    too_many = is_past["in all"] | is_past.get("in a day", False)
    too_often = is_past["with an item"] | is_past.get("with an item in a day", False)
    excess = too_many | too_often
    if not excess.any() and not passed_in_training.any():
        return replace(Outliers.none(len(excess)), limits=limits)
    rows, places = sequences.rows, np.arange(len(excess))
    first_excess = np.minimum.reduceat(np.where(excess, places, len(rows)), sequences.offsets[:-1])
    by_outlier = passed_in_training[rows] | (places >= first_excess[rows])
    is_first_with_item = counts["with an item"] == 1
    return Outliers(by_outlier, ~by_outlier | (is_first_with_item & ~too_many), limits)


def _running_counts(starts_run: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """1, 2, 3 and so on within each run of events. The runs are those of the events in `order`, if one is given."""
    places = np.arange(len(starts_run), dtype=np.int32)
    counts = places + 1 - np.maximum.accumulate(places * starts_run)
    if order is None:
        return counts
    in_place = np.empty_like(counts)
    in_place[order] = counts
    return in_place
