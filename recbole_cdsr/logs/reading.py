"""One log, from a file or a DataFrame, as checked events."""

import codecs
from collections import Counter
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from pydantic import field_validator

from recbole_cdsr.datasets.atomic import TEST, TRAIN, VALID
from recbole_cdsr.logs.cells import NUMBER, Cells
from recbole_cdsr.logs.columns import ColumnOptions
from recbole_cdsr.logs.formats import check_event_count, read_file
from recbole_cdsr.logs.times import TimeOptions, parse_times
from recbole_cdsr.storage import PathLike

Log: TypeAlias = PathLike | pd.DataFrame
MAX_ID_LENGTH = 1000
_SPLIT_NAMES = {
    "train": TRAIN,
    "training": TRAIN,
    "valid": VALID,
    "validation": VALID,
    "val": VALID,
    "dev": VALID,
    "test": TEST,
}


class LogOptions(ColumnOptions, TimeOptions):
    encoding: str = "utf-8-sig"
    drop_incomplete: bool = False

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError("use a name such as utf-8, cp1252 or utf-16") from None
        return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def log_name(log: Log) -> str:
    return "the DataFrame" if isinstance(log, pd.DataFrame) else str(log)


def read_log(log: Log, options: LogOptions, extra_roles: list[str], skipped: Counter[str]) -> pd.DataFrame:
    """Columns `user` and `item` (text), `time` (nanoseconds), and any of `domain`, `rating` and `split`."""
    roles = ["user", "item", "time", *extra_roles]
    if isinstance(log, pd.DataFrame):
        check_event_count(len(log), log_name(log))
        positions = options.resolve(roles, list(log.columns), log_name(log))
        table, unit = log.iloc[:, list(positions.values())].set_axis(roles, axis=1).reset_index(drop=True), "position"
    else:
        table, unit = read_file(Path(log), roles, options, options.encoding, skipped)

    def cells(role: str) -> Cells:
        return Cells(table[role], role, lambda row: f"{log_name(log)}, {unit} {row}")

    for role in roles:
        table[role] = _as_text(cells(role))
    missing = pd.DataFrame({role: _is_missing(table[role]) for role in roles})
    if isinstance(log, pd.DataFrame) or unit == "row":  # the text readers know an empty row by all of its cells
        empty = missing.all(axis=1)
        skipped["empty rows"] += int(empty.sum())
        table, missing = table[~empty], missing[~empty]
    if options.drop_incomplete:
        skipped["rows with a missing value"] += int(missing.any(axis=1).sum())
        table = table[~missing.any(axis=1)]
    else:
        for role in roles:
            cells(role).refuse(missing[role], "is missing. Fill it in, or leave such rows out with --drop_incomplete.")

    for role in {"user", "item", "domain"}.intersection(roles):
        cells(role).refuse(
            table[role].str.contains(r"[\t\r\n\x00]"),
            "holds a tab, line break or NUL. Remove it.",
        )
        cells(role).refuse(table[role].str.len() > MAX_ID_LENGTH, f"is longer than {MAX_ID_LENGTH} characters.")
    table["time"] = parse_times(cells("time"), options) if len(table) else np.empty(0, dtype=np.int64)
    if "rating" in roles:
        numerals = cells("rating").numerals()
        cells("rating").refuse(~numerals.str.fullmatch(NUMBER), "is not a number.")
        table["rating"] = numerals.astype(float)
    if "split" in roles:
        splits = table["split"].str.strip().str.lower().map(_SPLIT_NAMES)
        cells("split").refuse(splits.isna(), "is not train, valid or test.")
        table["split"] = splits.astype(np.int8)
    return table.reset_index(drop=True)


def _is_missing(values: pd.Series) -> pd.Series:
    return values.isna() | (values.str.strip() == "") if values.dtype == "str" else values.isna()


def _as_text(cells: Cells) -> pd.Series:
    values = cells.values
    if cells.role == "time" and pd.api.types.is_datetime64_any_dtype(values):
        return values
    if pd.api.types.is_float_dtype(values) and cells.role not in ("time", "rating"):
        # pandas turns a column of whole numbers into floats as soon as one is missing.
        exact_below = 2 ** (np.finfo(getattr(values.dtype, "numpy_dtype", values.dtype)).nmant + 1)
        inexact = (values % 1 != 0) | (values.abs() >= exact_below)
        cells.refuse(values.notna() & inexact, "is a floating-point number, which may be rounded. Store ids as text.")
        values = values.astype("Int64")
    return values.astype("str")
