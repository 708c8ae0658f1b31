"""The features of a request as a whole, on which the blend's weights depend."""

import numpy as np

from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.request import HISTORY_REACH, Requests
from recbole_cdsr.ranking.sources.network import TrainedOn

_RECENT_EVENTS, _STEP_DECAY = 10, 0.7
_IN_ANY_LOG = (
    "history_length",
    "known_to_model",  # the share of the history's latest items that the model has trained on
)
_WITH_A_CALENDAR = (
    "time_since_last_event",
    "in_a_cart",  # whether that time is zero
    "popularity",  # of the history's latest items
    "recent_popularity",
    "time_since_training",
)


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

    def __init__(self, index: EventIndex | None, domain_count: int, trained_on: TrainedOn) -> None:
        self._index, self._trained_on = index, trained_on
        self.features = ["constant", *(f"domain_{domain}" for domain in range(domain_count)), *_IN_ANY_LOG]
        if index:
            self.features += _WITH_A_CALENDAR
        self._columns = {name: column for column, name in enumerate(self.features)}

    def __call__(self, requests: Requests, model_is_silent: bool) -> np.ndarray:
        """[B, features]"""
        latest = _LatestEvents(requests)
        values = {
            "constant": 1,
            f"domain_{requests.domain}": 1,
            "history_length": np.log1p(np.minimum(requests.histories.lengths, HISTORY_REACH)),
            "known_to_model": 0 if model_is_silent else latest.mean(self._trained_on.items[latest.items]),
        }
        if self._index:
            values |= self._of_time(self._index, requests, latest)
        table = np.zeros((len(self.features), len(requests)), dtype=np.float32)
        for name, value in values.items():
            table[self._columns[name]] = value
        return table.T

    def _of_time(self, index: EventIndex, requests: Requests, latest: _LatestEvents) -> dict[str, np.ndarray]:
        clock, is_newest = index.clock, requests.steps_back == 0
        rows = requests.rows[is_newest]
        gaps = np.bincount(rows, requests.times[rows] - requests.histories.times[is_newest], len(requests))

        starts, ends = index.by_item.before(latest.items, index.ticks(requests.times)[latest.rows])
        middle_half_life = np.sqrt(clock.shortest * clock.span)
        recent_from = index.first_ticks_from(index.elapsed_at(requests.times) - middle_half_life)
        recent_starts = np.minimum(index.by_item.before(latest.items, recent_from[latest.rows])[1], ends)

        steps_since_training = np.maximum(requests.times - self._trained_on.until, 0) / clock.step
        return {
            "time_since_last_event": np.log1p(np.maximum(gaps, 0) / clock.step * 16),
            "in_a_cart": gaps <= 0,
            "popularity": latest.mean(np.log1p(ends - starts)),
            "recent_popularity": latest.mean(np.log1p(ends - recent_starts)),
            "time_since_training": np.log1p(steps_since_training / clock.shortest),
        }
