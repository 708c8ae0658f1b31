"""Filters on the columns of the item file. A filter is data: nothing in it is evaluated, or read as a pattern."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.ingest.amounts import is_lone_amount
from recbole_cdsr.ranking.caps import Cap
from recbole_cdsr.ranking.item_columns import numbers_of
from recbole_cdsr.serving.frames import ItemColumns

MAX_CONDITIONS, MAX_VALUES = 32, 10_000
_KEPT_FILTERS = 16
_EXAMPLE = '{"brand": ["Acme", "Zenith"], "price": {"max": 20}}'
_SPELLINGS = {True: ["true", "t", "yes", "y", "1"], False: ["false", "f", "no", "n", "0"]}


class Values(NamedTuple):
    """Any of these. Flags are kept apart, since Python takes True for 1."""

    texts: tuple[str, ...]
    numbers: tuple[float, ...]
    flags: tuple[bool, ...]


@dataclass(frozen=True)
class Condition:
    column: str
    among: Values | None = None
    not_among: Values | None = None
    least: float | None = None
    most: float | None = None


def conditions_of(where: Any) -> tuple[Condition, ...]:
    """From a mapping, or from the JSON of one."""
    if isinstance(where, str):
        where = _parsed(where)
    if not isinstance(where, Mapping):
        raise CDSRError(f"{option('where')} maps columns to values, as in {_EXAMPLE}.")
    if len(where) > MAX_CONDITIONS:
        raise CDSRError(f"{option('where')} names {len(where):,} columns, and the limit is {MAX_CONDITIONS}.")
    return tuple(_condition(str(column), wanted) for column, wanted in where.items())


def _parsed(text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a name occurs twice")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise CDSRError(f"Cannot read {option('where')}: {error}. Write JSON, as in '{_EXAMPLE}'.") from None


def _condition(column: str, wanted: Any) -> Condition:
    if not isinstance(wanted, Mapping):
        return Condition(column, among=_values(column, wanted))
    if not wanted:
        raise CDSRError(f"The condition on {column!r} is empty. Give min, max or not.")
    for key in wanted:
        if key not in ("min", "max", "not"):
            raise unknown("kind of condition", str(key), ["min", "max", "not"], "For equality, give the values alone.")
    least, most = (_number(column, wanted[key]) if key in wanted else None for key in ("min", "max"))
    if least is not None and most is not None and least > most:
        raise CDSRError(f"The condition on {column!r} has a min above its max.")
    return Condition(column, None, _values(column, wanted["not"]) if "not" in wanted else None, least, most)


def _values(column: str, given: Any) -> Values:
    entries = list(given) if pd.api.types.is_list_like(given) else [given]
    if len(entries) > MAX_VALUES or isinstance(given, Mapping):
        raise CDSRError(f"The condition on {column!r} takes a value, or a list of up to {MAX_VALUES:,}.")
    texts, numbers, flags = [], [], []
    for entry in entries:
        if entry is None or isinstance(entry, str):
            texts.append(entry or "")
        elif isinstance(entry, bool | np.bool_):
            flags.append(bool(entry))
        else:
            numbers.append(_number(column, entry, "text or a number"))
    return Values(tuple(texts), tuple(numbers), tuple(flags))


def _number(column: str, value: Any, wanted: str = "a number") -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not abs(value) < 1e300:  # type: ignore[operator]
        raise CDSRError(f"The condition on {column!r} has {str(value)[:80]!r}, where it needs {wanted}.")
    return float(value)


def _folded(values: pd.Series) -> pd.Series:
    """A spreadsheet or pandas may have saved 1 as 1.0."""
    return values.str.strip().str.casefold().str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)


class _Column:
    def __init__(self, tables: Tables, name: str) -> None:
        ((self.name, cells),) = ItemColumns(tables, [name]).columns.items()
        self._tables = tables
        # The padding id is blank and comes first, so that blank is the code 0.
        self.codes, self._values = pd.factorize(_folded(pd.Series(["", *cells], dtype="str").fillna("")))

    def having(self, values: Values) -> tuple[np.ndarray, int]:
        """Marks the item ids with any of these values, and counts the texts that no item has."""
        texts = _folded(pd.Series(values.texts, dtype="str"))
        marks = self._values.isin([*texts, *(text for flag in values.flags for text in _SPELLINGS[flag])])
        if values.numbers:
            marks |= pd.to_numeric(self._values, errors="coerce").isin(values.numbers)
        return marks[self.codes], int((~texts.isin(self._values)).sum())

    @cached_property
    def numbers(self) -> np.ndarray:
        """By item id, with NaN for an item that has none."""
        numbers = numbers_of(self._tables, self.name.casefold())
        is_lone = np.array([is_lone_amount(text) for text in self._values.tolist()])
        is_number = is_lone[self.codes] & ~np.isnan(numbers)
        if 2 * is_number.sum() < np.count_nonzero(self.codes):
            example = self._values[self.codes[(self.codes > 0) & ~is_number][0]]
            raise CDSRError(f"The column {self.name!r} holds no numbers, but {example[:80]!r}. It takes no min or max.")
        return np.where(is_number, numbers, np.nan)


class ItemFilters:
    """Of one state of the catalogue. It keeps what it has worked out, since a server is asked the same again."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self._column = lru_cache(MAX_CONDITIONS)(lambda name: _Column(tables, name))
        self.meeting = lru_cache(_KEPT_FILTERS)(self._meeting)

    def caps(self, max_per: Mapping[str, int]) -> tuple[Cap, ...]:
        return tuple(Cap(self._codes(name), limit) for name, limit in max_per.items())

    def _codes(self, name: str) -> np.ndarray:
        if name.casefold() == "domain":
            return np.append(0, self.tables.items["domain"].to_numpy(np.int64) + 1)
        return self._column(name).codes

    def _meeting(self, conditions: Iterable[Condition]) -> tuple[np.ndarray, int]:
        """Marks the item ids that meet all of these, and counts the texts that no item has."""
        marks, unknown_values = np.ones(len(self.tables.items) + 1, dtype=bool), 0
        for condition in conditions:
            column = self._column(condition.column)
            for values, is_wanted in ((condition.among, True), (condition.not_among, False)):
                if values is not None:
                    has_one, absent = column.having(values)
                    marks &= has_one == is_wanted
                    unknown_values += absent
            if condition.least is not None:
                marks &= column.numbers >= condition.least
            if condition.most is not None:
                marks &= column.numbers <= condition.most
        return marks, unknown_values
