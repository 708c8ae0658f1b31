"""Tables with a row for each item: the user's item files, and their own vectors."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_cdsr.config.settings import MAX_WIDTH, ListOf
from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.ingest.cells import NULLS, NUMBER, Cells, joined, mask
from recbole_cdsr.ingest.columns import COLUMN, Wanted, plain
from recbole_cdsr.ingest.ids import folded, read_ids
from recbole_cdsr.ingest.reading import LogOptions, Sources, each_source
from recbole_cdsr.ingest.tables import read_table, table_name
from recbole_cdsr.ingest.times import parse_times

NO_LAUNCH = np.iinfo(np.int64).max
_FEW = 7  # so many items may really be called "None"


class ItemOptions(LogOptions):
    text_columns: ListOf[str] | None = None


@dataclass(frozen=True)
class _Rows:
    """`keys` has the `domain` ("" where none is named) and `item_id` of each row."""

    keys: pd.DataFrame
    columns: dict[str, Cells]
    locate: Callable[[int], str]

    def distinct(self, values: Mapping[str, np.ndarray | pd.Series]) -> np.ndarray:
        """Whether each row is its item's first. The item's other rows must have the same `values`."""
        codes = self.keys.groupby(["domain", "item_id"], sort=False).ngroup().to_numpy()
        firsts = np.unique(codes, return_index=True)[1][codes]
        later = np.flatnonzero(firsts != np.arange(len(codes)))
        for name, column in values.items():
            for index in np.nonzero(np.asarray(column.take(later, 0)) != np.asarray(column.take(firsts[later], 0)))[0]:
                raise CDSRError(
                    f"{self.locate(later[index])}: the item {self.keys['item_id'].iat[later[index]]!r} has another "
                    f"{name.removeprefix(COLUMN)} in {self.locate(firsts[later[index]])}. Keep one of the rows."
                )
        return firsts == np.arange(len(codes))


def _read_rows(sources: Sources, options: LogOptions, optional: list[str], stored: Container[str]) -> _Rows:
    named = list(each_source(sources))
    wanted = Wanted(["item"], ["domain", *optional], options, of_items=True, further=True)
    keys, tables = [], []
    for domain, source in named:
        table = read_table(source, wanted, options, Counter())
        ids = {role: read_ids(table[role], stored) for role in ("item", "domain") if role in table}
        whole = np.all([each.codes >= 0 for each in ids.values()], axis=0)
        if not whole.all() and not options.drop_incomplete:
            filled = np.any([_text(cells).to_numpy() != "" for cells in table.values()], axis=0)
            for role, each in ids.items():
                table[role].refuse(
                    (each.codes < 0) & filled,
                    f"is missing. Fill it in, or leave such rows out with {option('drop_incomplete', True)}.",
                )
        if not whole.any():
            raise CDSRError(f"{table_name(source)} holds no items.")
        table = {role: cells.keep(whole) for role, cells in table.items()}
        names = {role: pd.array(each.names, "str").take(each.codes[whole]) for role, each in ids.items()}
        if domain and "domain" in names:
            other = np.array([folded(name) != folded(domain) for name in ids["domain"].names])[
                ids["domain"].codes[whole]
            ]
            table["domain"].refuse(other, f"is not '{domain}'. Give this file without a domain's name.")
        keys.append(pd.DataFrame({"domain": names.get("domain", domain or ""), "item_id": names["item"]}))
        tables.append(table)
    if not tables:
        raise CDSRError("No item file was given.")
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


def _joined_text(items: pd.DataFrame, options: ItemOptions) -> pd.Series | None:
    found = {name.removeprefix(COLUMN): name for name in items if name.startswith(COLUMN)}
    loosely = {plain(name): "domain" for name in ["domain", *(options.domain_column or ())]}
    loosely |= {plain(name): "item_id" for name in ["item_id", *(options.item_column or ())]}
    loosely |= {plain(name): found[name] for name in reversed(found)}
    if not options.text_columns and "title" not in loosely:
        return None
    parts = []
    for name in options.text_columns or ["title"]:
        if not (column := found.get(name) or loosely.get(plain(name))):
            raise unknown("text column", name, found)
        text = items[column]
        nulls = text[text.str.len() < 10].value_counts().loc[lambda counts: counts > _FEW].index
        parts.append(text.mask(text.isin([word for word in nulls if word.lower() in NULLS]), ""))
    text, *others = parts
    for other in others:
        text = (text + "\n" + other).str.strip("\n")
    return text


def read_items(sources: Sources, options: ItemOptions, stored: Container[str] = ()) -> pd.DataFrame:
    """One row for each item: `domain` (its name, or "" where none is given), `item_id`, `listed`, `column:NAME` for
    each further column, and where the files have them `text` and `available_from`. `stored` is as in `as_id`.
    """
    rows = _read_rows(sources, options, ["available_from"], stored)
    values: dict[str, Any] = {name: _text(cells) for name, cells in rows.columns.items() if name != "available_from"}
    if "available_from" in rows.columns:
        launches = rows.columns["available_from"].scalars()
        given = mask(launches.values.is_valid())
        values["available_from"] = np.full(len(given), NO_LAUNCH)
        values["available_from"][given] = parse_times(launches.keep(given), options)
    items = rows.keys.assign(listed=True, **values)
    if not (first := rows.distinct(values)).all():
        items = items[first].reset_index(drop=True)
    if (text := _joined_text(items, options)) is not None:
        items.insert(2, "text", text)
    return items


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


def read_vectors(sources: Sources, options: LogOptions, stored: Container[str] = ()) -> tuple[pd.DataFrame, np.ndarray]:
    """The `domain` and `item_id` of each item, as in `read_items`, and its vector."""
    rows = _read_rows(sources, options, [], stored)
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
    first = rows.distinct({"vector": vectors})
    return rows.keys[first].reset_index(drop=True), vectors if first.all() else vectors[first]
