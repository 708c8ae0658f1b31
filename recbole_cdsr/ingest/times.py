"""Times as users write them, turned into nanoseconds since 1970 in UTC."""

from decimal import Decimal
from typing import Any, Literal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import PrivateAttr, field_validator

from recbole_cdsr.config.settings import Settings
from recbole_cdsr.errors import option
from recbole_cdsr.ingest.cells import NUMBER, Cells, mask, objects
from recbole_cdsr.ingest.dates import FIRST_YEAR, LAST_YEAR, OUT_OF_RANGE, DayOrder, read_dates

# Seconds since 1970 have been above this since 1973. Smaller numbers are counters, not calendar times.
CALENDAR_FROM_SECONDS = 10**8
_LATEST_SECONDS = 9 * 10**9  # 64 bits of nanoseconds end in 2262
_YEARS_IN_SECONDS = np.array([f"{FIRST_YEAR}", f"{LAST_YEAR + 1}"], "datetime64[s]").view(np.int64)
_NANOSECONDS_IN: dict[Any, int] = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DAY_NUMBERS = (32_000, 55_000)  # 1987 to 2050, counted from 1900
_COMPACT_DATE = r"^(19|20)\d\d(0\d|1[0-2])[0-3]\d(\d{4}|\d{6})?$"


class TimeOptions(Settings):
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    time_format: str | None = None
    timezone: str | None = None
    day_first: bool | None = None
    _day_orders_found: set[bool] = PrivateAttr(default_factory=set)

    @property
    def day_order(self) -> DayOrder:
        return DayOrder(self.day_first, self._day_orders_found)

    def as_used(self) -> dict[str, Any]:
        """The options, with the order of day and month if the files showed one. A night's dates may not tell it."""
        found = self._day_orders_found
        return self.model_dump() | ({"day_first": True in found} if len(found) == 1 else {})

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        try:
            return name and ZoneInfo(name).key
        except (KeyError, OSError):
            raise ValueError("use a name such as UTC or Europe/Paris") from None


def are_calendar_times(times: Any) -> bool:
    """Of nanoseconds. The others are counters."""
    return bool(np.abs(times).max() >= CALENDAR_FROM_SECONDS * 10**9)


def parse_moment(value: Any, options: TimeOptions | None = None, name: str = "The time split") -> int:
    """One time, as text, a number or a datetime. `name` begins a message about it."""
    cells = Cells(objects([value]), "date", lambda _: name).scalars()
    cells.refuse(cells.values.is_null(), "is missing.")
    return int(parse_times(cells, options or TimeOptions())[0])


def parse_times(cells: Cells, options: TimeOptions) -> np.ndarray:
    """From `Cells.scalars` with no value missing."""
    values = cells.values
    if not len(values):
        return np.empty(0, np.int64)
    if pa.types.is_timestamp(values.type):
        counts, step = values.view(pa.int64()).to_numpy(), _NANOSECONDS_IN[values.type.unit]
        cells.refuse(np.searchsorted(_YEARS_IN_SECONDS, counts // (10**9 // step), "right") != 1, OUT_OF_RANGE)
        return _in_utc(cells, counts * step, np.full(len(counts), bool(values.type.tz)), options)
    if values.type == pa.float32():
        cells.refuse(np.abs(values) >= 2**24, "is a 32-bit float, which has rounded it. Export the times with 64 bits.")
    if options.time_format:
        return _from_dates(cells, options, options.time_format)
    if pa.types.is_integer(values.type):
        return _from_numbers(cells, values, options)
    if values.type == pa.large_string():
        if mask(pc.ascii_is_decimal(values)).all():
            return _from_numbers(cells, values, options)
        if mask(pc.match_substring(values, ":")).all():
            return _from_dates(cells, options)
    numerals = cells.numerals()
    numeric = mask(pc.match_substring_regex(numerals, NUMBER))
    times = np.empty(len(values), np.int64)
    if numeric.any():
        numbers, numerals = cells.keep(numeric), numerals.filter(numeric)
        short = mask(pc.match_substring_regex(numerals, r"^\d(\.\d{1,7})?[eE]\+(09|1\d)$"))
        # R writes the odd round number as 1.7e+09, and that one is exact.
        if values.type == pa.large_string() and (
            short.mean() > 0.5 or any(mask(pc.match_substring(numerals, "E")) & short)
        ):
            numbers.refuse(short, "was rounded by a spreadsheet or as a 32-bit float. Export it as a whole number.")
        times[numeric] = _from_numbers(numbers, pc.replace_substring_regex(numerals, r"(\d)\.0*$", r"\1"), options)
    if not numeric.all():
        times[~numeric] = _from_dates(cells.keep(~numeric), options)
        cells.refuse(numeric & (times < CALENDAR_FROM_SECONDS * 10**9), "stands among dates and is not one.")
    return times


def _from_numbers(cells: Cells, numbers: pa.Array, options: TimeOptions) -> np.ndarray:
    """`numbers` are integers, or numerals."""
    size = np.abs(numbers.cast(pa.float64(), safe=False).to_numpy())
    least, most, unit = size.min(), size.max(), options.time_unit
    median = np.partition(size, len(size) // 2)[len(size) // 2]
    if not unit and len(f"{median:.0f}") in (8, 12, 14):
        text = numbers.cast(pa.large_string())
        if mask(pc.match_substring_regex(text, _COMPACT_DATE)).mean() >= 0.5:
            return _from_dates(Cells(text, cells.role, cells.locate), options)
    if not unit and _DAY_NUMBERS[0] < least and most < _DAY_NUMBERS[1]:
        cure = f"Format it as a date, or give {option('time_unit', 's')}."
        cells.refuse(True, f"looks like a spreadsheet's day number. {cure}")
    if not unit:  # the largest that can hold most of the values
        unit = next((name for name, step in _NANOSECONDS_IN.items() if median * step < _LATEST_SECONDS * 1e9), "ns")
    step, cure = _NANOSECONDS_IN[unit], f"Use one unit in a file, or give {option('time_unit')} to name it."
    cells.refuse(size * step >= _LATEST_SECONDS * 1e9, f"is too large for the unit '{unit}'. {cure}")
    if unit != "s" and not options.time_unit:
        cells.refuse(size * step < CALENDAR_FROM_SECONDS * 1e8, f"is too small for the file's unit, '{unit}'. {cure}")
    if pa.types.is_integer(numbers.type) or mask(pc.ascii_is_decimal(numbers)).all():
        return numbers.cast(pa.int64()).to_numpy() * step
    # Through decimals, since a float cannot hold nanoseconds.
    exact = numbers.cast(pa.decimal256(40, 18), safe=False)
    return pc.round(pc.multiply(exact, pa.scalar(Decimal(step)))).cast(pa.int64()).to_numpy()


def _from_dates(cells: Cells, options: TimeOptions, layout: str | None = None) -> np.ndarray:
    text = Cells(cells.values.cast(pa.large_string()), cells.role, cells.locate)
    return _in_utc(cells, *read_dates(text, layout, options.day_order), options)


def _in_utc(cells: Cells, times: np.ndarray, zoned: np.ndarray, options: TimeOptions) -> np.ndarray:
    if zoned.any() and not options.timezone:
        cells.refuse(~zoned, f"has no time zone, and other rows have one. Give {option('timezone')} for it.")
    if zoned.all() or not options.timezone:
        return times
    local = pd.DatetimeIndex(times.view("datetime64[ns]"))
    local = local.tz_localize(options.timezone, ambiguous="NaT", nonexistent="NaT")
    cells.refuse(local.isna() & ~zoned, f"falls in a clock change in {options.timezone}. Write its UTC offset.")
    return np.where(zoned, times, local.asi8)
