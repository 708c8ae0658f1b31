"""The histories that recommendations are asked for."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.logs import Log, LogOptions, read_log
from recbole_cdsr.data.ordering import event_order
from recbole_cdsr.data.sequences import Sequences, offsets_of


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
        self.ids, self.sequences = dataset.tables.users, dataset.sequences
        # Where a user has several overlapping windows, the one that ends last stands for them.
        by_end = np.argsort(dataset.tables.events["time"].to_numpy()[self.sequences.offsets[1:] - 1], kind="stable")
        self.rows = pd.Series(by_end).groupby(self.sequences.users[by_end]).last().to_numpy()

    def request(self, users: Iterable[object] | None) -> Request:
        if users is None:
            return Request(self.ids.to_numpy(object), self.sequences, self.rows, {})
        asked = pd.Index([users] if isinstance(users, str | int) else list(users)).astype("str").unique()
        found = self.ids.get_indexer(asked)
        rows = np.where(found >= 0, self.rows[found], -1)
        return Request(asked.to_numpy(object), self.sequences, rows, {"unknown_users": int((found < 0).sum())})


def new_histories(dataset: CDSRDataset, log: Log, options: LogOptions) -> Request:
    """Each user's known events, ordered as the data set's own are. Users stay in order of first appearance."""
    catalogue, rows_skipped = dataset.catalogue, Counter[str]()
    events = read_log(log, options, ["domain"], rows_skipped)
    names, spellings = pd.factorize(events["domain"])
    domains = np.array([catalogue.domain_index(name) for name in spellings], dtype=np.int64)[names]
    users, user_ids = pd.factorize(events["user"])
    items = catalogue.lookup(domains, events["item"])
    known = items > 0
    users, items, times = users[known], items[known], events["time"].to_numpy()[known]
    named = ((catalogue.domains[catalogue.item_domains[item]], catalogue.item_ids[item]) for item in items)
    order = event_order(dataset.tables.manifest["ties"], (users, user_ids), (np.arange(len(items)), named), times)
    offsets = offsets_of(np.bincount(users, minlength=len(user_ids)))
    sequences = Sequences(items[order], offsets, np.zeros(len(user_ids), dtype=np.int64))
    skipped = {"unknown_items": int((~known).sum()), "incomplete_rows": rows_skipped["rows with a missing value"]}
    return Request(user_ids.to_numpy(object), sequences, np.arange(len(user_ids)), skipped)
