"""A column of a user's table, which can say where each of its values came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_cdsr.errors import CDSRError

# Text, numbers and times stay in an Arrow array, which has no type hints. Anything else is a NumPy array of objects.
Values: TypeAlias = Any
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?0?\d{1,2})?$"
_HAS_COMMA_OR_GROUPS = r"^[+-]?\d+([,'’\pZ]|\.\d{3}\.)[\d,.'’\pZeE+]+$"
# How exports write that there is no value.
NULLS = frozenset(
    ["", "\\n", "null", "(null)", "none", "nil", "nan", "nat", "na", "n/a", "#n/a", "<na>", "-", "–", "—"]
)
_NULLS = pa.array(sorted(NULLS), pa.large_string())


def objects(values: Any) -> np.ndarray:
    """An array of one dimension, even where the values are lists of one length."""
    if isinstance(values, pa.Array):
        values = values.to_pandas(integer_object_nulls=True)
    return np.fromiter(values, object, len(values))


def values_of(column: Any) -> Values:
    """A pandas or Arrow column, with no value changed."""
    if isinstance(column, pd.Series):
        # Arrow would bring mixed objects to one type, rounding integers and dropping time zones.
        if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
            return column.to_numpy()
        try:
            column = pa.array(column.array)
        except (pa.ArrowException, TypeError, UnicodeError, OverflowError):
            return objects(column)
    if isinstance(column, pa.ChunkedArray):
        if column.type == pa.string():  # one array of which holds only 2 GB
            column = column.cast(pa.large_string())
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        return column.cast(pa.large_string())
    if kind in (pa.float32(), pa.float64()):
        return pc.if_else(pc.is_nan(column), None, column)
    if kind == pa.float16():
        return objects(column.to_numpy(zero_copy_only=False))
    if pa.types.is_integer(kind) or pa.types.is_timestamp(kind):
        return column
    return objects(column)


def joined(parts: Sequence[Values]) -> Values:
    """One after another. The type of an empty part does not count."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, pa.Array) and part.type == parts[0].type for part in parts):
        return pa.concat_arrays(parts)
    return np.concatenate([objects(part) for part in parts])


def mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Cells:
    """`locate` turns a position in `values` into words such as "orders.csv, line 7"."""

    values: Values
    role: str
    locate: Callable[[int], str]

    def keep(self, wanted: np.ndarray) -> "Cells":
        if wanted.all():
            return self
        values = self.values.filter(wanted) if isinstance(self.values, pa.Array) else self.values[wanted]
        return Cells(values, self.role, lambda position: self.locate(np.flatnonzero(wanted)[position]))

    def refuse(self, bad: Any, problem: str) -> None:
        """Stop at the first marked value, if there is one."""
        bad = np.asarray(bad)
        if not bad.any():
            return
        first = int(bad.argmax())
        shown = self._text_at(first)[:80]
        subject = f"{self.role} {shown!r}" if shown else self.role
        raise CDSRError(f"{self.locate(first)}: the {subject} {problem}")

    def _text_at(self, position: int) -> str:
        value = self.values[position]
        if isinstance(self.values, pa.Array):
            value = value.cast(pa.large_string()).as_py()
        return "" if value is None else str(value)

    def distinct(self) -> tuple[np.ndarray, list[Any]]:
        """Each row's index in a list of the values, so that Python need look at a value only once."""
        if isinstance(self.values, np.ndarray):
            return np.arange(len(self.values)), list(self.values)
        coded = self.values.dictionary_encode("encode")
        codes = coded.indices.to_numpy()
        if self.values.type == pa.float32():  # NumPy's floats remember their precision, and Python's do not
            return codes, list(coded.dictionary.to_numpy(zero_copy_only=False))
        return codes, coded.dictionary.to_pylist()

    def scalars(self) -> "Cells":
        """The same cells as Arrow numbers, times or trimmed text, null where they say that there is no value."""
        values = self.values
        if isinstance(values, np.ndarray):
            values = pa.array([str(value).encode(errors="replace") for value in values], pa.large_string())
        if values.type == pa.large_string():
            values = pc.utf8_trim_whitespace(values)
            values = pc.if_else(pc.is_in(pc.ascii_lower(values), _NULLS), None, values)
        return Cells(values, self.role, self.locate)

    def numerals(self) -> pa.Array:
        """The values as text, with digit grouping removed and a point as the decimal mark where that is unambiguous.

        `1.700.000,5` and `1 700 000.5` both become `1700000.5`, and `4,5` becomes `4.5`. `1,234` is refused.
        """
        text = self.values.cast(pa.large_string())
        if not mask(pc.match_substring_regex(text, _HAS_COMMA_OR_GROUPS)).any():
            return text
        for mark in (",", r"\.", r"['’\pZ]"):
            grouped = pc.match_substring_regex(text, rf"^\d{{1,3}}({mark}\d{{3}}){{2,}}([.,]\d+)?$")
            text = pc.if_else(grouped, pc.replace_substring_regex(text, rf"{mark}(\d{{3}})", r"\1"), text)
        self.refuse(
            pc.match_substring_regex(text, r"^[1-9]\d{0,2},\d{3}$"),
            "is ambiguous: its comma may mark thousands or decimals. Save it without digit grouping.",
        )
        return pc.replace_substring_regex(text, r"^([+-]?\d+),(\d+([eE][+-]?\d+)?)$", r"\1.\2")
