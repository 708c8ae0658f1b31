"""Dates in text. Arrow, pandas and dateutil do the reading; this file keeps them from guessing."""

import re
from contextlib import suppress
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.logs.cells import Cells, mask

FIRST_YEAR, LAST_YEAR = 1678, 2261  # what 64 bits of nanoseconds hold
OUT_OF_RANGE = f"is outside the years {FIRST_YEAR} to {LAST_YEAR}."
_CLOCK = (
    r"^(?:(?P<before>.*?[^\d+-])??(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,9})\d*)?)?)?(?P<after>.*)$"
)
_YEAR_LAST = re.compile(r"(?<![\d:])(\d\d?)[./ -]+(\d\d?)[./ -]+\d{4}\b(?!-)")
_EPOCH = datetime(1970, 1, 1)


class _WholeYears(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        if not century_specified:
            raise ValueError("the century would be a guess")
        return year


_PARSER = parser.parser(_WholeYears())


def _format_cure() -> str:
    return f"Write it as 2024-03-14 10:00, or give its layout, as in {option('time_format', '%d/%m/%Y %H:%M')}."


def read_dates(cells: Cells, layout: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Nanoseconds since 1970, and whether each text names its zone. One that does not is taken as UTC."""
    if layout:
        return _by_layout(cells, layout)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            cells.values[:1].cast(pa.timestamp("ns", zone))  # a cast that fails is slow, so try one value first
            times = cells.values.cast(pa.timestamp("ns", zone)).view(pa.int64()).to_numpy()
            return times, np.full(len(times), bool(zone))
    return _by_parts(cells)


def _by_layout(cells: Cells, layout: str) -> tuple[np.ndarray, np.ndarray]:
    text = cells.values.to_pandas()
    try:
        # pandas reads "now" and "today" under any layout.
        moments = pd.to_datetime(text.where(text.str.contains(r"\d")), format=layout, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise CDSRError(f"{option('time_format', layout)} is not a layout of dates: {error}") from None
    # A workbook's own date cells, and the dates of a split, are ISO whatever the layout of the text.
    iso = (moments.isna() & text.str.match(r"\d{4}-\d\d-\d\d")).to_numpy() & (not layout.startswith("%Y-%d"))
    cells.refuse(moments.isna() & ~iso, f"does not fit {option('time_format', layout)}.")
    cells.refuse(~moments.dt.year.between(FIRST_YEAR, LAST_YEAR) & ~iso, OUT_OF_RANGE)
    times = moments.to_numpy("datetime64[ns]", copy=True).view(np.int64)
    zoned = np.full(len(times), "%z" in layout or layout.endswith(("Z", "UTC", "GMT")))
    if iso.any():
        times[iso], zoned[iso] = read_dates(cells.keep(iso), None)
    return times, zoned


def _by_parts(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """dateutil is slow and stops at microseconds. So it reads each half day once, and the clock is added to that."""
    text = pc.replace_substring_regex(cells.values, r"(\dT\d\d)(\d\d)(\d\d)", r"\1:\2:\3")
    parts = pc.extract_regex(text, f"(?s){_CLOCK}")
    hour, minute, second = (
        pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.int64()).to_numpy() for name in ("hour", "minute", "second")
    )
    clock = ((hour % 12 * 60 + minute) * 60 + second) * 10**9
    clock += pc.utf8_rpad(parts.field("fraction"), 9, "0").cast(pa.int64()).to_numpy()
    start = pa.array(["", "0:00", "12:00"], text.type).take((1 + hour // 12) * mask(pc.not_equal(parts.field(1), "")))
    half_days = pc.binary_join_element_wise(
        parts.field("before"), start, parts.field("after"), pa.scalar("", text.type)
    )
    codes, spellings = Cells(half_days, cells.role, cells.locate).distinct()

    pairs = np.array([match.groups() if (match := _YEAR_LAST.search(s[:100])) else (0, 0) for s in spellings], int)
    day_first = pairs[:, 0].max() > 12
    if day_first:
        cells.refuse(
            (pairs[:, 1] > 12)[codes], "has the month first, and other rows have the day first. Use one order."
        )
    elif pairs[:, 1].max() <= 12:
        cells.refuse(
            (pairs[:, 0] != pairs[:, 1])[codes],
            "is ambiguous: the day or the month may come first. "
            f"Say which, as in {option('time_format', '%d/%m/%Y')} or '%m/%d/%Y %H:%M'.",
        )
    times, zoned = np.empty(len(spellings), np.int64), np.empty(len(spellings), bool)
    for index, spelling in enumerate(spellings):
        try:
            moment = _parse(spelling, day_first and pairs[index, 0] > 0)
            zoned[index], offset = moment.tzinfo is not None, moment.utcoffset()
        except (ValueError, ArithmeticError):
            problem = "is not a date that can be read, with a day, a month, a four-digit year and any zone as +01:00."
            cells.refuse(codes == index, f"{problem} {_format_cure()}")
        if not FIRST_YEAR <= moment.year <= LAST_YEAR:
            cells.refuse(codes == index, OUT_OF_RANGE)
        times[index] = pd.Timedelta(moment.replace(tzinfo=None) - _EPOCH - (offset or pd.Timedelta(0))).value
    return times[codes] + clock, zoned[codes]


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:
        raise ValueError("an abbreviation such as CST stands for several zones")
    return seconds


def _parse(text: str, day_first: bool) -> datetime:
    if len(text) > 100:
        raise ValueError("too long")
    text = " ".join(text.upper().replace("−", "-").replace(".M.", "M").split())
    # dateutil reads GMT+2 as two hours behind, and lets a name after an offset overrule it.
    text = re.sub(r"(?:GMT|UTC) ?(?=[+-])", "", text)
    text = re.sub(r"(:00 ?(?:[AP]M)? ?[+-]) ?([\d:]+)(?: ?[A-Z(\[].*)?", r"\1\2", text)
    # dateutil fills in a missing part from its default, which two defaults bring to light.
    moment, other = (
        _PARSER.parse(text, default, tzinfos=_offset, dayfirst=day_first)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
    )
    if moment != other:
        raise ValueError("a part of the date is missing")
    return moment
