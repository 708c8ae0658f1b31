"""The histories that recommendations are asked for."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.data.splits import NEVER
from recbole_cdsr.datasets.histories import read_history
from recbole_cdsr.ingest.item_lists import read_user_list
from recbole_cdsr.ingest.reading import Log
from recbole_cdsr.serving.joining import Columns, are_not_stored, concatenated, order_of, taken
from recbole_cdsr.serving.live import LiveRun

NOW = NEVER
"""In place of a moment, it stands for the default one."""


@dataclass(frozen=True)
class UserHistories:
    """The user `names[i]` asks at `times[i]`."""

    names: np.ndarray
    user_ids: np.ndarray
    """The stored user of each name, or 0."""
    times: np.ndarray
    batch: Callable[[slice], Sequences]
    """The histories of some of them."""
    skipped: dict[str, int]

    def __len__(self) -> int:
        return len(self.names)


class HistoryFinder:
    """It finds the histories of stored users, and reads new ones."""

    def __init__(self, live: LiveRun) -> None:
        self._live, self._timelines = live, live.timelines

    def stored(self, users: Iterable[object] | None, at: int | None) -> UserHistories:
        """Of these users, or of all. `at` is the moment asked about, and no event from then on counts."""
        if users is None:
            user_ids = self._timelines.everyone()
            names = self._timelines.names_of(user_ids)
        else:
            names = read_user_list(users, self._timelines.names).names
            user_ids = self._timelines.find(names)
        return self._of_ids(names, user_ids, np.full(len(names), NOW if at is None else at))

    def named(self, names: np.ndarray, moments: np.ndarray) -> UserHistories:
        """Of users who may repeat, each at a moment of their own."""
        return self._of_ids(names, self._timelines.find(names), moments)

    def new(self, log: Log, reading: Mapping[str, Any], at: int | None, append: bool) -> UserHistories:
        """The log's users, in order of first appearance. Their events at the very moment `at` count, as a cart's do."""
        live = self._live
        rules, catalogue, items = live.rules, live.pipeline.catalogue, live.items.stored
        read = read_history(
            rules.manifest, catalogue.domains, log, reading, items, items.find, last_time=live.last_time, append=append
        )
        names, events, skipped = read.user_ids, dict(read.events), dict(read.skipped)
        if rules.types:
            events["event"] = rules.codes.argsort()[events["event"]]
        user_ids = self._timelines.find(names)
        if at is not None:
            is_later = events["time"] > at
            skipped["later_events"] = int(is_later.sum())
            events = taken(events, ~is_later)
        stored = self._timelines.columns(user_ids if append else user_ids[:0])
        if at is not None:
            stored = taken(stored, stored["time"] < at)
        events = taken(events, are_not_stored(stored, events))
        if at is None:
            times = self._moments_after(events, user_ids)
            stored["time"] = np.minimum(stored["time"], live.last_time)
        else:
            times = np.full(len(names), at)

        events = concatenated(stored, events)
        is_new = np.arange(len(events["time"])) >= len(stored["time"])
        events = taken(events, order_of(events, is_new, names, catalogue, rules))
        sequences = rules.sequences(events, user_ids=np.zeros(len(names), np.int64))
        return UserHistories(
            names, user_ids, times, lambda users: sequences.take(np.arange(len(names))[users]), skipped
        )

    def _of_ids(self, names: np.ndarray, user_ids: np.ndarray, moments: np.ndarray) -> UserHistories:
        is_now = moments == NOW

        def batch(users: slice) -> Sequences:
            histories = self._timelines.histories(user_ids[users])
            rows = histories.rows
            # A stray event has happened, whatever its date. At the default moment it counts as one of the latest.
            times = np.minimum(histories.times, np.where(is_now[users], self._live.last_time, NEVER)[rows])
            return replace(histories, times=times).keep(times < moments[users][rows])

        names = np.where(user_ids > 0, self._timelines.names_of(user_ids), names)
        times = np.where(is_now, self._live.moments_of(user_ids), moments)
        return UserHistories(names, user_ids, times, batch, {"unknown_users": int((user_ids == 0).sum())})

    def _moments_after(self, events: Columns, user_ids: np.ndarray) -> np.ndarray:
        """For each user, the first moment at which their new events and all the known ones count."""
        moments = self._live.moments_of(user_ids)
        np.maximum.at(moments, events["user"], self._live.pipeline.first_moments_after(events["time"]))
        return moments
