"""The histories that recommendations are asked for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sequences import Sequences, offsets_of
from recbole_cdsr.datasets.event_types import is_target
from recbole_cdsr.datasets.histories import read_history
from recbole_cdsr.datasets.new_events import not_yet_stored
from recbole_cdsr.datasets.ordering import event_order
from recbole_cdsr.ingest.ids import IdIndex
from recbole_cdsr.ingest.item_lists import read_user_list
from recbole_cdsr.ingest.reading import Log
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.serving.stored_items import StoredItems

Columns = dict[str, np.ndarray]
_NO_HISTORY = -1


@dataclass(frozen=True)
class UserHistories:
    """The user `names[i]` has the history `sequences[rows[i]]`, and asks at `times[i]`."""

    names: np.ndarray
    user_ids: np.ndarray
    """The stored user of each name, or 0."""
    sequences: Sequences
    rows: np.ndarray
    times: np.ndarray
    skipped: dict[str, int]
    cut_at: int | None = None
    """Events from this time on are left out."""

    def __len__(self) -> int:
        return len(self.names)

    def batch(self, users: slice) -> Sequences:
        return _histories(self.sequences, self.rows[users], self.cut_at)


def _histories(sequences: Sequences, rows: np.ndarray, cut_at: int | None) -> Sequences:
    has_history = rows != _NO_HISTORY
    starts = np.where(has_history, sequences.offsets[rows], 0)
    ends = np.where(has_history, sequences.offsets[rows + 1], 0)
    histories = sequences.cut(rows, starts, ends)
    return histories if cut_at is None else histories.keep(histories.times < cut_at)


class HistoryFinder:
    """It finds the histories of stored users, and reads new ones."""

    def __init__(self, pipeline: Pipeline, items: StoredItems) -> None:
        self._pipeline, self._dataset, self._items = pipeline, pipeline.dataset, items
        self._names = pipeline.dataset.tables.users.to_numpy(object)
        self._index = IdIndex(self._names)
        self._rows = _row_of_each_user(pipeline.dataset)
        self._up_to_now = pipeline.dataset.sequences
        if self._up_to_now.times.max() > pipeline.dataset.last_time:
            self._up_to_now = replace(self._up_to_now, times=self._not_after_now(self._up_to_now.times))

    def stored(self, users: Iterable[object] | None, at: int | None) -> UserHistories:
        """Of these users, or of all. `at` is the moment asked about, and no event from then on counts."""
        if users is None:
            names, user_ids, skipped = self._names, np.arange(1, len(self._names) + 1), {}
        else:
            asked = read_user_list(users, self._index).names
            user_ids = self._index.find(asked) + 1
            names = np.where(user_ids > 0, self._names[user_ids - 1], asked)
            skipped = {"unknown_users": int((user_ids == 0).sum())}
        times = np.full(len(names), self._pipeline.now if at is None else at)
        sequences = self._up_to_now if at is None else self._dataset.sequences
        return UserHistories(names, user_ids, sequences, self._rows[user_ids], times, skipped, at)

    def new(self, log: Log, reading: Mapping[str, Any], at: int | None, append: bool) -> UserHistories:
        """The log's users, in order of first appearance. Their events at the very moment `at` count, as a cart's do."""
        dataset = self._dataset
        read = read_history(
            dataset.tables.manifest,
            dataset.catalogue.domains,
            log,
            reading,
            self._items,
            self._items.find,
            last_time=dataset.last_time,
            append=append,
        )
        names, events, skipped = read.user_ids, read.events, dict(read.skipped)
        user_ids = self._index.find(names) + 1
        if at is not None:
            is_later = events["time"] > at
            skipped["later_events"] = int(is_later.sum())
            events = _taken(events, ~is_later)
        stored = self._stored_events(user_ids, at) if append else None
        if stored:
            events = _taken(events, not_yet_stored(stored, events))
        times = self._moments_after(events, len(names)) if at is None else np.full(len(names), at)
        if stored:
            if at is None:
                stored["time"] = self._not_after_now(stored["time"])
            events = {name: np.concatenate([stored[name], column]) for name, column in events.items()}
        return UserHistories(names, user_ids, self._in_order(events, names), np.arange(len(names)), times, skipped)

    def _not_after_now(self, times: np.ndarray) -> np.ndarray:
        """A stray event has happened, whatever its date. At the default moment it counts as one of the latest."""
        return np.minimum(times, self._dataset.last_time)

    def _stored_events(self, user_ids: np.ndarray, at: int | None) -> Columns:
        histories = _histories(self._dataset.sequences, self._rows[user_ids], at)
        events = {"user": histories.rows, "item": histories.items, "time": histories.times}
        if histories.types is not None:
            events["event"] = self._dataset.type_numbers.argsort()[histories.types]
        return events

    def _moments_after(self, events: Columns, user_count: int) -> np.ndarray:
        """For each user, the first moment at which their new events and all those of the data set count."""
        moments = np.full(user_count, self._pipeline.now)
        np.maximum.at(moments, events["user"], self._pipeline.first_moments_after(events["time"]))
        return moments

    def _in_order(self, events: Columns, names: np.ndarray) -> Sequences:
        """As the data set's own events are ordered, ties included."""
        dataset = self._dataset
        catalogue, manifest = dataset.catalogue, dataset.tables.manifest
        codes, items = pd.factorize(events["item"])
        named_items = ((catalogue.domains[catalogue.item_domains[item]], catalogue.item_ids[item]) for item in items)
        events = _taken(events, event_order(events | {"item": codes}, names, named_items, manifest))
        offsets = offsets_of(np.bincount(events["user"], minlength=len(names)))
        no_stored_users = np.zeros(len(names), np.int64)
        if not dataset.event_types:
            return Sequences(events["item"], events["time"], offsets, no_stored_users)
        types, are_targets = dataset.type_numbers[events["event"]], is_target(events["event"], manifest)
        return Sequences(events["item"], events["time"], offsets, no_stored_users, types, are_targets)


def _row_of_each_user(dataset: CDSRDataset) -> np.ndarray:
    """By user id. Where a user has several overlapping windows, the one that ends last stands for them."""
    sequences = dataset.sequences
    by_end = np.argsort(sequences.times[sequences.offsets[1:] - 1], kind="stable")
    last_rows = pd.Series(by_end).groupby(sequences.users[by_end]).last()
    return last_rows.reindex(range(dataset.user_num), fill_value=_NO_HISTORY).to_numpy()


def _taken(events: Columns, rows: np.ndarray) -> Columns:
    return {name: column[rows] for name, column in events.items()}
