"""Adding new events and items to a data set in memory."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.config.settings import validated
from recbole_cdsr.datasets import event_types
from recbole_cdsr.datasets.assembly import BuildOptions, read_logs
from recbole_cdsr.datasets.atomic import TRAIN, Tables
from recbole_cdsr.datasets.filters import FilterOptions, apply_filters
from recbole_cdsr.datasets.item_table import BLANKS, KEY, check_item_count, numbered, rows_in, with_items, with_vectors
from recbole_cdsr.datasets.ordering import in_order
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.columns import MAX_EVENTS
from recbole_cdsr.ingest.ids import domain_numbers
from recbole_cdsr.ingest.item_files import ItemOptions, read_items, read_vectors
from recbole_cdsr.ingest.reading import Sources
from recbole_cdsr.ingest.times import TimeOptions, are_calendar_times

_SAME_EVENT = ["user", "item", "time", "event"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Merged:
    tables: Tables
    origins: np.ndarray
    """For each event, its row among the earlier events, or -1 for a new one."""
    counts: dict[str, int]


def not_yet_stored(stored: Any, new: Any) -> np.ndarray:
    """Marks the new events that are left when each stored event has cancelled one equal new one. Both are columns."""
    if not (near := np.isin(stored["time"], new["time"])).any():
        return np.ones(len(new["time"]), dtype=bool)
    both = pd.DataFrame({name: np.append(stored[name][near], new[name]) for name in _SAME_EVENT if name in new})
    held, own = np.split(both.groupby(list(both), sort=False).ngroup().to_numpy(), [near.sum()])
    return pd.Series(own).groupby(own).cumcount().to_numpy() >= np.bincount(held, minlength=len(both))[own]


def merged(
    tables: Tables, logs: Sources | None, items: Sources | None, vectors: Sources | None, given: dict[str, Any]
) -> Merged:
    """The logs are read as the data set's were, unless reading options are `given`. No event is held out any more."""
    if "sequence" in tables.events:
        raise CDSRError("This run's data is made of overlapping windows, so new events have no place in it.")
    reading = validated(ItemOptions, given).model_dump(exclude_unset=True)
    options = validated(BuildOptions, tables.manifest.get("choices", {}) | {"split_column": None} | reading)
    stored = {*tables.users, *tables.items["item_id"], *tables.domains}
    listing = None if items is None else read_items(items, options, stored)
    result = _with_events(tables, logs, options, stored)
    grown = result.tables if listing is None else _with_listing(result.tables, listing)
    if vectors is not None:
        grown = _with_more_vectors(grown, *read_vectors(vectors, options, stored))
    sizes = {"new users": len(grown.users) - len(tables.users), "new items": len(grown.items) - len(tables.items)}
    return Merged(grown, result.origins, result.counts | sizes)


def _with_events(tables: Tables, logs: Sources | None, options: BuildOptions, stored: set[str]) -> Merged:
    old = tables.events.drop(columns="split", errors="ignore").assign(origin=np.arange(len(tables.events)))
    tables, dropped = replace(tables, events=old, manifest=tables.manifest | {"settings": {}}), Counter[str]()
    only_domain = tables.domains[0] if len(tables.domains) == 1 else None
    columns = {} if logs is None else read_logs(only_domain, {TRAIN: logs}, options, dropped, stored)
    counts = {"rows read": len(columns.get("time", ())) + dropped.total()}
    if columns:
        check_clock(old["time"].to_numpy(), columns["time"], options)
        if "rating" in columns:
            wanted = columns.pop("rating") >= options.min_rating
            dropped[f"rating below {options.min_rating}"] = int((~wanted).sum())
            columns = {role: each[wanted] for role, each in columns.items()}
        tables, new = _numbered_events(tables, columns)
        # Exports may overlap each other as they do the stored events.
        occurrences = new.groupby([columns["log"], *new], sort=False).cumcount()
        new = new[first := ~new.assign(occurrence=occurrences).duplicated()]
        dropped["in an earlier file too"] = int((~first).sum())
        if options.duplicates != "keep":  # or a copy would take a stored event's place, and count as new
            dropped["duplicates"], new = int(new.duplicated().sum()), new.drop_duplicates()
        new = new[fresh := not_yet_stored(tables.events, new)]
        dropped["already stored"] = int((~fresh).sum())
        if (count := len(tables.events) + len(new)) > MAX_EVENTS:
            raise CDSRError(f"With the new ones there are {count:,} events, and the limit is {MAX_EVENTS:,}.")
        events = pd.concat([tables.events, new.assign(origin=-1)], ignore_index=True)
        events = in_order(events, tables.users, tables.items, tables.domains, tables.manifest)
        events = apply_filters(events, FilterOptions(duplicates=options.duplicates), 0, dropped)
        tables = replace(tables, events=events.reset_index(drop=True))
    origins = tables.events.pop("origin").to_numpy()
    latest_stored = tables.events["time"].where(origins >= 0, -(2**63)).groupby(tables.events["user"]).transform("max")
    counts |= {f"left out: {reason}": count for reason, count in (+dropped).items()}
    counts |= {"new events": int((origins < 0).sum())}
    counts |= {"of them late": int(((origins < 0) & (tables.events["time"] < latest_stored)).sum())}
    return Merged(tables, origins, counts)


def check_clock(stored: np.ndarray, new: np.ndarray, options: TimeOptions) -> None:
    if are_calendar_times(stored) != are_calendar_times(new) and not options.time_unit:
        raise CDSRError(
            "Of the run's events and the new ones, one holds calendar times and the other small numbers, so they "
            f"cannot be put in one order. Write them alike, or give {option('time_unit')} if both count from 1970."
        )


def _numbered_events(tables: Tables, columns: dict[str, Any]) -> tuple[Tables, pd.DataFrame]:
    """The data set with any new users, items and event types, and the new events in its numbers."""
    advice = "A new domain needs a new build, and training from nothing."
    domains = domain_numbers(columns["domain"].names, tables.domains, advice=advice)[columns["domain"].codes]
    user_ids, item_ids = (
        pd.Index(columns[role].names, dtype="str").take(columns[role].codes) for role in ("user", "item")
    )
    users = tables.users.append(user_ids.unique().difference(tables.users))
    keys = pd.DataFrame({"domain": domains, "item_id": item_ids})
    added = keys[rows_in(tables.items, keys) < 0].drop_duplicates().sort_values(KEY)
    check_item_count(len(tables.items) + len(added))
    added = added.assign(**{name: BLANKS.get(name, "") for name in tables.items.columns.drop(KEY)})
    items = pd.concat([tables.items, added], ignore_index=True).astype(tables.items.dtypes)
    order = items["domain"].to_numpy().argsort(kind="stable")
    items, manifest = items.take(order).reset_index(drop=True), tables.manifest
    vectors = None if tables.vectors is None else np.pad(tables.vectors, ((0, len(added)), (0, 0)))[order]
    old = tables.events.assign(item=order.argsort()[tables.events["item"]])
    new = pd.DataFrame({"user": users.get_indexer(user_ids), "item": rows_in(items, keys), "time": columns["time"]})
    if "event" in old:
        manifest = manifest | event_types.with_more(manifest, columns["event"])
        old["event"] = np.searchsorted(manifest["event_types"], tables.manifest["event_types"]).astype(np.int8)[
            old["event"]
        ]
        new["event"] = event_types.type_codes(columns["event"], manifest)
    return replace(tables, users=users, items=items, events=old, manifest=manifest, vectors=vectors), new


def _with_listing(tables: Tables, listing: pd.DataFrame) -> Tables:
    """A listed item keeps the columns that the new file does not have."""
    listing = numbered(listing, tables.domains, tables.items).set_index(KEY)
    if "text" in tables.items and "text" not in listing:
        logger.warning(
            "The new item file has no column of text, so its new items have none. See %s.", option("text_columns")
        )
    if "listed" in tables.items:
        earlier = tables.items[tables.items["listed"]].set_index(KEY)
        keys, columns = earlier.index.union(listing.index), {}
        for name in earlier.columns.union(listing.columns, sort=False):
            values = pd.concat([each[name] for each in (listing, earlier) if name in each])
            columns[name] = values[~values.index.duplicated()].reindex(keys, fill_value=BLANKS.get(name, ""))
        listing = pd.DataFrame(columns)
    listing = listing.reset_index()
    return with_items(tables, listing.assign(domain=np.array(tables.domains)[listing["domain"]]))


def _with_more_vectors(tables: Tables, keys: pd.DataFrame, vectors: np.ndarray) -> Tables:
    earlier, grown = tables.vectors, with_vectors(tables, keys, vectors)
    if earlier is None or grown.vectors is None:
        return grown
    if earlier.shape != grown.vectors.shape:
        raise CDSRError(f"The run's vectors have {earlier.shape[1]} numbers, and the new ones have {vectors.shape[1]}.")
    return replace(grown, vectors=np.where(grown.vectors.any(1, keepdims=True), grown.vectors, earlier))
