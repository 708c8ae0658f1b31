"""Times as users write them, turned into nanoseconds since 1970 in UTC."""

import warnings
from contextlib import suppress
from decimal import Decimal
from typing import Literal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format
from pydantic import field_validator

from recbole_cdsr.config.settings import Settings
from recbole_cdsr.logs.cells import NUMBER, Cells

# Seconds since 1970 have been above this since 1973. Smaller numbers are counters, not calendar times.
CALENDAR_FROM_SECONDS = 10**8
_LATEST_SECONDS = 9 * 10**9  # 64 bits of nanoseconds end in 2262
_DIGITS = {"s": 9, "ms": 6, "us": 3, "ns": 0}
_DAY_NUMBERS = (32_000, 55_000)  # 1987 to 2050, counted from 1900
_COMPACT_DATES = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEAR_LAST = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4})\b,?"
_WHOLE_DATE = (
    r"(?i)^\d{4}-\d\d?-\d\d?|^\d{8}T|\b\d{4}\b.*[a-z]{3}.*\d|\d.*[a-z]{3}.*\b\d{4}\b|[a-z]{3}\D+\d\d?\D.*\d{4}"
)
_ZONE = r"(?i)(?::|T\d\d)\d\d(?:\.\d+)? ?(?:[ap]m)? ?(?:z\b|utc|gmt|[+-]\d\d)"
_FORMAT_CURE = "Correct it, or give the layout with --time_format, such as '%d/%m/%Y %H:%M'."
_ROWS_PER_CHUNK = 500_000


class TimeOptions(Settings):
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    time_format: str | None = None
    timezone: str | None = None

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        try:
            return name and ZoneInfo(name).key
        except (KeyError, OSError):
            raise ValueError("use a name such as UTC or Europe/Paris") from None


def parse_times(cells: Cells, options: TimeOptions) -> np.ndarray:
    if pd.api.types.is_datetime64_any_dtype(cells.values):
        return _nanoseconds(cells, cells.values, options)
    if options.time_format:
        return _from_dates(cells, cells.values.str.strip(), options, options.time_format)
    text = (
        cells.numerals() if cells.values.head(1000).str.fullmatch(r"[\deE+.,'\s\xa0\x{202f}-]*").any() else cells.values
    )
    numeric = text.str.fullmatch(NUMBER)
    if not numeric.any():
        return _from_dates(cells, _as_iso(cells), options, None)
    times = np.empty(len(text), dtype=np.int64)
    times[numeric] = _from_numbers(cells.with_values(cells.values[numeric]), text[numeric], options)
    if not numeric.all():
        dates = cells.with_values(cells.values[~numeric])
        times[~numeric] = _from_dates(dates, _as_iso(dates), options, None)
        cells.refuse(numeric & (times < CALENDAR_FROM_SECONDS * 10**9), "stands among dates and is not one.")
    return times


def whole_epoch_times(values: np.ndarray) -> np.ndarray | None:
    """A shortcut to `parse_times` for integers that can have only one meaning. None for any others."""
    if values.dtype.kind == "i" and len(values):
        for digits in _DIGITS.values():
            unit = 10 ** (9 - digits)
            # Any lower, and milliseconds could be dates such as 202401311200.
            if CALENDAR_FROM_SECONDS * 3 * unit <= values.min() and values.max() < _LATEST_SECONDS * unit:
                return values.astype(np.int64) * 10**digits
        if 0 <= values.min() <= _DAY_NUMBERS[0] and values.max() < 10**7:
            return values.astype(np.int64) * 10**9
    return None


def parse_moment(text: str) -> int:
    """One date of a time split."""
    return int(parse_times(Cells(pd.Series([text], dtype="str"), "date", lambda _: "The time split"), TimeOptions())[0])


def _from_numbers(cells: Cells, text: pd.Series, options: TimeOptions) -> np.ndarray:
    layout = _COMPACT_DATES.get(len(text.iloc[0]))
    if layout and not options.time_unit and text.str.fullmatch(r"(?:19|20)\d\d[01]\d[0-3]\d(?:\d{4}|\d{6})?").all():
        return _from_dates(cells, text, options, layout)
    cells.refuse(
        text.str.fullmatch(r"\d(?:\.\d{1,5})?E\+(?:09|1\d)"),
        "was rounded by a spreadsheet. Format the column as a whole number and export it again.",
    )
    size = np.abs(text.astype("float64[pyarrow]").to_numpy())
    if not options.time_unit and _DAY_NUMBERS[0] < size.min() and size.max() < _DAY_NUMBERS[1]:
        cells.refuse(size > 0, "looks like a spreadsheet's day number. Format it as a date, or give --time_unit=s.")
    # The largest unit that can hold most of the values.
    median = np.median(size)
    fitting = [unit for unit, digits in _DIGITS.items() if median < _LATEST_SECONDS * 10.0 ** (9 - digits)]
    unit = options.time_unit or (fitting or ["ns"])[0]
    seconds, cure = size / 10.0 ** (9 - _DIGITS[unit]), "Use one unit in a file, or name it with --time_unit."
    cells.refuse(seconds >= _LATEST_SECONDS, f"is too large for the unit '{unit}'. {cure}")
    if unit != "s" and not options.time_unit:
        cells.refuse(seconds < CALENDAR_FROM_SECONDS / 10, f"is too small for the file's unit, '{unit}'. {cure}")
    if text.str.isdigit().all():
        return text.astype("int64[pyarrow]").to_numpy() * 10 ** _DIGITS[unit]
    # Through decimals, since a float cannot hold nanoseconds.
    exact = pc.cast(pa.array(text), options=pc.CastOptions.unsafe(pa.decimal256(40, 18)))
    scaled = pc.round(pc.multiply(exact, pa.scalar(Decimal(10 ** _DIGITS[unit]))))
    return np.asarray(scaled.cast(pa.int64()))


def _as_iso(cells: Cells) -> pd.Series:
    """Put numeric dates in year-month-day order. The file itself must show which of day and month comes first."""
    text = cells.values.str.strip().str.replace(r"[\xa0\x{202f}]", " ", regex=True)
    text = text.str.replace(r"^(\d{4})[./](\d\d?)[./](\d\d?)", r"\1-\2-\3", regex=True)
    # dateutil reads GMT+2 as two hours behind.
    text = text.str.replace(r"(?:GMT|UTC)([+-])(\d)\b", r"\10\2", regex=True).str.replace(
        r"(?:GMT|UTC)([+-])", r"\1", regex=True
    )
    year_last = text.str.contains(_YEAR_LAST.replace("(", "(?:"))
    if year_last.any():
        first, second = (
            text.where(year_last, "1/1/2000")
            .str.replace(f"(?s){_YEAR_LAST}.*", group, regex=True)
            .astype("int64[pyarrow]")
            .to_numpy()
            for group in (r"\1", r"\2")
        )
        if (first > 12).any():
            cells.refuse(second > 12, f"has the month first, and other rows have the day first. {_FORMAT_CURE}")
        elif not (second > 12).any():
            cells.refuse(
                first != second,
                "is ambiguous: the day or the month may come first. "
                "Say which with --time_format, such as '%d/%m/%Y' or '%m/%d/%Y %H:%M'.",
            )
        text = text.str.replace(_YEAR_LAST, r"\3-\2-\1" if (first > 12).any() else r"\3-\1-\2", regex=True)
    # The parser would fill in a missing part from today's date.
    cells.refuse(
        ~text.str.contains(_WHOLE_DATE), f"is neither a number nor a date with a four-digit year. {_FORMAT_CURE}"
    )
    return text


def _from_dates(cells: Cells, text: pd.Series, options: TimeOptions, layout: str | None) -> np.ndarray:
    zoned = np.full(len(text), "%z" in layout.lower()) if layout else text.str.contains(_ZONE).to_numpy()
    if zoned.any() and not options.timezone:
        cells.refuse(~zoned, "has no time zone, and other rows have one. Name its zone with --timezone.")
    times = np.empty(len(text), dtype=np.int64)
    for has_zone in (True, False):
        rows = np.flatnonzero(zoned == has_zone)
        for start in range(0, len(rows), _ROWS_PER_CHUNK):
            chunk = rows[start : start + _ROWS_PER_CHUNK]
            part = cells.with_values(cells.values.iloc[chunk])
            moments = _to_datetime(text.iloc[chunk], layout)
            part.refuse(moments.isna(), f"is not a date that can be read. {_FORMAT_CURE}")
            times[chunk] = _nanoseconds(part, moments if has_zone else moments.dt.tz_localize(None), options)
    return times


def _to_datetime(text: pd.Series, layout: str | None) -> pd.Series:
    """Try the quick layouts first, and the slow general parser on what is left."""
    moments = pd.Series(pd.NaT, text.index, dtype="datetime64[ns, UTC]")
    for attempt in [layout] if layout else ["ISO8601", "guess", "mixed"]:
        left = moments.isna()
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            if left.any() and (form := guess_datetime_format(text[left].iloc[0]) if attempt == "guess" else attempt):
                parsed = pd.to_datetime(text[left], format=form, utc=True, errors="coerce")
                moments[left] = parsed.where(parsed.dt.year.between(1678, 2261)).dt.as_unit("ns")
    return moments


def _nanoseconds(cells: Cells, moments: pd.Series, options: TimeOptions) -> np.ndarray:
    cells.refuse(~moments.dt.year.between(1678, 2261), "is outside the years 1678 to 2261.")
    if moments.dt.tz is None:
        moments = moments.dt.tz_localize(options.timezone or "UTC", ambiguous="NaT", nonexistent="NaT")
        cells.refuse(moments.isna(), f"falls in a clock change in {options.timezone}. Write its UTC offset.")
    return moments.dt.tz_convert(None).to_numpy("datetime64[ns]").view(np.int64)
