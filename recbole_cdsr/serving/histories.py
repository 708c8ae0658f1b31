"""The histories that recommendations are asked for."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sequences import Sequences, offsets_of
from recbole_cdsr.datasets.event_types import is_target, type_codes
from recbole_cdsr.datasets.ordering import event_order
from recbole_cdsr.logs.ids import IdIndex
from recbole_cdsr.logs.item_lists import read_user_list
from recbole_cdsr.logs.reading import INCOMPLETE, Log, LogOptions, read_log
from recbole_cdsr.serving.item_lists import StoredItems


@dataclass(frozen=True)
class Request:
    """The user `user_ids[i]` has the history `sequences[rows[i]]`, or none where that row is -1."""

    user_ids: np.ndarray
    sequences: Sequences
    rows: np.ndarray
    skipped: dict[str, int]
    askers: np.ndarray
    """The stored user of each id, or 0."""
    at: int | None
    """The moment that is asked about. A history has no event after it, and a stored one none at it either."""

    def batch(self, part: slice) -> Sequences:
        rows, offsets = self.rows[part], self.sequences.offsets
        histories = self.sequences.cut(rows, offsets[rows] * (rows >= 0), offsets[rows + 1])
        return (
            histories
            if self.at is None
            else histories.keep((histories.times < self.at) | (histories.users == 0)[histories.rows])
        )


class StoredUsers:
    def __init__(self, dataset: CDSRDataset) -> None:
        self.ids, self.sequences = dataset.tables.users.to_numpy(object), dataset.sequences
        self._index = IdIndex(self.ids)
        # Where a user has several overlapping windows, the one that ends last stands for them.
        by_end = np.argsort(dataset.tables.events["time"].to_numpy()[self.sequences.offsets[1:] - 1], kind="stable")
        self.rows = pd.Series(by_end).groupby(self.sequences.users[by_end]).last().to_numpy()

    def numbers(self, names: np.ndarray) -> np.ndarray:
        return self._index.find(names) + 1

    def request(self, users: Iterable[object] | None, at: int | None) -> Request:
        if users is None:
            return Request(self.ids, self.sequences, self.rows, {}, np.arange(1, len(self.ids) + 1), at)
        asked = read_user_list(users, self._index).names
        found = self._index.find(asked)
        names = np.where(found >= 0, self.ids[found], asked)
        rows = np.where(found >= 0, self.rows[found], -1)
        return Request(names, self.sequences, rows, {"unknown_users": int((found < 0).sum())}, found + 1, at)


def new_histories(
    dataset: CDSRDataset, users_stored: StoredUsers, log: Log, options: LogOptions, at: int | None
) -> Request:
    """Each user's known events, ordered as the data set's own are. Users stay in order of first appearance."""
    catalogue, stored, rows_skipped = dataset.catalogue, StoredItems(dataset.catalogue), Counter[str]()
    needed, optional = (["domain"], []) if len(catalogue.domains) > 1 else ([], ["domain"])
    manifest = dataset.tables.manifest
    needed += ["event"] * bool(dataset.event_types)
    events = read_log(log, options, needed, rows_skipped, optional, stored)
    domains = np.zeros(len(events["time"]), dtype=np.int64)
    if "domain" in events:
        domains = np.array(list(map(catalogue.domain_index, events["domain"].names)), np.int64)[events["domain"].codes]
    items = stored.find(domains, events["item"].names[events["item"].codes])
    known, user_ids = items > 0, events["user"].names
    users, items, times = events["user"].codes[known], items[known], events["time"][known]
    codes, distinct = pd.factorize(items)
    named = ((catalogue.domains[catalogue.item_domains[item]], catalogue.item_ids[item]) for item in distinct)
    types = type_codes(events["event"], manifest)[known] if dataset.event_types else None
    order = event_order(
        manifest["ties"], (users, user_ids), (codes, named), times, types=None if types is None else (types, manifest)
    )
    offsets = offsets_of(np.bincount(users, minlength=len(user_ids)))
    typed = () if types is None else (dataset.type_numbers[types[order]], is_target(types[order], manifest))
    sequences = Sequences(items[order], times[order], offsets, np.zeros(len(user_ids), dtype=np.int64), *typed)
    skipped = {"unknown_items": int((~known).sum()), "incomplete_rows": rows_skipped[INCOMPLETE]}
    skipped["later_events"] = 0 if at is None else int((times > at).sum())
    sequences = sequences if at is None else sequences.keep(sequences.times <= at)
    return Request(user_ids, sequences, np.arange(len(user_ids)), skipped, users_stored.numbers(user_ids), at)
