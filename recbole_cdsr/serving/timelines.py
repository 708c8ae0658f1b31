"""Every user's events, in order, as they grow."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.growing import GrowingColumns, Slabs
from recbole_cdsr.data.sequences import Sequences, offsets_of, ranges
from recbole_cdsr.datasets.strays import NO_TIME
from recbole_cdsr.ranking.index import NO_EVENT
from recbole_cdsr.serving.joining import Columns
from recbole_cdsr.serving.names import Names, unused_names

_NO_ROW = -1


@dataclass(frozen=True)
class StoredTimelines:
    """A row is one of the `sequences`, and has the same number in the index."""

    # By user id. The padding id and a forgotten user's have no name that could be asked for.
    names: np.ndarray
    is_user: np.ndarray
    rows: np.ndarray

    sequences: Sequences
    counted: np.ndarray
    """Marks the events that count for other users."""
    passed_in_training: np.ndarray
    """Marks the rows that are outliers throughout."""

    @staticmethod
    def of(dataset: CDSRDataset) -> "StoredTimelines":
        """Where a user has several overlapping windows, the one that ends last stands for them."""
        sequences, outliers = dataset.sequences, dataset.outliers
        rows = np.full(dataset.user_num, _NO_ROW)
        by_end = np.argsort(sequences.times[sequences.offsets[1:] - 1], kind="stable")
        last_rows = pd.Series(by_end).groupby(sequences.users[by_end]).last()
        rows[last_rows.index] = last_rows
        names = np.append(unused_names(np.arange(1)), dataset.tables.users.to_numpy(object))
        is_user = np.arange(len(names)) > 0
        passed_in_training = outliers.by_outlier[sequences.offsets[:-1]]
        return StoredTimelines(names, is_user, rows, sequences, outliers.counted, passed_in_training)


class Timelines:
    """A user id is never given to anyone else. The id 0 stands for an unknown user, who has no events."""

    def __init__(self, stored: StoredTimelines) -> None:
        sequences = stored.sequences
        self.names = Names(stored.names.copy())
        self._users = GrowingColumns(names=stored.names, is_user=stored.is_user, rows=stored.rows)
        self._rows = GrowingColumns(users=sequences.users, passed_in_training=stored.passed_in_training)
        numbers = np.where(stored.counted, stored.counted.cumsum(dtype=np.int32) - 1, NO_EVENT)
        columns = {"item": sequences.items, "time": sequences.times, "number": numbers}
        if sequences.types is not None and sequences.is_target is not None:
            columns |= {"event": sequences.types, "is_target": sequences.is_target}
        self._events = Slabs(sequences.offsets, **columns)

    def stored(self) -> StoredTimelines:
        """A copy."""
        events, users = self._events, self._users
        places = events.places()
        return StoredTimelines(
            users["names"].copy(),
            users["is_user"].copy(),
            users["rows"].copy(),
            self._sequences(places, events.sizes(), self._rows["users"].copy()),
            events.columns["number"][places] != NO_EVENT,
            self._rows["passed_in_training"].copy(),
        )

    def everyone(self) -> np.ndarray:
        return np.flatnonzero(self._users["is_user"])

    def find(self, names: np.ndarray) -> np.ndarray:
        """The user id of each, or 0."""
        user_ids = np.maximum(self.names.find(names), 0)
        return user_ids * self._users["is_user"][user_ids]

    def names_of(self, user_ids: np.ndarray) -> np.ndarray:
        return self._users["names"][user_ids]

    def rows_of(self, user_ids: np.ndarray) -> np.ndarray:
        return self._users["rows"][user_ids]

    def passed_in_training(self, rows: np.ndarray) -> np.ndarray:
        return self._rows["passed_in_training"][rows]

    def histories(self, user_ids: np.ndarray) -> Sequences:
        starts, ends = self._bounds(user_ids)
        return self._sequences(ranges(starts, ends), ends - starts, user_ids)

    def columns(self, user_ids: np.ndarray) -> Columns:
        """The same, as `joining` takes them."""
        starts, ends = self._bounds(user_ids)
        places = ranges(starts, ends)
        columns = {name: column[places] for name, column in self._events.columns.items()}
        return columns | {"user": np.arange(len(user_ids)).repeat(ends - starts)}

    def last_times(self, user_ids: np.ndarray) -> np.ndarray:
        """Of each user's last event, or NO_TIME."""
        starts, ends = self._bounds(user_ids)
        times = np.full(len(user_ids), NO_TIME)
        has_events = ends > starts
        times[has_events] = self._events.columns["time"][ends[has_events] - 1]
        return times

    def admit(self, names: np.ndarray) -> tuple[np.ndarray, int]:
        """The user ids of these distinct names, each with a row, and how many of them are new."""
        user_ids = self.find(names)
        is_new = user_ids == 0
        count = int(is_new.sum())
        if count:
            user_ids[is_new] = np.arange(count) + len(self._users)
            self._users.append(count, names=names[is_new], is_user=True, rows=_NO_ROW)
            self.names.add(names[is_new], user_ids[is_new])
        without_row = user_ids[self.rows_of(user_ids) == _NO_ROW]
        if len(without_row):
            self._users["rows"][without_row] = np.arange(len(without_row)) + len(self._rows)
            self._rows.append(len(without_row), users=without_row)
            self._events.add_groups(len(without_row))
        return user_ids, count

    def make_room(self) -> None:
        nothing = np.empty(0, np.int64)
        self._events.make_room(nothing, nothing)

    def rewrite(self, rows: np.ndarray, sequences: Sequences, numbers: np.ndarray) -> None:
        """These distinct rows now have these events, with these numbers in the index."""
        events, lengths = self._events, sequences.lengths
        events.make_room(rows, lengths)
        events.ends[rows] = events.starts[rows] + lengths
        places = events.places(rows)
        values = {"item": sequences.items, "time": sequences.times, "number": numbers}
        values |= {"event": sequences.types, "is_target": sequences.is_target}  # type: ignore[dict-item]
        for name, column in events.columns.items():
            column[places] = values[name]

    def remove(self, user_ids: np.ndarray) -> tuple[np.ndarray, int]:
        """It returns the rows that they had, and the number of their events."""
        rows = np.flatnonzero(np.isin(self._rows["users"], user_ids))
        sizes = self._events.sizes(rows)
        self._events.make_room(rows, sizes)
        self._events.ends[rows] = self._events.starts[rows]
        self._users["is_user"][user_ids] = False
        self._users["names"][user_ids] = unused_names(user_ids)
        return rows, int(sizes.sum())

    def renumber_items(self, new_ids: np.ndarray) -> None:
        """The item id i becomes `new_ids[i]`."""
        columns = self._events.columns
        columns["item"] = new_ids.take(columns["item"], mode="clip")  # spare room may hold anything

    def _bounds(self, user_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self.rows_of(user_ids)
        has_row = rows != _NO_ROW
        return self._events.starts[rows] * has_row, self._events.ends[rows] * has_row

    def _sequences(self, places: np.ndarray, lengths: np.ndarray, user_ids: np.ndarray) -> Sequences:
        columns = self._events.columns
        typed = [columns[name][places] for name in ("event", "is_target") if name in columns]
        return Sequences(columns["item"][places], columns["time"][places], offsets_of(lengths), user_ids, *typed)
