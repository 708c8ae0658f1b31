"""Bringing a data set in memory up to date: new events, new items, and people to forget."""

from collections import Counter
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.datasets import event_types
from recbole_cdsr.datasets.atomic import TRAIN, Tables
from recbole_cdsr.datasets.filters import FilterOptions
from recbole_cdsr.datasets.forgetting import are_forgotten, without_users, without_users_until
from recbole_cdsr.datasets.from_journal import JournalLog, as_listing, journal_among
from recbole_cdsr.datasets.item_changes import count_changed, warn_of_moves_in_logs, with_listing, with_more_vectors
from recbole_cdsr.datasets.logs import Columns, LogReader, kept_rows
from recbole_cdsr.datasets.new_events import with_events
from recbole_cdsr.datasets.plausibility import check_clock
from recbole_cdsr.datasets.reading_rules import (
    item_options,
    precedents_for_update,
    reading_options,
    with_lasting_options,
    with_precedents,
)
from recbole_cdsr.datasets.strays import NO_TIME
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.item_files import ItemOptions, NoItems, read_items, read_vectors
from recbole_cdsr.ingest.item_lists import read_user_list
from recbole_cdsr.ingest.reading import Sources


@dataclass(frozen=True)
class Merged:
    tables: Tables
    origins: np.ndarray
    """For each event, its row among the earlier events, or -1 for a new one."""
    counts: dict[str, int]


def merged(
    tables: Tables,
    logs: Sources | None,
    items: Sources | None,
    vectors: Sources | None,
    given: dict[str, Any],
    forget_users: Any = None,
) -> Merged:
    """The files are read as the data set's were, unless reading options are `given`. No event is held out any more.

    `logs` are as `with_databases` gives them. `forget_users` has ids, or is a Path or a DataFrame with them.
    """
    if "sequence" in tables.events:
        raise CDSRError("This run's data is made of overlapping windows, so new events have no place in it.")
    options = reading_options(tables.manifest, given, ItemOptions)
    for_items = item_options(tables.manifest, given)
    choices = tables.manifest.get("choices", {})
    filters = FilterOptions(min_rating=choices.get("min_rating"), duplicates=choices.get("duplicates", "keep"))
    stored = {*tables.users, *tables.items["item_id"], *tables.domains}

    # The small files come first, so that a fault in one does not wait for a large log.
    listing = None
    if items is not None:
        with suppress(NoItems):
            listing = read_items(items, for_items, stored, skip_empty=True)
    leaving = None if forget_users is None else read_user_list(forget_users, stored, options).names
    journal = journal_among(logs)
    dropped: Counter[str] = Counter()
    new, manifest = _read_new_events(tables, logs, options, filters, stored, dropped)
    if journal:
        manifest = journal.recorded_in(manifest)
    rows_read = len(new.get("time", ())) + dropped.total()

    events = tables.events.drop(columns="split", errors="ignore").assign(origin=np.arange(len(tables.events)))
    grown = replace(tables, events=events, manifest=with_lasting_options(manifest, options) | {"settings": {}})
    of_forgetting: Counter[str] = Counter()
    if journal and journal.forgotten:
        grown, counts = without_users_until(grown, journal.forgotten)
        of_forgetting.update(counts)
    if leaving is not None:
        grown, counts = without_users(grown, leaving, new)
        of_forgetting.update(counts)
    users_before = len(grown.users)
    if new:
        is_barred = are_forgotten(grown.manifest, new["user"], new["time"])
        new = kept_rows(new, ~is_barred, "events of forgotten users", dropped)
        grown = with_events(grown, new, filters, options.insist, dropped)
    if not len(grown.events):
        raise CDSRError("No event would be left once these users are forgotten. Delete the run instead.")
    origins = grown.events["origin"].to_numpy()
    grown = replace(grown, events=grown.events.drop(columns="origin"))

    of_listing: dict[str, int] = {}
    if listing is not None:
        grown = with_listing(grown, listing, for_items)
    if journal:
        grown = with_posted_items(grown, journal, for_items)
    if listing is not None or (journal and journal.items):
        of_listing["changed items"] = count_changed(tables.items, grown.items)
    if new:
        warn_of_moves_in_logs(tables, grown)
    if vectors is not None:
        with suppress(NoItems):
            grown = with_more_vectors(grown, *read_vectors(vectors, for_items, stored, skip_empty=True))
    counts = {
        "rows read": rows_read,
        **{f"left out: {reason}": count for reason, count in (+dropped).items()},
        **_counts_of_new_events(grown.events, origins < 0),
        **event_types.counts_of_new_types(tables.manifest, grown.manifest, grown.events),
        "new users": len(grown.users) - users_before,
        "new items": len(grown.items) - len(tables.items),
        **of_listing,
        **of_forgetting,
    }
    return Merged(grown, origins, counts)


def with_posted_items(tables: Tables, journal: JournalLog, options: ItemOptions) -> Tables:
    """They are laid over any item file, which may have been exported before they were posted."""
    items = journal.within(tables.domains, Counter()).items
    if not items:
        return tables
    return with_listing(tables, as_listing(items), options.model_copy(update={"insist": True}))


def _read_new_events(
    tables: Tables,
    logs: Sources | None,
    options: ItemOptions,
    filters: FilterOptions,
    stored: Container[str],
    dropped: Counter[str],
) -> tuple[Columns, dict[str, Any]]:
    """The logs' columns, and the manifest with what they have shown."""
    roles = []
    if filters.min_rating is not None:
        roles.append("rating")
    if "event" in tables.events:
        roles.append("event")
    precedents = precedents_for_update(tables.manifest)
    known = {
        "user": tables.users,
        "item": pd.Index(tables.items["item_id"]),
        "domain": tables.domains,
        "event": precedents.event_types,
    }
    only_domain = tables.domains[0] if len(tables.domains) == 1 else None
    reader = LogReader(options, roles, only_domain, precedents, known, stored, dropped)
    columns = reader.read({TRAIN: logs})
    if not options.insist:
        event_types.refuse_further_types(reader.unasked_types, precedents.event_types)
        for log in np.unique(columns.get("log", ())):
            check_clock(tables.events["time"].to_numpy(), columns["time"][columns["log"] == log], options)
    precedents.event_types |= reader.unasked_types
    if "rating" in columns:
        is_liked = columns.pop("rating") >= filters.min_rating
        columns = kept_rows(columns, is_liked, f"rating below {filters.min_rating}", dropped)
    return columns, with_precedents(tables.manifest, precedents)


def _counts_of_new_events(events: pd.DataFrame, is_new: np.ndarray) -> dict[str, int]:
    stored_times = events["time"].where(~is_new, NO_TIME)
    is_late = is_new & (events["time"] < stored_times.groupby(events["user"]).transform("max"))
    return {"new events": int(is_new.sum()), "of them late": int(is_late.sum())}
