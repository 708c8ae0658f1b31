"""The histories that recommendations are asked for."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sequences import Sequences, offsets_of
from recbole_cdsr.datasets.ordering import event_order
from recbole_cdsr.logs.reading import Log, LogOptions, read_log
from recbole_cdsr.logs.times import whole_epoch_times

_ID_COLUMNS = ("user_id", "item_id", "domain")


@dataclass(frozen=True)
class Request:
    """The user `user_ids[i]` has the history `sequences[rows[i]]`, or none where that row is -1."""

    user_ids: np.ndarray
    sequences: Sequences
    rows: np.ndarray
    skipped: dict[str, int]

    def batch(self, part: slice) -> Sequences:
        rows, offsets = self.rows[part], self.sequences.offsets
        return self.sequences.cut(rows, offsets[rows] * (rows >= 0), offsets[rows + 1])


class StoredUsers:
    def __init__(self, dataset: CDSRDataset) -> None:
        self.ids, self.sequences = dataset.tables.users.astype(object), dataset.sequences
        # Where a user has several overlapping windows, the one that ends last stands for them.
        by_end = np.argsort(dataset.tables.events["time"].to_numpy()[self.sequences.offsets[1:] - 1], kind="stable")
        self.rows = pd.Series(by_end).groupby(self.sequences.users[by_end]).last().to_numpy()

    def request(self, users: Iterable[object] | None) -> Request:
        if users is None:
            return Request(self.ids.to_numpy(object), self.sequences, self.rows, {})
        asked = pd.Index(
            list(dict.fromkeys(map(str, [users] if isinstance(users, str | int) else users))), dtype=object
        )
        found = self.ids.get_indexer(asked)
        rows = np.where(found >= 0, self.rows[found], -1)
        return Request(asked.to_numpy(object), self.sequences, rows, {"unknown_users": int((found < 0).sum())})


def _plain_columns(log: Log, options: LogOptions) -> list[np.ndarray] | None:
    """A frame that needs no interpreting skips `read_log`, whose checks cost more than scoring one history."""
    if not isinstance(log, pd.DataFrame) or options.model_fields_set & LogOptions.model_fields.keys():
        return None
    if not log.columns.is_unique or set(log.columns) != {*_ID_COLUMNS, "timestamp"}:
        return None
    ids, times = [log[name].to_numpy(object) for name in _ID_COLUMNS], whole_epoch_times(log["timestamp"].to_numpy())
    if times is None or not all(type(x) is str and x.strip() and x.isprintable() for column in ids for x in column):
        return None
    return [*ids, times]


def new_histories(dataset: CDSRDataset, log: Log, options: LogOptions) -> Request:
    """Each user's known events, ordered as the data set's own are. Users stay in order of first appearance."""
    catalogue, rows_skipped = dataset.catalogue, Counter[str]()
    if (columns := _plain_columns(log, options)) is None:
        events = read_log(log, options, ["domain"], rows_skipped)
        columns = [events[role].to_numpy() for role in ("user", "item", "domain", "time")]
    users, user_ids = pd.factorize(columns[0])
    names, spellings = pd.factorize(columns[2])
    domains = np.array([catalogue.domain_index(name) for name in spellings], dtype=np.int64)[names]
    items = catalogue.lookup(domains, columns[1])
    known = items > 0
    users, items, times = users[known], items[known], columns[3][known]
    codes, distinct = pd.factorize(items)
    named = ((catalogue.domains[catalogue.item_domains[item]], catalogue.item_ids[item]) for item in distinct)
    order = event_order(dataset.tables.manifest["ties"], (users, user_ids), (codes, named), times)
    offsets = offsets_of(np.bincount(users, minlength=len(user_ids)))
    sequences = Sequences(items[order], times[order], offsets, np.zeros(len(user_ids), dtype=np.int64))
    skipped = {"unknown_items": int((~known).sum()), "incomplete_rows": rows_skipped["rows with a missing value"]}
    return Request(user_ids, sequences, np.arange(len(user_ids)), skipped)
