"""What everyone has been choosing."""

from functools import partial

import numpy as np

from recbole_cdsr.ranking.decayed_counts import DecayedCounts
from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.signals.evidence import Evidence, numbered
from recbole_cdsr.ranking.sources.leaders import Leaders

_FLOOR, _LEVELS = 0.1, 5
# Which of the levels' half-lives these have.
_OF_NEWNESS, _OF_TARGETS = [1, 3], [2, 4]


class Trend:
    def __init__(self, index: EventIndex, leaders: Leaders) -> None:
        self._index, self._leaders = index, leaders
        self.features = {
            **numbered("level", _LEVELS, 0.12),  # log(1 + decayed count / 0.1)
            **numbered("level_squared", _LEVELS, 0.0),
            **numbered("burst", _LEVELS - 2, 0.0),  # how near a level comes to the one two half-lives longer
            **numbered("newness", len(_OF_NEWNESS), 0.0),  # the item's first event, decayed
        }
        counted = [*range(_LEVELS), *_OF_NEWNESS]
        if index.is_target is not None:
            self.features |= numbered("level_of_targets", len(_OF_TARGETS), 0.0)  # of purchases, without the views
            counted += _OF_TARGETS
        self._counts = DecayedCounts(index, index.clock.half_lives(_LEVELS)[counted], self._amounts)

    def __call__(self, requests: Requests) -> Evidence:
        return Evidence(partial(self._features, requests), [partial(self._leaders, requests)])

    def _amounts(self, events: np.ndarray) -> np.ndarray:
        index = self._index
        amounts = [np.ones(len(events))] * _LEVELS + [index.is_first_of_item[events]] * len(_OF_NEWNESS)
        if index.is_target is not None:
            amounts += [index.is_target[events]] * len(_OF_TARGETS)
        return np.array(amounts)

    def _features(self, requests: Requests, items: np.ndarray) -> np.ndarray:
        counts = self._counts(requests.with_sample(items)).numpy()
        of_all, newness, of_targets = np.split(counts, [_LEVELS, _LEVELS + len(_OF_NEWNESS)])
        levels = _as_levels(of_all)
        shorter, longer = levels[:-2], levels[2:]
        bursts = np.maximum(shorter - longer + 1, 0) * np.minimum(shorter, 1)
        newness = np.maximum(newness, 1e-9)  # tiny numbers would be denormal, and slow in every product
        return np.concatenate([levels, levels * levels / 8, bursts, newness, _as_levels(of_targets)])


def _as_levels(counts: np.ndarray) -> np.ndarray:
    return np.log(counts / _FLOOR + 1)
