"""The histories that recommendations are asked for."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sequences import Sequences, offsets_of
from recbole_cdsr.datasets.event_types import is_target, type_codes
from recbole_cdsr.datasets.new_events import not_yet_stored
from recbole_cdsr.datasets.ordering import event_order
from recbole_cdsr.datasets.plausibility import check_clock
from recbole_cdsr.ingest.ids import IdIndex, domain_numbers
from recbole_cdsr.ingest.item_lists import read_user_list
from recbole_cdsr.ingest.reading import INCOMPLETE, Log, LogOptions, read_log
from recbole_cdsr.serving.item_lists import StoredItems

Columns = dict[str, np.ndarray]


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
    dataset: CDSRDataset, users_stored: StoredUsers, log: Log, options: LogOptions, at: int | None, append: bool = False
) -> Request:
    """Each user's known events, ordered as the data set's own are. Users stay in order of first appearance."""
    catalogue, manifest = dataset.catalogue, dataset.tables.manifest
    user_ids, events, skipped = _known_events(dataset, log, options)
    askers = users_stored.numbers(user_ids)
    if at is not None:
        skipped["later_events"] = int((events["time"] > at).sum())
        events = _taken(events, events["time"] <= at)
    if append:
        if len(events["time"]):
            check_clock(np.array([dataset.last_time]), events["time"], options)
        past = Request(user_ids, dataset.sequences, np.append(-1, users_stored.rows)[askers], {}, askers, at).batch(
            slice(None)
        )
        stored = {"user": past.rows, "item": past.items, "time": past.times}
        if past.types is not None:
            stored["event"] = dataset.type_numbers.argsort()[past.types]
        events = _taken(events, not_yet_stored(stored, events))
        events = {name: np.concatenate([stored[name], events[name]]) for name in events}
    codes, distinct = pd.factorize(events["item"])
    named = ((catalogue.domains[catalogue.item_domains[item]], catalogue.item_ids[item]) for item in distinct)
    events = _taken(events, event_order(events | {"item": codes}, user_ids, named, manifest))
    offsets = offsets_of(np.bincount(events["user"], minlength=len(user_ids)))
    typed = (dataset.type_numbers[events["event"]], is_target(events["event"], manifest)) if dataset.event_types else ()
    sequences = Sequences(events["item"], events["time"], offsets, np.zeros(len(user_ids), np.int64), *typed)
    return Request(user_ids, sequences, np.arange(len(user_ids)), skipped, askers, at)


def _taken(events: Columns, rows: np.ndarray) -> Columns:
    return {name: column[rows] for name, column in events.items()}


def _known_events(dataset: CDSRDataset, log: Log, options: LogOptions) -> tuple[np.ndarray, Columns, dict[str, int]]:
    """The users' ids, the events whose items are in the catalogue, and how many rows were skipped."""
    catalogue, stored, rows_skipped = dataset.catalogue, StoredItems(dataset.catalogue), Counter[str]()
    needed, optional = (["domain"], []) if len(catalogue.domains) > 1 else ([], ["domain"])
    read = read_log(log, options, needed + ["event"] * bool(dataset.event_types), rows_skipped, optional, stored)
    domains = np.zeros(len(read["time"]), dtype=np.int64)
    if "domain" in read:
        domains = domain_numbers(read["domain"].names, catalogue.domains)[read["domain"].codes]
    items = stored.find(domains, read["item"].names[read["item"].codes])
    events = {"user": read["user"].codes, "item": items, "time": read["time"]}
    if dataset.event_types:
        events["event"] = type_codes(read["event"], dataset.tables.manifest)
    skipped = {"unknown_items": int((items == 0).sum()), "incomplete_rows": rows_skipped[INCOMPLETE]}
    return read["user"].names, _taken(events, items > 0), skipped
