"""Everything that changes a running recommender. Input is read and checked in full before anything changes."""

import os
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.datasets.item_changes import count_changed, with_listing, with_more_vectors
from recbole_cdsr.datasets.item_table import KEY, check_item_count, numbered
from recbole_cdsr.datasets.plausibility import check_offset, check_precision
from recbole_cdsr.datasets.reading_rules import item_options, reading_options
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.columns import COLUMN
from recbole_cdsr.ingest.ids import folded
from recbole_cdsr.ingest.item_files import ItemOptions, NoItems, read_items, read_vectors
from recbole_cdsr.ingest.item_lists import read_user_list
from recbole_cdsr.ingest.reading import Sources, each_source
from recbole_cdsr.serving.event_reading import EventReader, flattened
from recbole_cdsr.serving.events import CheckedEvents, Events
from recbole_cdsr.serving.joining import are_not_stored
from recbole_cdsr.serving.live import LiveRun
from recbole_cdsr.serving.locks import SharedLock

_FEWEST_INEXACT_COPIES = 3  # fewer are never refused


class Observer:
    """Changes take turns. Requests go on while one is worked out, and wait only while it is made."""

    def __init__(self, live: LiveRun, requests: SharedLock) -> None:
        self._live, self._requests = live, requests
        self._turn = threading.Lock()

    def observe(
        self, logs: Sources | None, items: Sources | None, vectors: Sources | None, given: Mapping[str, Any]
    ) -> dict[str, int]:
        live = self._live
        options = reading_options(live.rules.manifest, given, ItemOptions)
        left_out: Counter[str] = Counter()
        events = self._reader().read(logs, options, self._ids_that_a_file_may_cut(logs), left_out)
        rows_read = len(events) + left_out.total()
        with self._turn:
            events, domains = live.taken_among(events, left_out)
            item_ids = live.items.stored.find(domains, events.items)
            if not options.insist:
                self._refuse_inexact_copies(events, item_ids)
            item_count, relisting, of_listing = len(live.items), None, {}
            if items is not None or vectors is not None:
                unlisted = _first_events(events.take(item_ids == 0), domains[item_ids == 0])
                before = live.items.tables(live.rules.manifest, live.last_time, unlisted)
                after = self._with_files(before, items, vectors, item_options(live.rules.manifest, given))
                relisting = None if after is before else live.items.relisting(before, after)
                of_listing["changed items"] = count_changed(self._tables().items, after.items)
            check_item_count(
                item_count + len(set(zip(domains[item_ids == 0], events.items[item_ids == 0], strict=True)))
            )
            with self._requests.exclusive():
                if relisting:
                    live.relist(relisting)
                counts = live.add_events(events, domains, left_out)
            return _counts(rows_read, left_out, counts | {"new items": len(live.items) - item_count} | of_listing)

    def check_events(self, rows: Sequence[Mapping[str, Any]], default_times: np.ndarray | int) -> CheckedEvents:
        return self._reader().read_rows(rows, default_times)

    def add_events(self, events: Events) -> dict[str, int]:
        left_out: Counter[str] = Counter()
        with self._changing():
            counts = self._live.add_events(*self._live.taken_among(events, left_out), left_out)
        return _counts(len(events), left_out, counts)

    def check_items(self, rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
        live = self._live
        options = item_options(live.rules.manifest, {})
        frame = pd.DataFrame([flattened(row, position) for position, row in enumerate(rows)], dtype=object)
        if not len(frame):
            return pd.DataFrame({"domain": [], "item_id": []}, dtype="str").assign(listed=True)
        listing = read_items(frame, options, live)
        with self._turn:
            tables = self._tables()
        with_listing(tables, listing, options)
        domains = numbered(listing, tables.domains, tables.items)["domain"].to_numpy()
        return listing.assign(domain=pd.array(tables.domains, "str").take(domains))

    def add_items(self, listing: pd.DataFrame) -> dict[str, int]:
        live = self._live
        options = item_options(live.rules.manifest, {"insist": True})
        names = {folded(name): name for name in live.pipeline.catalogue.domains}
        listing = listing.assign(domain=pd.array([names.get(folded(name)) for name in listing["domain"]], "str"))
        unknown = int(listing["domain"].isna().sum())
        with self._turn:
            before = self._tables()
            after, unfit = _with_fitting_rows(before, _one_row_each(listing), options)
            changed, new = count_changed(before.items, after.items), len(after.items) - len(before.items)
            if changed or new:
                relisting = live.items.relisting(before, after)
                with self._requests.exclusive():
                    live.relist(relisting)
        left_out = Counter({"items that do not fit this run": unknown + unfit})
        return _counts(len(listing), left_out, {"new items": new, "changed items": changed})

    def forget(self, users: Any, until: int | None) -> dict[str, int]:
        options = reading_options(self._live.rules.manifest, {}, ItemOptions)
        names = read_user_list(users, self._live.timelines.names, options).names
        with self._changing():
            return self._live.forget(names, until)

    def prepare(self) -> None:
        with self._changing():
            self._live.prepare()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._turn, self._requests.exclusive():
            yield

    def _reader(self) -> EventReader:
        live = self._live
        return EventReader(live.rules.manifest, live.pipeline.catalogue.domains, live, live.last_time)

    def _tables(self) -> Tables:
        return self._live.items.tables(self._live.rules.manifest, self._live.last_time)

    def _ids_that_a_file_may_cut(self, logs: Sources | None) -> dict[str, Collection[str]]:
        """Looking through them takes time, and a frame cannot end inside its last cell."""
        if not any(isinstance(log, str | os.PathLike) for _, log in each_source(logs)):
            return {}
        return {"user": self._live.timelines.names, "item": self._live.pipeline.catalogue.item_ids}

    def _with_files(
        self, tables: Tables, items: Sources | None, vectors: Sources | None, options: ItemOptions
    ) -> Tables:
        if items is not None:
            with suppress(NoItems):
                tables = with_listing(tables, read_items(items, options, self._live, skip_empty=True), options)
        if vectors is not None:
            with suppress(NoItems):
                tables = with_more_vectors(tables, *read_vectors(vectors, options, self._live, skip_empty=True))
        return tables

    def _refuse_inexact_copies(self, events: Events, item_ids: np.ndarray) -> None:
        """Stored events that come again in another time zone, or at another precision."""
        if len(events) < _FEWEST_INEXACT_COPIES:
            return
        live = self._live
        users, names = pd.factorize(events.users)
        stored = live.timelines.columns(live.timelines.find(names))
        size = live.pipeline.catalogue.n_items
        are_twins = np.isin(stored["user"] * size + stored["item"], users * size + item_ids)
        if are_twins.sum() < _FEWEST_INEXACT_COPIES:
            return
        new = {"user": users, "item": item_ids, "time": events.times}
        if events.types is not None:
            new["event"] = pd.Index(live.rules.types).get_indexer(events.types)
        is_new = are_not_stored(stored, new)
        earlier, export = pd.DataFrame({name: stored[name] for name in new}), pd.DataFrame(new)
        check_offset(earlier, export[is_new])
        check_precision(earlier, export, is_new)


def _counts(rows_read: int, left_out: Counter[str], counts: dict[str, int]) -> dict[str, int]:
    reasons = {f"left out: {reason}": count for reason, count in left_out.items() if count}
    return {"rows read": rows_read, **reasons, **counts}


def _first_events(events: Events, domains: np.ndarray) -> pd.DataFrame:
    """The `domain`, `item_id` and `time` of each item's first."""
    frame = pd.DataFrame({"domain": domains, "item_id": pd.array(events.items, "str"), "time": events.times})
    return frame.groupby(KEY, as_index=False, sort=False).min()


def _one_row_each(listing: pd.DataFrame) -> pd.DataFrame:
    """Each item's last filled cells. Rows without a domain are left out."""
    texts = [name for name in listing if name.startswith(COLUMN)]
    spellings: dict[str, str] = {}
    for name in texts:
        column = listing[name].astype("str")
        first = spellings.setdefault(name.casefold(), name)
        column = column.mask(column == "")
        listing = listing.assign(**{first: column if name == first else column.fillna(listing[first])})
    listing = listing.drop(columns=[name for name in texts if name not in spellings.values()]).assign(listed=True)
    return listing.groupby(KEY, as_index=False, sort=False).last().fillna(dict.fromkeys(spellings.values(), ""))


def _with_fitting_rows(tables: Tables, listing: pd.DataFrame, options: ItemOptions) -> tuple[Tables, int]:
    """And the number of the others, such as one that ends an item before a launch that it got meanwhile."""
    if not len(listing):
        return tables, 0
    try:
        return with_listing(tables, listing.reset_index(drop=True), options), 0
    except CDSRError:
        if len(listing) == 1:
            return tables, 1
    half = len(listing) // 2
    tables, unfit_early = _with_fitting_rows(tables, listing[:half], options)
    tables, unfit_late = _with_fitting_rows(tables, listing[half:], options)
    return tables, unfit_early + unfit_late
