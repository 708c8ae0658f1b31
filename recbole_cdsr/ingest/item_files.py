"""Tables with a row for each item: the user's item files, and their own vectors."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_cdsr.config.settings import MAX_WIDTH, ListOf
from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.ingest.availability import END, LAUNCH, read_times
from recbole_cdsr.ingest.cells import NULLS, NUMBER, Cells, joined
from recbole_cdsr.ingest.columns import COLUMN, Wanted, item_columns, plain
from recbole_cdsr.ingest.ids import folded, read_ids
from recbole_cdsr.ingest.reading import LogOptions, Sources, each_source
from recbole_cdsr.ingest.tables import NoContent, read_table, table_name

NO_LAUNCH = np.iinfo(np.int64).max
_FEW = 7  # so many items may really be called "None"


class NoItems(CDSRError):
    """An item file without rows."""


class ItemOptions(LogOptions):
    text_columns: ListOf[str] | None = None
    item_conflicts: Literal["refuse", "first", "last"] = "refuse"


@dataclass(frozen=True)
class _Rows:
    """`keys` has the `domain` ("" where none is named) and `item_id` of each row. An item may have several rows."""

    keys: pd.DataFrame
    columns: dict[str, Cells]
    locate: Callable[[int], str]

    @cached_property
    def items(self) -> np.ndarray:
        """Each row's item, numbered in order of first appearance."""
        return self.keys.groupby(["domain", "item_id"], sort=False).ngroup().to_numpy()

    @cached_property
    def first_rows(self) -> np.ndarray:
        return np.unique(self.items, return_index=True)[1]

    def distinct_keys(self) -> pd.DataFrame:
        return self.keys.take(self.first_rows).reset_index(drop=True)

    def deciding_rows(self, name: str, values: Any, is_filled: np.ndarray, options: ItemOptions) -> np.ndarray:
        """For each item, the row that gives its value in one column. An empty cell agrees with any other."""
        deciding = self.first_rows.copy()
        if len(deciding) == len(self.keys):
            return deciding
        filled = np.flatnonzero(is_filled)
        if options.item_conflicts == "last":
            filled = filled[::-1]
        items, firsts = np.unique(self.items[filled], return_index=True)
        deciding[items] = filled[firsts]
        if options.item_conflicts != "refuse":
            return deciding
        others = deciding[self.items[filled]]
        conflicts = np.nonzero(np.asarray(values.take(filled, 0)) != np.asarray(values.take(others, 0)))[0]
        if len(conflicts):
            row, other = filled[conflicts[0]], others[conflicts[0]]
            raise CDSRError(
                f"{self.locate(row)}: the item {self.keys['item_id'].iat[row]!r} has another "
                f"{name.removeprefix(COLUMN)} in {self.locate(other)}. Keep one of the rows, or take each item's "
                f"first value with {option('item_conflicts', 'first')}."
            )
        return deciding


def _identified(
    table: dict[str, Cells], domain: str | None, options: LogOptions, stored: Container[str]
) -> tuple[pd.DataFrame, np.ndarray]:
    """The keys of one file's rows, and which rows have them. `domain` is the one that the file was given for."""
    keys = pd.DataFrame(index=range(len(table["item"].values)))
    for role in ("item", "domain"):
        if role in table:
            ids = read_ids(table[role], stored)
            keys[role] = pd.array(ids.names, "str").take(ids.codes, allow_fill=True)
    if "domain" in keys and keys["domain"].hasnans:  # an item's further rows may leave its domain out
        domains = keys.groupby("item")["domain"]
        keys["domain"] = keys["domain"].fillna(domains.transform("first").where(domains.transform("nunique") == 1))
    is_whole = keys.notna().all(axis=1).to_numpy()
    if not is_whole.all() and not options.drop_incomplete:
        is_filled = np.any([_text(cells).to_numpy() != "" for cells in table.values()], axis=0)
        cure = f"Fill it in, or leave such rows out with {option('drop_incomplete', True)}."
        for role in keys:
            table[role].refuse(keys[role].isna() & is_filled, f"is missing. {cure}")
    if "domain" not in keys:
        keys["domain"] = domain or ""
    elif domain:
        others = [name for name in keys["domain"].dropna().unique() if folded(name) != folded(domain)]
        table["domain"].refuse(
            keys["domain"].isin(others) & is_whole, f"is not '{domain}'. Give this file without a domain's name."
        )
    return keys.rename(columns={"item": "item_id"})[["domain", "item_id"]][is_whole], is_whole


def _read_rows(
    sources: Sources, options: LogOptions, optional: list[str], stored: Container[str], skip_empty: bool
) -> _Rows:
    wanted = Wanted(["item"], ["domain", *optional], options, of_items=True, further=True)
    keys, tables = [], []
    for domain, source in each_source(sources):
        try:
            table = read_table(source, wanted, options, Counter())
        except NoContent:
            if skip_empty:
                continue
            raise
        own_keys, is_whole = _identified(table, domain, options, stored)
        if is_whole.any():
            keys.append(own_keys)
            tables.append({role: cells.keep(is_whole) for role, cells in table.items()})
        elif not skip_empty:
            raise NoItems(f"{table_name(source)} holds no items.")
    if not tables:
        raise NoItems("No item file was given.")
    starts = np.cumsum([0, *map(len, keys)])

    def locate(row: int) -> str:
        index = np.searchsorted(starts, row, "right") - 1
        return tables[index]["item"].locate(row - starts[index])

    spellings: dict[str, str] = {}
    respelt = [{spellings.setdefault(name.casefold(), name): cells for name, cells in each.items()} for each in tables]
    columns = {}
    for name in (name for name in spellings.values() if name not in ("item", "domain")):
        blanks = (pa.nulls(len(part), pa.large_string()) for part in keys)
        parts = [table[name].values if name in table else blank for table, blank in zip(respelt, blanks, strict=True)]
        columns[name] = Cells(joined(parts), name.removeprefix(COLUMN), locate)
    together = pd.concat(keys, ignore_index=True)
    codes, domains = pd.factorize(together["domain"])
    first = {folded(name): name for name in reversed(domains)}
    together["domain"] = pd.array([first[folded(name)] for name in domains], "str")[codes]
    return _Rows(together, columns, locate)


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, Mapping):
        value = [f"{key}: {text}" for key, each in value.items() if (text := _as_text(each))]
    if pd.api.types.is_list_like(value):
        return ", ".join(filter(None, map(_as_text, value)))
    return "" if pd.isna(value) else str(value).removesuffix(".0")


def _text(cells: Cells) -> pd.Series:
    values = cells.values
    if isinstance(values, np.ndarray):
        values = pa.array([_as_text(value).encode(errors="replace") for value in values], pa.large_string())
    text = pd.Series(values.cast(pa.large_string()).fill_null(""), dtype="str")
    text = text.str.replace("\0", "").str.replace("\r\n", "\n").str.replace("\r", "\n").str.strip()
    accented = ~text.str.isascii()
    text[accented] = text[accented].map(partial(unicodedata.normalize, "NFC"))
    return text.mask(text == "\\N", "")


def text_sources(items: pd.DataFrame, names: Sequence[str] | None, options: ItemOptions) -> list[str]:
    """The columns of `items` that a user calls `names`. Without names, that is the title if there is one."""
    found = item_columns(items)
    loosely = {plain(name): "domain" for name in ["domain", *(options.domain_column or ())]}
    loosely |= {
        plain(name): "item_id" for name in ["item_id", *(options.item_column or ()), *(options.item_file_id or ())]
    }
    loosely |= {plain(name): found[name] for name in reversed(found)}
    if not names:
        return [loosely["title"]] if "title" in loosely else []
    columns = []
    for name in names:
        column = found.get(name) or loosely.get(plain(name))
        if column is None:
            raise unknown("text column", name, found)
        columns.append(column)
    return columns


def joined_text(items: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    """The columns, one on a line, without a word such as NULL that fills many cells."""
    text = pd.Series("", items.index, dtype="str")
    for name in columns:
        part = items[name]
        counts = part[part.str.len() < 10].value_counts()
        nulls = [word for word in counts.index[counts > _FEW] if word.lower() in NULLS]
        text = (text + "\n" + part.mask(part.isin(nulls), "")).str.strip("\n")
    return text


def with_text(listing: pd.DataFrame, options: ItemOptions) -> pd.DataFrame:
    """The result of `read_items` with a column `text`, where it has columns of text."""
    columns = text_sources(listing, options.text_columns, options)
    if columns:
        listing = listing.copy(deep=False)
        listing.insert(2, "text", joined_text(listing, columns))
    return listing


def read_items(
    sources: Sources, options: ItemOptions, stored: Container[str] = (), skip_empty: bool = False
) -> pd.DataFrame:
    """One row for each item: `domain` (its name, or "" where none is given), `item_id`, `listed`, `column:NAME` for
    each further column, and where the files have them `available_from` and `available_until`, as `read_times` gives.

    `stored` is as in `as_id`. A file without rows raises NoItems; with `skip_empty`, only if all files are such.
    """
    rows = _read_rows(sources, options, [LAUNCH, END], stored, skip_empty)
    values = {name: _text(cells) for name, cells in rows.columns.items() if name.startswith(COLUMN)}
    values |= {name: read_times(rows.columns[name], options) for name in (LAUNCH, END) if name in rows.columns}
    settled = {}
    for name, column in values.items():
        is_filled = column != "" if name.startswith(COLUMN) else column.notna()
        settled[name] = column.array.take(rows.deciding_rows(name, column, is_filled.to_numpy(), options))
    return pd.concat([rows.distinct_keys().assign(listed=True), pd.DataFrame(settled)], axis=1)


def _floats(values: Any) -> np.ndarray:
    """NaN unless they are all numbers."""
    try:
        return np.asarray(values, np.float32).ravel()
    except (ValueError, TypeError, OverflowError):
        return np.full(len(values) if isinstance(values, list) else 1, np.nan, np.float32)


def _vector_column(cells: Cells, alone: bool) -> np.ndarray:
    """[rows, width] from a column of numbers. One that is `alone` may hold lists, also written as text."""
    values, lengths = cells.values, np.ones(len(cells.values), int)
    if isinstance(values, np.ndarray):
        rows = [_floats(value) for value in values]
        numbers, lengths = np.concatenate(rows), np.array([len(row) for row in rows])
    elif pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        numbers = _floats(values.to_numpy(zero_copy_only=False))
    else:
        text = pc.utf8_trim(values.cast(pa.large_string()).fill_null(""), "[]{} \r\n")
        if alone:
            lists = pc.split_pattern_regex(text, r"[,\s]+")
            text, lengths = lists.flatten(), pc.list_value_length(lists).to_numpy()
        text = pc.replace_substring(text, ",", ".")  # what is left is a decimal comma
        numbers = _floats(pc.if_else(pc.match_substring_regex(text, NUMBER), text, None).cast(pa.float32()))
    usual = np.bincount(lengths).argmax()
    cells.refuse(lengths != usual, f"has not as many numbers as other rows, {usual}.")
    vectors = numbers.reshape(len(lengths), usual)
    cells.refuse(~np.isfinite(vectors).all(1), "is not made of finite numbers.")
    return vectors


def read_vectors(
    sources: Sources, options: ItemOptions, stored: Container[str] = (), skip_empty: bool = False
) -> tuple[pd.DataFrame, np.ndarray]:
    """The `domain` and `item_id` of each item, as in `read_items`, and its vector."""
    rows = _read_rows(sources, options, [], stored, skip_empty)
    names = list(rows.columns)
    stems = pd.Series([re.sub(r"\d+$", "#", name) for name in names], names, dtype=object)
    if stems.nunique() == 1:  # v0, v1, v10, v2
        names.sort(key=lambda name: (len(name), name))
    elif stems.duplicated().any() and len(odd := stems.drop_duplicates(keep=False)):
        name = odd.index[0].removeprefix(COLUMN)
        raise CDSRError(f"{option('item_vectors')} has the column '{name}' beside its numbered ones. Leave it out.")
    with np.errstate(over="ignore"):
        columns = [_vector_column(rows.columns[name], len(names) == 1) for name in names]
    width = sum(column.shape[1] for column in columns)
    if not 0 < width <= MAX_WIDTH or 1 < len(columns) != width:
        raise CDSRError(
            f"{option('item_vectors')} needs item_id, domain, and either columns of numbers or one column of lists, "
            f"for up to {MAX_WIDTH:,} numbers in all."
        )
    vectors = np.hstack(columns) if len(columns) > 1 else columns[0]
    deciding = rows.deciding_rows("vector", vectors, np.ones(len(vectors), bool), options)
    return rows.distinct_keys(), vectors if len(deciding) == len(vectors) else vectors[deciding]
