"""Merging a later item file, or later vectors, into a data set."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.datasets.item_table import BLANKS, KEY, left_behind, numbered, rows_in, with_items, with_vectors
from recbole_cdsr.datasets.reading_rules import with_choices
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.availability import END, NO_END, read_times
from recbole_cdsr.ingest.cells import NULLS, Cells
from recbole_cdsr.ingest.columns import COLUMN, plain
from recbole_cdsr.ingest.item_files import ItemOptions, joined_text, text_sources

logger = logging.getLogger(__name__)


def with_listing(tables: Tables, listing: pd.DataFrame, options: ItemOptions) -> Tables:
    """The data set with the result of `read_items` laid over its items. Only a filled cell changes anything."""
    earlier = tables.items[tables.items["listed"]] if "listed" in tables.items else tables.items[:0]
    if END in listing:
        earlier = _with_ends_as_times(earlier, options)
    spellings = {name.casefold(): name for name in earlier}
    listing = listing.rename(columns=lambda name: spellings.get(name.casefold(), name))
    listing = numbered(listing, tables.domains, tables.items)
    if not options.insist:
        _refuse_moves(tables, listing)

    chosen_before = tables.manifest.get("choices", {}).get("text_columns")
    text_before = text_sources(earlier, chosen_before, options)
    # The weights rest on the text as it was made, so columns may join it, and none leaves.
    all_columns = pd.DataFrame(columns=earlier.columns.union(listing.columns, sort=False))
    text_columns = list(dict.fromkeys(text_before + text_sources(all_columns, options.text_columns, options)))
    for name in listing.columns.intersection(text_before).drop(KEY, errors="ignore"):
        is_known = np.append(earlier[name] != "", False)[rows_in(earlier, listing)]
        listing[name] = listing[name].mask(is_known & listing[name].str.lower().isin(NULLS), "")

    items = _overlaid(earlier, listing)
    is_changed = (rows_in(listing, items) >= 0) | (text_columns != text_before)
    items["domain"] = pd.array(tables.domains, "str").take(items["domain"].to_numpy())
    manifest = tables.manifest
    if text_columns:
        text = joined_text(items, text_columns)
        items["text"] = text.where(is_changed & (text != ""), items.get("text", ""))
        manifest = with_choices(manifest, {"text_columns": [name.removeprefix(COLUMN) for name in text_columns]})
    if "text" in items and (textless := int((items["text"][len(earlier) :] == "").sum())):
        logger.warning("%s newly listed items have no text. See %s.", f"{textless:,}", option("text_columns"))
    return with_items(replace(tables, manifest=manifest), items)


def _overlaid(earlier: pd.DataFrame, listing: pd.DataFrame) -> pd.DataFrame:
    """The earlier items and then the new ones. Each cell is the listing's, unless that is empty."""
    items = pd.concat([earlier[KEY], listing[KEY][rows_in(earlier, listing) < 0]], ignore_index=True)
    rows = rows_in(items, listing)
    for name in earlier.columns.union(listing.columns, sort=False).drop(KEY):
        blank = BLANKS.get(name, "")
        values = pd.Series(blank, items.index)
        if name in earlier:
            values.iloc[: len(earlier)] = earlier[name].to_numpy()
        if name in listing:
            is_filled = (listing[name] != "" if blank == "" else listing[name].notna()).to_numpy(bool)
            values.iloc[rows[is_filled]] = listing[name][is_filled].to_numpy()
        items[name] = values
    return items


def _with_ends_as_times(items: pd.DataFrame, options: ItemOptions) -> pd.DataFrame:
    """Before release 0.5, available_until was a column of text like any other."""
    for name in items.columns:
        if not name.startswith(COLUMN) or plain(name.removeprefix(COLUMN)) != plain(END):
            continue
        cells = Cells(pa.array(items[name].tolist(), pa.large_string()), END, lambda _: "The stored items")
        try:
            ends = read_times(cells, options).fillna(NO_END).to_numpy(np.int64)
        except CDSRError as problem:
            logger.warning("%s That column is kept as the text %s_note, and ends no item.", problem, END)
            return items.rename(columns={name: f"{COLUMN}{END}_note"})
        return items.drop(columns=name).assign(**{END: ends})
    return items


def _refuse_moves(tables: Tables, listing: pd.DataFrame) -> None:
    """The same id in two domains is two items, so a product that moves would stay in its old domain's lists."""
    items = tables.items
    newcomers = listing[rows_in(items[items["listed"]], listing) < 0] if "listed" in items else listing
    if END in listing:  # a row that ends a stored item is the cure, and no move
        has_end = newcomers[END].fillna(NO_END).to_numpy(np.int64) != NO_END
        newcomers = newcomers[~(has_end & (rows_in(items, newcomers) >= 0))]
    left = left_behind(items, listing)
    left = left[left["item_id"].isin(newcomers["item_id"])]
    if not len(left):
        return
    item, old, new = _first_move(left, newcomers, tables.domains)
    problem = (
        f"The item file lists {item!r} in {new}, and the run has that id in {old} ({len(left):,} such ids in all). "
        f"These are two items, and both would be recommended. If it has moved, add a row for it in {old} with an {END}."
    )
    if _domains_share_ids(items, left):
        logger.warning("%s", problem)
    else:
        raise CDSRError(f"{problem} To keep both, give {option('insist', True)}.")


def _first_move(left: pd.DataFrame, newcomers: pd.DataFrame, domains: list[str]) -> tuple[str, str, str]:
    """An example for a message: the item's id, its old domain and its new one."""
    item = left["item_id"].iat[0]
    new_domain = newcomers["domain"][newcomers["item_id"] == item].iat[0]
    return item, domains[left["domain"].iat[0]], domains[new_domain]


def _domains_share_ids(items: pd.DataFrame, apart_from: pd.DataFrame) -> bool:
    """If so, each domain numbers its own products, and an id in two of them is no sign of a move."""
    is_other = ~items["item_id"].isin(apart_from["item_id"]) & (items.get(END, NO_END) == NO_END)
    return bool(items["item_id"][is_other].duplicated().mean() > 0.01)


def warn_of_moves_in_logs(before: Tables, after: Tables) -> None:
    """For ids that an update's events have in a new domain, and that its item file has not ended in the old one."""
    items = after.items
    has_events = np.bincount(after.events["item"], minlength=len(items)) > 0
    is_stored = rows_in(before.items, items) >= 0
    newcomers = items[has_events & ~is_stored]
    left = left_behind(items[is_stored], newcomers)
    if not len(left) or _domains_share_ids(before.items, left):
        return
    item, old, new = _first_move(left, newcomers, after.domains)
    logger.warning(
        "%s",
        f"The log has {item!r} in {new}, and the run has that id in {old} ({len(left):,} such ids in all). These are "
        f"two items, and both are recommended. If it has moved, give {option('items')} a row for it in {old} with an "
        f"{END}. If the log is wrong, correct it and update the earlier run again.",
    )


def count_changed(before: pd.DataFrame, after: pd.DataFrame) -> int:
    """How many of the items `before` have another value in some column `after`."""
    rows = rows_in(after, before)
    is_changed = np.zeros(len(before), bool)
    for name in after.columns.drop([*KEY, "listed"]):
        earlier = before[name].to_numpy() if name in before else BLANKS.get(name, "")
        is_changed |= after[name].to_numpy()[rows] != earlier
    return int(is_changed.sum())


def with_more_vectors(tables: Tables, keys: pd.DataFrame, vectors: np.ndarray) -> Tables:
    """The data set with the result of `read_vectors`. The other items keep theirs."""
    earlier = tables.vectors
    grown = with_vectors(tables, keys, vectors)
    if earlier is None or grown.vectors is None:
        return grown
    if earlier.shape != grown.vectors.shape:
        raise CDSRError(f"The run's vectors have {earlier.shape[1]} numbers, and the new ones have {vectors.shape[1]}.")
    return replace(grown, vectors=np.where(grown.vectors.any(1, keepdims=True), grown.vectors, earlier))
