"""Times as users write them, turned into nanoseconds since 1970 in UTC."""

from decimal import Decimal
from typing import Any, Literal, TypeAlias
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

Unit: TypeAlias = Literal["s", "ms", "us", "ns"]
# Seconds since 1970 have been above this since 1973. Smaller numbers are counters, not calendar times.
CALENDAR_FROM_SECONDS = 10**8
_LATEST = 9e18  # 64 bits of nanoseconds end in 2262
_YEARS_IN_SECONDS = np.array([f"{FIRST_YEAR}", f"{LAST_YEAR + 1}"], "datetime64[s]").view(np.int64)
_NANOSECONDS_IN: dict[Any, int] = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DAY_NUMBERS = (32_000, 55_000)  # 1987 to 2050, counted from 1900

# Dates without separators, which could pass for numbers.
_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_HOUR, _SIXTY = r"([01]\d|2[0-3])", r"[0-5]\d"
_YEAR_FIRST = rf"^{_YEAR}{_MONTH}{_DAY}({_HOUR}({_SIXTY}({_SIXTY}(\.\d+|\d{{3}}|\d{{6}})?)?)?)?$"
_YEAR_FIRST_DIGITS = (8, 10, 12, 14, 17, 20)
# By their digits, those whose order or century would be a guess. As a number, a date loses its leading zero.
_YEAR_LAST = rf"[0-3]?\d[0-3]\d{_YEAR}"
_UNCLEAR_DATES = {
    8: {"%d%m%Y": _YEAR_LAST},
    10: {
        "%y%m%d%H%M": rf"[23]\d{_MONTH}{_DAY}{_HOUR}{_SIXTY}"
    },  # with an earlier year, it is a likely count of seconds
    12: {"%y%m%d%H%M%S": rf"\d\d{_MONTH}{_DAY}{_HOUR}{_SIXTY}{_SIXTY}", "%d%m%Y%H%M": _YEAR_LAST + _HOUR + _SIXTY},
    14: {"%d%m%Y%H%M%S": _YEAR_LAST + _HOUR + _SIXTY + _SIXTY},
}


class TimeOptions(Settings):
    time_unit: Unit | None = None
    time_format: str | None = None
    timezone: str | None = None
    day_first: bool | None = None
    found_time_unit: Unit | None = None
    """What earlier logs had. It changes nothing in reading, since each file's unit is told by its own size."""
    _day_orders_found: set[bool] = PrivateAttr(default_factory=set)
    _units_found: set[str] = PrivateAttr(default_factory=set)

    @property
    def day_order(self) -> DayOrder:
        return DayOrder(self.day_first, self._day_orders_found)

    def note_unit(self, unit: str) -> None:
        self._units_found.add(unit)

    def as_used(self) -> dict[str, Any]:
        """The options, with what all the files agreed on: the order of day and month, and the unit of numeric times.

        A night's file may be too small to tell them.
        """
        used = self.model_dump()
        if len(self._day_orders_found) == 1:
            [used["day_first"]] = self._day_orders_found
        units = {*self._units_found, self.found_time_unit} - {None}
        used["found_time_unit"] = units.pop() if len(units) == 1 else None
        return used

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
        return _from_timestamps(cells, options)
    if values.type == pa.float32():
        cells.refuse(np.abs(values) >= 2**24, "is a 32-bit float, which has rounded it. Export the times with 64 bits.")
    if options.time_format:
        return _from_dates(cells, options, options.time_format)
    if pa.types.is_integer(values.type):
        return _from_numbers(cells, values, options)
    # Two quick ways for the usual columns.
    if values.type == pa.large_string() and mask(pc.ascii_is_decimal(values)).all():
        return _from_numbers(cells, values, options)
    if values.type == pa.large_string() and mask(pc.match_substring(values, ":")).all():
        return _from_dates(cells, options)
    return _from_numbers_and_dates(cells, options)


def _fitting(text: pa.Array, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(text, pattern))


def _from_timestamps(cells: Cells, options: TimeOptions) -> np.ndarray:
    kind = cells.values.type
    counts = cells.values.view(pa.int64()).to_numpy()
    step = _NANOSECONDS_IN[kind.unit]
    seconds = counts // (10**9 // step)
    cells.refuse((seconds < _YEARS_IN_SECONDS[0]) | (seconds >= _YEARS_IN_SECONDS[1]), OUT_OF_RANGE)
    return _in_utc(cells, counts * step, np.full(len(counts), bool(kind.tz)), options)


def _from_numbers_and_dates(cells: Cells, options: TimeOptions) -> np.ndarray:
    numerals = cells.numerals()
    is_number = _fitting(numerals, NUMBER)
    times = np.empty(len(numerals), np.int64)
    if is_number.any():
        numbers, numerals = cells.keep(is_number), numerals.filter(is_number)
        if cells.values.type == pa.large_string():
            _refuse_rounded(numbers, numerals)
        without_zero_fraction = pc.replace_substring_regex(numerals, r"(\d)\.0*$", r"\1")
        times[is_number] = _from_numbers(numbers, without_zero_fraction, options)
    if not is_number.all():
        times[~is_number] = _from_dates(cells.keep(~is_number), options)
        cells.refuse(is_number & (times < CALENDAR_FROM_SECONDS * 10**9), "stands among dates and is not one.")
    return times


def _refuse_rounded(cells: Cells, numerals: pa.Array) -> None:
    """A spreadsheet writes 1.37E+12. R writes the odd round number as 1.7e+09, and that one is exact."""
    is_short = _fitting(numerals, r"^\d(\.\d{1,7})?[eE]\+(09|1\d)$")
    if is_short.mean() > 0.5 or (is_short & _fitting(numerals, "E")).any():
        cells.refuse(is_short, "was rounded by a spreadsheet or as a 32-bit float. Export it as a whole number.")


def _from_numbers(cells: Cells, numbers: pa.Array, options: TimeOptions) -> np.ndarray:
    """`numbers` are integers, or numerals."""
    sizes = np.abs(numbers.cast(pa.float64(), safe=False).to_numpy())
    unit = options.time_unit
    if unit is None:
        median = np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]
        if (dates := _as_compact_dates(numbers, median)) is not None:
            return _from_dates(Cells(dates, cells.role, cells.locate), options)
        _refuse_disguised_dates(cells, numbers, sizes)
        unit = _unit_by_size(median)

    step = _NANOSECONDS_IN[unit]
    cure = f"Use one unit in a file, or give {option('time_unit')} to name it."
    cells.refuse(sizes * step >= _LATEST, f"is too large for the unit '{unit}'. {cure}")
    if unit != "s" and not options.time_unit:
        cells.refuse(sizes * step < CALENDAR_FROM_SECONDS * 1e8, f"is too small for the file's unit, '{unit}'. {cure}")
    if cells.role == "time":  # of a log, and not a launch or a cut
        options.note_unit(unit)

    if pa.types.is_integer(numbers.type) or mask(pc.ascii_is_decimal(numbers)).all():
        return numbers.cast(pa.int64()).to_numpy() * step
    # Through decimals, since a float cannot hold nanoseconds.
    exact = numbers.cast(pa.decimal256(40, 18), safe=False)
    return pc.round(pc.multiply(exact, pa.scalar(Decimal(step)))).cast(pa.int64()).to_numpy()


def _unit_by_size(median: float) -> Any:
    """The largest unit that can hold most of the values."""
    return next((unit for unit, step in _NANOSECONDS_IN.items() if median * step < _LATEST), "ns")


def _as_compact_dates(numbers: pa.Array, median: float) -> pa.Array | None:
    """Text for `read_dates`, if most of the numbers are such as 20240314 or 2024031410."""
    digits = f"{median:.0f}"
    if len(digits) not in _YEAR_FIRST_DIGITS or not digits.startswith(("19", "20")):
        return None
    text = numbers.cast(pa.large_string())
    if _fitting(text, _YEAR_FIRST).mean() < 0.5:
        return None
    with_minutes = pc.replace_substring_regex(text, r"^(\d{10})$", r"\100")
    return pc.replace_substring_regex(with_minutes, r"^(\d{14})(\d+)$", r"\1.\2")


def _refuse_disguised_dates(cells: Cells, numbers: pa.Array, sizes: np.ndarray) -> None:
    """Dates that would be read as counters, or as times of another decade."""
    if _DAY_NUMBERS[0] < sizes.min() and sizes.max() < _DAY_NUMBERS[1]:
        cure = f"Format it as a date, or give {option('time_unit', 's')}."
        cells.refuse([True], f"looks like a spreadsheet's day number. {cure}")
    for layout, pattern in _UNCLEAR_DATES.get(len(f"{sizes.max():.0f}"), {}).items():
        # The first few settle it for an ordinary log.
        if all(_fitting(some.cast(pa.large_string()), f"^{pattern}$").all() for some in (numbers[:100], numbers)):
            cells.refuse(
                [True],
                f"looks like a date without separators. Give its layout, such as {option('time_format', layout)}, "
                f"or {option('time_unit', _unit_by_size(sizes.max()))} if it is a count.",
            )


def _from_dates(cells: Cells, options: TimeOptions, layout: str | None = None) -> np.ndarray:
    text = Cells(cells.values.cast(pa.large_string()), cells.role, cells.locate)
    times, has_zone = read_dates(text, layout, options.day_order)
    return _in_utc(cells, times, has_zone, options)


def _in_utc(cells: Cells, times: np.ndarray, has_zone: np.ndarray, options: TimeOptions) -> np.ndarray:
    if has_zone.any() and not options.timezone:
        cells.refuse(~has_zone, f"has no time zone, and other rows have one. Give {option('timezone')} for it.")
    if has_zone.all() or not options.timezone:
        return times
    local = pd.DatetimeIndex(times.view("datetime64[ns]"))
    local = local.tz_localize(options.timezone, ambiguous="NaT", nonexistent="NaT")
    cells.refuse(local.isna() & ~has_zone, f"falls in a clock change in {options.timezone}. Write its UTC offset.")
    return np.where(has_zone, times, local.asi8)
