"""A user's habits in the columns of the item file, such as their categories, brands and prices."""

from functools import partial

import numpy as np

from recbole_cdsr.data.sequences import Catalogue, members
from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.request import HISTORY_REACH, Requests
from recbole_cdsr.ranking.signals.cells import Cells, cells_of
from recbole_cdsr.ranking.signals.evidence import Evidence
from recbole_cdsr.ranking.signals.timing import recency

DECAYS = np.array([[0.98], [0.7], [0.0]])  # for each step back: a long memory, a short one, and the last event alone
HISTORY_EVENTS, EVENTS_PER_VALUE, STEP_DECAY, FLOOR = 8, 48, 0.6, 0.02


class CategoryHabits:
    """How much of the history has an item's value in a column. Domains share the values, such as a brand."""

    def __init__(self, name: str, codes: np.ndarray, index: EventIndex | None) -> None:
        """`codes` numbers each item id's value from 1, and has 0 for none."""
        self._codes, self._value_count, self._index = codes, int(codes.max()) + 1, index
        weights = {"log_count_long": 0.3, "log_count_short": 0.5, "is_as_last": 0.0}
        if index:
            weights["recency"] = 0.0
        self.features = {f"{name}_{feature}": weight for feature, weight in weights.items()}

    def __call__(self, requests: Requests) -> Evidence:
        codes = self._codes[requests.histories.items]
        events = np.flatnonzero((requests.steps_back < HISTORY_REACH) & (codes > 0))
        rows = requests.rows[events]
        cells = Cells(rows, codes[events], (len(requests), self._value_count))
        values = np.log1p(cells.sums(DECAYS ** requests.steps_back[events]))
        if self._index:
            last = cells.last_entries()
            gaps = requests.times[rows[last]] - requests.histories.times[events[last]]
            values = np.vstack([values, recency(gaps, self._index.clock)])
        return Evidence(lambda items: cells.read(values, self._codes[requests.span][items]))


class CategoryTrend:
    """An item's share of everyone's latest events with the values that the history's latest items have."""

    def __init__(self, name: str, codes: np.ndarray, index: EventIndex, catalogue: Catalogue) -> None:
        self._name, self._codes, self._index = name, codes, index
        self._domain_count = len(catalogue.domains)
        self._keys = codes * self._domain_count + catalogue.item_domains
        self._keys[0] = (codes.max() + 1) * self._domain_count  # padding, so that every value has a key in each domain
        self.features = {f"{name}_trend": 0.2}

    def __call__(self, requests: Requests) -> Evidence:
        index, codes = self._index, self._codes[requests.histories.items]
        recent = np.flatnonzero((requests.steps_back < HISTORY_EVENTS) & (codes > 0))
        rows, groups = requests.rows[recent], index.by_key(self._name, self._keys)
        keys = codes[recent] * self._domain_count + requests.domain
        starts, ends = groups.before(keys, requests.times[rows])
        starts = np.maximum(starts, ends - EVENTS_PER_VALUE)
        origins, places = members(starts, ends)
        shares = STEP_DECAY ** requests.steps_back[recent] / np.maximum(ends - starts, 1)
        # The later of two events counts a little more, so that few items tie.
        weights = shares.take(origins) / FLOOR * 0.99 ** (ends.take(origins) - 1 - places)
        cells = cells_of(requests, rows.take(origins), index.items[groups.events.take(places)])
        sums = cells.sums(weights[None])
        return Evidence(partial(cells.read, np.log1p(sums)), [cells.proposer(sums[0])])


class NumberHabits:
    """How an item's number, such as its price, lies beside those of the history. All are on a scale of logs."""

    def __init__(self, name: str, numbers: np.ndarray) -> None:
        """`numbers` has NaN for an item id with none."""
        self._has_number = ~np.isnan(numbers)
        self._logs = np.arcsinh(np.nan_to_num(numbers)).astype(np.float32)
        features = ("level", "is_missing", "above_long", "above_short", "distance_long", "distance_short")
        self.features = {f"{name}_{feature}": 0.0 for feature in features}

    def __call__(self, requests: Requests) -> Evidence:
        items = requests.histories.items
        events = np.flatnonzero((requests.steps_back < HISTORY_REACH) & self._has_number[items])
        rows, logs = requests.rows[events], self._logs[items[events]]
        memories = DECAYS[:2] ** requests.steps_back[events]
        totals = np.array([np.bincount(rows, weights, len(requests)) for weights in memories])
        sums = np.array([np.bincount(rows, weights * logs, len(requests)) for weights in memories])
        has_habit = totals > 0
        means = (sums / np.where(has_habit, totals, 1)).astype(np.float32)

        def features_of(candidates: np.ndarray) -> np.ndarray:
            levels, has_number = self._logs[requests.span][candidates], self._has_number[requests.span][candidates]
            above = (levels - means[:, :, None]) * (has_number & has_habit[:, :, None])
            return np.concatenate([levels[None], ~has_number[None], above, np.abs(above)])

        return Evidence(features_of)
