"""Dates in text, read by Arrow and pandas under fixed layouts, so that nothing is guessed."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.cells import Cells, mask

FIRST_YEAR, LAST_YEAR = 1678, 2261  # what 64 bits of nanoseconds hold
OUT_OF_RANGE = f"is outside the years {FIRST_YEAR} to {LAST_YEAR}."
_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%Y %B %d")
# Libraries read GMT+2 as two hours behind, or +2 as no offset at all, so the clock is taken apart here.
_CLOCK = (
    r"(?s)^(?P<day>.*?)(?:(?:T|[ ,:]| - | AT )(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,9})\d*)?)? ?(?:(?P<half>[AP])\.?M\.?)? ?"
    r"\(?(?P<zone>(?:Z|UTC|GMT)? ?(?:(?P<sign>[+−–-]) ?(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d)(?::00)?)?"
    r"(?: ?[A-Z\[]\D*| ?\(.*\))?)?)\)?(?P<year> \d{4})?)?$"
)


@dataclass
class DayOrder:
    """Whether the day comes first in 03/04/2024, where no other date tells; and the answers that dates have given."""

    day_first: bool | None = None
    found: set[bool] = field(default_factory=set)


def read_dates(cells: Cells, layout: str | None, order: DayOrder) -> tuple[np.ndarray, np.ndarray]:
    """Nanoseconds since 1970, and whether each text names its zone. One that does not is taken as UTC."""
    if layout:
        return _by_layout(cells, layout)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            cells.values[:1].cast(pa.timestamp("ns", zone))  # a cast that fails is slow, so try one value first
            times = cells.values.cast(pa.timestamp("ns", zone)).view(pa.int64()).to_numpy()
            return times, np.full(len(times), bool(zone))
    return _by_parts(cells, order)


def _parsed(text: pd.Series, layout: str) -> pd.Series:
    # pandas reads "now" and "today" under any layout.
    return pd.to_datetime(text.where(text.str.contains(r"\d")), format=layout, utc=True, errors="coerce")


def _by_layout(cells: Cells, layout: str) -> tuple[np.ndarray, np.ndarray]:
    text = cells.values.to_pandas()
    try:
        if "%y" not in layout.lower() or re.search(r"[+-]\d", layout):
            raise ValueError("write the year as %Y, and any offset as %z")
        moments = _parsed(text, layout)
    except (ValueError, re.error) as error:
        raise CDSRError(f"{option('time_format', layout)} is not a layout of dates: {error}.") from None
    # A workbook's own date cells, and the dates of a split, are ISO whatever the layout of the text.
    iso = (moments.isna() & text.str.match(r"\d{4}-\d\d-\d\d")).to_numpy() & (not layout.startswith("%Y-%d"))
    cells.refuse(moments.isna() & ~iso, f"does not fit {option('time_format', layout)}.")
    cells.refuse(~moments.dt.year.between(FIRST_YEAR, LAST_YEAR) & ~iso, OUT_OF_RANGE)
    times = moments.to_numpy("datetime64[ns]", copy=True).view(np.int64)
    zoned = np.full(len(times), bool(re.search("%z|Z|UTC|GMT", layout)))
    if iso.any():
        times[iso], zoned[iso] = read_dates(cells.keep(iso), None, DayOrder())
    return times, zoned


def _by_parts(cells: Cells, order: DayOrder) -> tuple[np.ndarray, np.ndarray]:
    text = pc.replace_substring_regex(pc.ascii_upper(cells.values), r"[\s\pZ]+", " ")
    text = pc.replace_substring_regex(text, r"^(\d{8})[T ]?(\d\d)(\d\d)(\d\d)?", r"\1 \2:\3:\4")
    parts = pc.extract_regex(pc.replace_substring_regex(text, r"(:\d\d):(\D|$)", r"\1\2"), _CLOCK)
    hour, minute, second, hours, minutes = (
        pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.int64()).to_numpy()
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    morning, evening, east, unzoned = (
        mask(pc.equal(pc.ascii_trim_whitespace(parts.field(name)), mark))
        for name, mark in (("half", "A"), ("half", "P"), ("sign", "+"), ("zone", ""))
    )
    cells.refuse(morning & (hour > 12), "is both before and after noon.")
    hour = np.where(morning | evening, hour % 12 + 12 * evening, hour)
    seconds = (hour * 60 + minute + np.where(east, -1, 1) * (hours * 60 + minutes)) * 60 + second
    fraction = pc.utf8_rpad(parts.field("fraction"), 9, "0").cast(pa.int64()).to_numpy()
    days = pc.binary_join_element_wise(parts.field("day"), parts.field("year"), pa.scalar("", text.type))
    return _midnights(cells, days.dictionary_encode(), order) + seconds * 10**9 + fraction, ~unzoned


def _midnights(cells: Cells, days: pa.DictionaryArray, order: DayOrder) -> np.ndarray:
    codes, text = days.indices.to_numpy(), days.dictionary.to_pandas()
    text = text.str.replace(r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|(\d)(?:ST|ND|RD|TH)\b", r"\1", regex=True)
    text = text.str.replace("[-/., 年月日]+", " ", regex=True).str.replace("SEPT ", "SEP ").str.strip()
    text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", regex=True)
    day_first, month_first = _parsed(text, "%d %m %Y"), _parsed(text, "%m %d %Y")
    only_day_first, only_month_first = day_first.notna() & month_first.isna(), month_first.notna() & day_first.isna()
    cure = f"Give its layout, as in {option('time_format', '%d/%m/%Y %H:%M')}"
    if only_day_first.any():
        cells.refuse(only_month_first.take(codes), "has the month first, and other rows the day. Use one order.")
    elif not only_month_first.any() and order.day_first is None:
        unclear = day_first.notna() & (day_first != month_first)
        cells.refuse(unclear.take(codes), f"is ambiguous: the day or the month may come first. {cure}.")
    told = [answer for answer, proof in ((True, only_day_first), (False, only_month_first)) if proof.any()]
    order.found.update(told)
    moments = (day_first if [*told, order.day_first][0] else month_first).dt.as_unit("us")
    for layout in _DAYS:
        moments = moments.fillna(_parsed(text, layout)) if moments.hasnans else moments
    problem = "is not a date that can be read, with a day, a month, a four-digit year and any zone as +01:00."
    cells.refuse(moments.isna().take(codes), f"{problem} {cure}, or write it as 2024-03-14 10:00.")
    cells.refuse(~moments.dt.year.between(FIRST_YEAR, LAST_YEAR).take(codes), OUT_OF_RANGE)
    return moments.to_numpy("datetime64[ns]").view(np.int64)[codes]
