"""Adding events to a data set, each one once."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.datasets import event_types
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.datasets.filters import FilterOptions, apply_filters
from recbole_cdsr.datasets.item_table import BLANKS, KEY, check_item_count, rows_in
from recbole_cdsr.datasets.logs import Columns
from recbole_cdsr.datasets.ordering import in_order
from recbole_cdsr.datasets.plausibility import check_offset, check_precision
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.columns import MAX_EVENTS
from recbole_cdsr.ingest.ids import Ids, domain_numbers

_SAME_EVENT = ["user", "item", "time", "event"]


def not_yet_stored(stored: Any, new: Any) -> np.ndarray:
    """Marks the new events that are left when each stored event has cancelled one equal new one. Both are columns."""
    is_near = np.isin(stored["time"], new["time"])
    if not is_near.any():
        return np.ones(len(new["time"]), dtype=bool)
    both = pd.DataFrame({name: np.append(stored[name][is_near], new[name]) for name in _SAME_EVENT if name in new})
    groups = both.groupby(list(both), sort=False).ngroup().to_numpy()
    stored_groups, new_groups = np.split(groups, [is_near.sum()])
    stored_copies = np.bincount(stored_groups, minlength=len(both))[new_groups]
    earlier_new_copies = pd.Series(new_groups).groupby(new_groups).cumcount().to_numpy()
    return earlier_new_copies >= stored_copies


def with_events(
    tables: Tables, columns: Columns, filters: FilterOptions, insist: bool, dropped: Counter[str]
) -> Tables:
    """The data set with the events of `LogReader.read`. Its events have a column `origin`, which is -1 for these."""
    advice = "A new domain needs a new build, and training from nothing."
    domains = domain_numbers(columns["domain"].names, tables.domains, advice=advice)[columns["domain"].codes]
    user_ids = _spelt_out(columns["user"])
    item_keys = pd.DataFrame({"domain": domains, "item_id": _spelt_out(columns["item"])})
    tables = replace(tables, users=tables.users.append(user_ids.unique().difference(tables.users)))
    tables = _with_unlisted_items(tables, item_keys)
    new = pd.DataFrame(
        {"user": tables.users.get_indexer(user_ids), "item": rows_in(tables.items, item_keys), "time": columns["time"]}
    )
    if "event" in tables.events:
        tables = _with_types(tables, columns["event"])
        new["event"] = event_types.type_codes(columns["event"], tables.manifest)

    # Exports may overlap each other as they do the stored events.
    occurrences = new.groupby([columns["log"], *new], sort=False).cumcount()
    new = _without(new, new.assign(occurrence=occurrences).duplicated(), "in an earlier file too", dropped)
    if filters.duplicates != "keep":  # or a copy would take a stored event's place, and count as new
        new = _without(new, new.duplicated(), "duplicates", dropped)
    is_new = not_yet_stored(tables.events, new)
    if not insist:
        _refuse_inexact_copies(tables.events, new, is_new, domains[new.index])
    new = _without(new, ~is_new, "already stored", dropped)
    count = len(tables.events) + len(new)
    if count > MAX_EVENTS:
        raise CDSRError(f"With the new ones there are {count:,} events, and the limit is {MAX_EVENTS:,}.")
    events = pd.concat([tables.events, new.assign(origin=-1)], ignore_index=True)
    events = in_order(events, tables.users, tables.items, tables.domains, tables.manifest)
    events = apply_filters(events, FilterOptions(duplicates=filters.duplicates), 0, dropped)
    return replace(tables, events=events.reset_index(drop=True))


def _refuse_inexact_copies(stored: pd.DataFrame, export: pd.DataFrame, is_new: np.ndarray, domains: np.ndarray) -> None:
    # One domain's export may be written differently alone.
    parts = [domains == domain for domain in np.unique(domains)]
    if len(parts) > 1:
        parts.append(np.ones(len(export), bool))
    for is_in_part in parts:
        check_offset(stored, export[is_in_part & is_new])
        check_precision(stored, export[is_in_part], is_new[is_in_part])


def _spelt_out(ids: Ids) -> pd.Index:
    return pd.Index(ids.names, dtype="str").take(ids.codes)


def _without(events: pd.DataFrame, is_dropped: Any, reason: str, dropped: Counter[str]) -> pd.DataFrame:
    dropped[reason] += int(is_dropped.sum())
    return events[~is_dropped]


def _with_unlisted_items(tables: Tables, keys: pd.DataFrame) -> Tables:
    """Each of the items that is new comes after those of its domain."""
    added = keys[rows_in(tables.items, keys) < 0].drop_duplicates().sort_values(KEY)
    check_item_count(len(tables.items) + len(added))
    added = added.assign(**{name: BLANKS.get(name, "") for name in tables.items.columns.drop(KEY)})
    items = pd.concat([tables.items, added], ignore_index=True).astype(tables.items.dtypes)
    order = items["domain"].to_numpy().argsort(kind="stable")
    new_rows = order.argsort()
    return replace(
        tables,
        items=items.take(order).reset_index(drop=True),
        events=tables.events.assign(item=new_rows[tables.events["item"]]),
        vectors=None if tables.vectors is None else np.pad(tables.vectors, ((0, len(added)), (0, 0)))[order],
    )


def _with_types(tables: Tables, found: Ids) -> Tables:
    manifest = tables.manifest | event_types.with_more(tables.manifest, found)
    new_codes = np.searchsorted(manifest["event_types"], tables.manifest["event_types"]).astype(np.int8)
    return replace(tables, events=tables.events.assign(event=new_codes[tables.events["event"]]), manifest=manifest)
