"""Joining what a user knows of their items to a data set."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.datasets.strays import last_time_in
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.availability import END, LAUNCH, NO_END
from recbole_cdsr.ingest.columns import MAX_ITEMS
from recbole_cdsr.ingest.ids import domain_numbers
from recbole_cdsr.ingest.item_files import NO_LAUNCH
from recbole_cdsr.ingest.times import CALENDAR_FROM_SECONDS, are_calendar_times

KEY = ["domain", "item_id"]
BLANKS = {"listed": False, LAUNCH: NO_LAUNCH, END: NO_END}
_EARLIEST_END = CALENDAR_FROM_SECONDS * 10**9  # 0 and 1900-01-01 often mean none

logger = logging.getLogger(__name__)


def check_item_count(count: int) -> None:
    if count > MAX_ITEMS:
        raise CDSRError(
            f"There are {count:,} items, and the limit is {MAX_ITEMS:,}. Use {option('min_item_events')} to keep fewer."
        )


def rows_in(items: pd.DataFrame, wanted: pd.DataFrame) -> np.ndarray:
    """The row of each `wanted` item among `items`, or -1."""
    ids, names = pd.factorize(pd.concat([items["item_id"], wanted["item_id"]]))
    keys = np.concatenate([items["domain"], wanted["domain"]]) * len(names) + ids
    return pd.Index(keys[: len(items)]).get_indexer(keys[len(items) :])


def numbered(listing: pd.DataFrame, domains: list[str], known: pd.DataFrame) -> pd.DataFrame:
    """`listing` with each domain's index for its name. A bare id takes that of the `known` item with this id."""
    codes, names = pd.factorize(listing["domain"])
    numbers = np.full(len(names), -1 if len(domains) > 1 else 0)
    numbers[names != ""] = domain_numbers(
        names[names != ""], domains, "domain among the items", "A domain needs events."
    )
    found = numbers[codes]
    if (bare := found < 0).any():
        single = known.drop_duplicates("item_id", keep=False)
        rows = pd.Index(single["item_id"]).get_indexer(listing["item_id"][bare])
        if (rows < 0).any():
            item = listing["item_id"][bare][rows < 0].iat[0]
            raise CDSRError(
                f"The item {item!r} has no domain, and the events do not tell it. "
                "Give the items a domain column, or give each domain a file of its own."
            )
        found[bare] = single["domain"].to_numpy()[rows]
    listing = listing.assign(domain=found)
    if (names == "").any() and (twice := listing.duplicated(KEY)).any():
        item = listing["item_id"][twice].iat[0]
        raise CDSRError(f"The item {item!r} is given both with a domain and without one. Keep one of the rows.")
    return listing


def left_behind(items: pd.DataFrame, listing: pd.DataFrame) -> pd.DataFrame:
    """The items without an end whose id the `numbered` listing has, but only in other domains."""
    is_left = items["item_id"].isin(listing["item_id"]).to_numpy() & (rows_in(listing, items) < 0)
    if END in items:
        is_left &= items[END].to_numpy() == NO_END
    return items[is_left]


def _checked_times(listing: pd.DataFrame, event_times: pd.Series) -> pd.DataFrame:
    """`listing` with its times as plain numbers, once they are seen to fit each other and the events."""
    for name in listing.columns.intersection([LAUNCH, END]):
        listing = listing.assign(**{name: listing[name].fillna(BLANKS[name]).astype(np.int64)})
        times = listing[name][~listing[name].isin([BLANKS[name], 0])]
        if len(times) and are_calendar_times(times) != are_calendar_times(event_times):
            raise CDSRError(
                f"Of {name} and the events' times, one holds calendar times and the other small numbers. "
                "Write both the same way, and a year as 2024-01-01."
            )
    if END in listing and event_times.median() > _EARLIEST_END and (is_early := listing[END] < _EARLIEST_END).any():
        item, end = listing[is_early].iloc[0][["item_id", END]]
        raise CDSRError(
            f"The item {item!r} would end on {pd.Timestamp(end):%Y-%m-%d}. If its {END} stands for no end, leave it "
            "empty or write 9999-12-31. Otherwise write it as a date."
        )
    if LAUNCH in listing and END in listing:
        backwards = listing[(listing[LAUNCH] != NO_LAUNCH) & (listing[END] < listing[LAUNCH])]
        if len(backwards):
            item, launch, end = backwards.iloc[0][["item_id", LAUNCH, END]]
            raise CDSRError(
                f"The item {item!r} would end before its launch: {END} is {pd.Timestamp(end)}, and {LAUNCH} is "
                f"{pd.Timestamp(launch)} UTC. Give it a later {END}, or 9999-12-31 for no end."
            )
    return listing


def _items(count: int, verb_for_one: str, verb: str) -> str:
    return f"1 item {verb_for_one}" if count == 1 else f"{count:,} items {verb}"


def _describe_ends(ends: pd.Series, last_time: int) -> None:
    if ended := int((ends <= last_time).sum()):
        logger.info("%s ended by the time of the last event.", _items(ended, "has", "have"))
    if ending := int(((ends > last_time) & (ends != NO_END)).sum()):
        logger.info(
            "%s still listed, until an %s that is later than the last event. Lists are made for the time of that "
            "event, unless %s gives the present time.",
            _items(ending, "is", "are"),
            END,
            option("at"),
        )


def _describe(listing: pd.DataFrame, tables: Tables) -> None:
    """Tell the user how the listing meets the events."""
    rows = rows_in(tables.items, listing)
    first_events = tables.events.groupby("item")["time"].min().reindex(rows)
    logger.info(
        "%s listed, %s of them without an event.", _items(len(listing), "is", "are"), f"{first_events.isna().sum():,}"
    )
    if LAUNCH in listing:
        launches = listing[LAUNCH].to_numpy()
        if early := int(((first_events.to_numpy(float) < launches.astype(float)) & (launches != NO_LAUNCH)).sum()):
            logger.warning(
                "%s items have events before their %s, and are no candidates until then.", f"{early:,}", LAUNCH
            )
    if END in listing:
        _describe_ends(listing[END], last_time_in(tables))
    if (rows < 0).all():
        logger.warning("No listed item has an event. Are the ids written as in the log?")
    if "text" not in listing:
        logger.info("The items have no column named title, so they have no text. See %s.", option("text_columns"))


def with_items(tables: Tables, listing: pd.DataFrame) -> Tables:
    """The data set with `listing`, from `read_items` and `with_text`, in place of any earlier item file."""
    old, events, removed = tables.items, tables.events, tables.filtered_out
    listing = numbered(listing, tables.domains, pd.concat([old[KEY], removed]))
    listing = _checked_times(listing, events["time"])
    if removed is not None and (gone := rows_in(removed, listing) >= 0).any():
        # As new products they would look fresh, and their events would be lost.
        logger.warning("%s listed items are left out, since the filters removed all their events.", f"{gone.sum():,}")
        listing = listing[~gone]
    new = listing[KEY][rows_in(old, listing) < 0]
    stays = ~old["listed"].to_numpy() if "listed" in old else np.ones(len(old), bool)
    stays |= (np.bincount(events["item"], minlength=len(old)) > 0) | (rows_in(listing, old) >= 0)
    check_item_count(stays.sum() + len(new))
    _describe(listing, tables)

    # Where the order is by id, an item's place does not depend on whether it has events yet.
    by_id = all(ids.is_monotonic_increasing for _, ids in old.groupby("domain")["item_id"])
    items = pd.concat([old[KEY][stays], new.sort_values(KEY)])
    items = items.sort_values(KEY if by_id else "domain", kind="stable", ignore_index=True)
    rows, moved = rows_in(listing, items), rows_in(items, old)
    for name in listing.columns.drop(KEY):
        items[name] = pd.api.extensions.take(
            listing[name].values, rows, allow_fill=True, fill_value=BLANKS.get(name, "")
        )
    vectors = None
    if tables.vectors is not None:
        vectors = np.zeros((len(items), tables.vectors.shape[1]), np.float32)
        vectors[moved[stays]] = tables.vectors[stays]
    return replace(tables, items=items, events=events.assign(item=moved[events["item"]]), vectors=vectors)


def with_vectors(tables: Tables, keys: pd.DataFrame, vectors: np.ndarray) -> Tables:
    """The data set with the result of `read_vectors` in place of any earlier vectors."""
    known = pd.concat([tables.items[KEY], tables.filtered_out])
    rows = rows_in(tables.items, numbered(keys, tables.domains, known))
    if (rows < 0).all():
        raise CDSRError(f"No item of {option('item_vectors')} is in the data set. Write the ids as in the log.")
    if (rows < 0).any():
        logger.warning(
            "%s vectors are left out, since their items have no events and are not in %s.",
            f"{(rows < 0).sum():,}",
            option("items"),
        )
    table = np.zeros((len(tables.items) + 1, vectors.shape[1]), np.float32)
    table[rows] = vectors
    return replace(tables, vectors=table[:-1])
