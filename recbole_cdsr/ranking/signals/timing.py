"""What the exact times of an item's events say, which counts by the step cannot."""

from functools import partial

import numpy as np

from recbole_cdsr.ranking.clock import Clock
from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.signals.evidence import Evidence

EVENTS_BACK = np.array([1, 3, 10])
_PARTS_OF_A_STEP, _SPANS_TO_NEVER = 16, 8


def log_gaps(gaps: np.ndarray, clock: Clock) -> np.ndarray:
    """Of nanoseconds. It tells gaps apart down to a small part of the clock's step."""
    return np.log1p(np.maximum(gaps, 0) * (_PARTS_OF_A_STEP / clock.step), dtype=np.float32)


def recency(gaps: np.ndarray, clock: Clock) -> np.ndarray:
    """High just after an event. It falls with the log of the time since, to the 0 that stands for never."""
    never = np.log1p(_SPANS_TO_NEVER * clock.span * _PARTS_OF_A_STEP, dtype=np.float32)
    return np.maximum(never - log_gaps(gaps, clock), 0)


class ItemTiming:
    def __init__(self, index: EventIndex) -> None:
        self._index = index
        self.features = {
            "events": 0.0,  # the log of 1 + their number
            **{f"recency_{back}_back": 0.0 for back in EVENTS_BACK},  # of the last event, the third-last and so on
            "recency_of_first": 0.0,
        }

    def __call__(self, requests: Requests) -> Evidence:
        return Evidence(partial(self._features, requests))

    def _features(self, requests: Requests, items: np.ndarray) -> np.ndarray:
        index, times = self._index, requests.times[:, None]
        times_of_cells = requests.times.repeat(items.shape[1])
        starts, ends = index.by_item.before(items.ravel() + requests.span.start, times_of_cells)
        places = np.vstack([ends - EVENTS_BACK[:, None], starts])
        exists = ((places >= starts) & (places < ends)).reshape(-1, *items.shape)
        events = index.by_item.events.take(places, mode="clip").reshape(exists.shape) * exists
        # As in the trends, a long silence is cut short.
        steps = index.elapsed_at(times) - index.elapsed_of(events) + 1
        gaps = np.minimum(times - index.times.take(events), steps * index.clock.step)
        counts = np.log1p(ends - starts, dtype=np.float32).reshape(1, *items.shape)
        return np.concatenate([counts, recency(gaps, index.clock) * exists])
