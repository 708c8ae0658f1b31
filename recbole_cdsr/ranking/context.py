"""The features of a request as a whole, by which the ranker weighs those of items."""

from collections.abc import Sequence

import numpy as np

from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.ranking.horizon import ACTIVITY, activity_of
from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.request import HISTORY_REACH, Requests
from recbole_cdsr.ranking.signals.cells import cells_of
from recbole_cdsr.ranking.signals.timing import log_gaps, recency
from recbole_cdsr.ranking.sources.network import TrainedOn

_RECENT_EVENTS, _STEP_DECAY = 10, 0.7
_VISIT = 30 * 60 * NANOSECONDS
_IN_ANY_LOG = (
    "history_length",
    "known_to_model",  # the share of the history's latest items that the model has trained on
    "own_domain_length",
    "own_domain_share",  # of the history's latest items
    "last_is_in_own_domain",
    "repeat_share",  # of the history's events in the domain
)
_WITH_A_CALENDAR = (
    "time_since_last_event",
    "in_a_cart",  # whether that time is zero
    "popularity",  # of the history's latest items
    "recent_popularity",
    "time_since_training",
    "recency_in_own_domain",
    "events_in_visit",  # those of the last half hour
)
OF_THE_MODEL = ("known_to_model", "time_since_training")


class _LatestEvents:
    """The last few events of each history, of which the newest weighs most."""

    def __init__(self, requests: Requests) -> None:
        events = np.flatnonzero(requests.steps_back < _RECENT_EVENTS)
        self.rows, self.items = requests.rows[events], requests.histories.items[events]
        self._weights = _STEP_DECAY ** requests.steps_back[events]
        self._totals = np.maximum(np.bincount(self.rows, self._weights, len(requests)), 1)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.rows, self._weights * values, len(self._totals)) / self._totals


class Context:
    """Lengths, counts and times are taken as logs."""

    def __init__(self, index: EventIndex | None, domain_count: int, trained_on: TrainedOn, horizon: int | None) -> None:
        self._index, self._trained_on, self._horizon = index, trained_on, horizon
        self.features = ["constant", *(f"domain_{domain}" for domain in range(domain_count)), *_IN_ANY_LOG]
        if index:
            self.features += _WITH_A_CALENDAR
        if horizon:
            self.features += ACTIVITY

    def __call__(self, requests: Requests, names: Sequence[str]) -> np.ndarray:
        """[B, names]"""
        latest = _LatestEvents(requests)
        is_known = self._trained_on.items[latest.items] & (requests.model_scores is not None)
        values = {
            "constant": 1,
            f"domain_{requests.domain}": 1,
            "history_length": np.log1p(np.minimum(requests.histories.lengths, HISTORY_REACH)),
            "known_to_model": latest.mean(is_known),
            **_of_own_domain(requests, latest),
        }
        if self._index:
            values |= self._of_time(self._index, requests, latest)
        if self._horizon:
            values |= activity_of(requests, self._horizon)
        table = np.zeros((len(names), len(requests)), dtype=np.float32)
        for column, name in zip(table, names, strict=True):
            column[:] = values.get(name, 0)
        return table.T

    def _of_time(self, index: EventIndex, requests: Requests, latest: _LatestEvents) -> dict[str, np.ndarray]:
        clock, is_newest = index.clock, requests.steps_back == 0
        rows = requests.rows[is_newest]
        gaps = np.bincount(rows, requests.times[rows] - requests.histories.times[is_newest], len(requests))

        starts, ends = index.by_item.before(latest.items, requests.times[latest.rows])
        middle_half_life = np.sqrt(clock.shortest * clock.span)
        recent_from = index.first_ticks_from(index.elapsed_at(requests.times) - middle_half_life)
        recent_starts = np.minimum(index.by_item.before(latest.items, recent_from[latest.rows])[1], ends)

        own, ages = requests.own, requests.times[requests.rows] - requests.histories.times
        newest_own = own.events[own.steps_back == 0]
        own_recency = np.bincount(requests.rows[newest_own], recency(ages[newest_own], clock), len(requests))
        in_visit = (ages < _VISIT) & (requests.steps_back < HISTORY_REACH)
        steps_since_training = np.maximum(requests.times - self._trained_on.until, 0) / clock.step
        return {
            "time_since_last_event": log_gaps(gaps, clock),
            "in_a_cart": gaps <= 0,
            "popularity": latest.mean(np.log1p(ends - starts)),
            "recent_popularity": latest.mean(np.log1p(ends - recent_starts)),
            "time_since_training": np.log1p(steps_since_training / clock.shortest),
            "recency_in_own_domain": own_recency,
            "events_in_visit": np.log1p(np.bincount(requests.rows, in_visit, len(requests))),
        }


def _of_own_domain(requests: Requests, latest: _LatestEvents) -> dict[str, np.ndarray]:
    own, span = requests.own, requests.span
    within_reach = own.steps_back < HISTORY_REACH
    rows = own.rows[within_reach]
    lengths = np.bincount(rows, minlength=len(requests))
    first_with_each_item = cells_of(requests, rows, own.items[within_reach]).first_entries()
    repeats = lengths - np.bincount(rows[first_with_each_item], minlength=len(requests))
    return {
        "own_domain_length": np.log1p(lengths),
        "own_domain_share": latest.mean((latest.items >= span.start) & (latest.items < span.stop)),
        "last_is_in_own_domain": np.bincount(own.rows, requests.steps_back[own.events] == 0, len(requests)),
        "repeat_share": repeats / (lengths + 1),
    }
