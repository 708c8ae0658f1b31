"""Events that the reading rules have checked, in the user's own ids."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Events:
    """All but `times`, which is in nanoseconds, are arrays of objects."""

    users: np.ndarray
    domains: np.ndarray
    items: np.ndarray
    times: np.ndarray
    types: np.ndarray | None = None
    logs: np.ndarray | None = None
    """Where they come from several logs, which may overlap, the number of each event's log."""

    def __len__(self) -> int:
        return len(self.times)

    @staticmethod
    def none() -> "Events":
        names = np.empty(0, object)
        return Events(names, names, names, np.empty(0, np.int64))

    def take(self, rows: np.ndarray) -> "Events":
        types, logs = (None if column is None else column[rows] for column in (self.types, self.logs))
        return Events(self.users[rows], self.domains[rows], self.items[rows], self.times[rows], types, logs)

    def without(self, is_dropped: np.ndarray, reason: str, left_out: Counter[str]) -> "Events":
        """The dropped ones are counted under `reason`."""
        if not is_dropped.any():
            return self
        left_out[reason] += int(is_dropped.sum())
        return self.take(~is_dropped)


class CheckedEvents(NamedTuple):
    events: Events
    rows: np.ndarray
    """Where each event was among the rows that were given. A row may have no event, or list several items."""
    left_out: dict[str, int]
