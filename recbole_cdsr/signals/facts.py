"""The few facts about a request on which the blend's weights depend."""

import numpy as np

from recbole_cdsr.data.dataloader import HISTORY_REACH
from recbole_cdsr.signals.base import Requests
from recbole_cdsr.signals.timeline import Timeline

_RECENT_EVENTS, _STEP_DECAY = 10, 0.7


class Facts:
    """1, the domain, the history's length, and how much of its end the model knows.

    With a calendar also: the time since its last event, whether that is zero, how common its latest items are and how
    much they trend, and the time since training.
    """

    def __init__(self, timeline: Timeline | None, domains: int, trained: np.ndarray, trained_until: int) -> None:
        self.timeline, self.domains, self.trained, self.trained_until = timeline, domains, trained, trained_until
        self.count = 3 + domains + (5 if timeline else 0)

    def __call__(self, requests: Requests, model_is_silent: bool) -> np.ndarray:
        """[B, count]"""
        histories, recent = requests.histories, np.flatnonzero(requests.steps_back < _RECENT_EVENTS)
        rows, items, weights = (
            requests.rows[recent],
            histories.items[recent],
            _STEP_DECAY ** requests.steps_back[recent],
        )
        totals = np.maximum(np.bincount(rows, weights, len(requests)), 1)

        def mean(values: np.ndarray) -> np.ndarray:
            return np.bincount(rows, weights * values, len(requests)) / totals

        facts = np.zeros((self.count, len(requests)), dtype=np.float32)
        facts[[0, 1 + requests.domain]] = 1
        own = facts[1 + self.domains :]
        own[:2] = (
            np.log1p(np.minimum(histories.lengths, HISTORY_REACH)),
            mean(self.trained[items]) * (not model_is_silent),
        )
        if timeline := self.timeline:
            clock, newest = timeline.clock, requests.steps_back == 0
            gaps = np.bincount(
                requests.rows[newest], requests.times[requests.rows[newest]] - histories.times[newest], len(requests)
            )
            starts, ends = timeline.by_item.before(items, timeline.ticks(requests.times)[rows])
            lately = timeline.ticks_from(timeline.readings(requests.times) - np.sqrt(clock.shortest * clock.span))
            older = np.minimum(timeline.by_item.before(items, lately[rows])[1], ends)
            age = np.maximum(requests.times - self.trained_until, 0) / clock.step
            own[2:] = (
                np.log1p(np.maximum(gaps, 0) / clock.step * 16),
                gaps <= 0,
                mean(np.log1p(ends - starts)),
                mean(np.log1p(ends - older)),
                np.log1p(age / clock.shortest),
            )
        return facts.T
