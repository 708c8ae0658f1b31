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


def _check_layout(layout: str) -> None:
    """pandas would take each of these, and lose a part of the time."""
    if "%y" not in layout.lower() or re.search(r"[+-]\d", layout):
        raise ValueError("write the year as %Y, and any offset as %z")
    if "%d" in layout and not re.search("%[mbB]", layout):
        raise ValueError("write the month as %m, since %M is the minute")
    if "%I" in layout and "%p" not in layout:
        raise ValueError("write the hour as %H, or AM and PM as %p")


def _parsed_by_layout(cells: Cells, text: pd.Series, layout: str) -> pd.Series:
    if layout.startswith(("%d%m", "%m%d", "%y%m")):  # a number has lost the leading zero of 01032024
        text = text.mask(text.str.fullmatch(r"\d(\d\d)+"), "0" + text)
    if "%H" not in layout or "%p" not in layout:
        return _parsed(text, layout)
    # Beside %H, pandas passes over the PM. Only hours such as in "22:00 PM" and "00:30 AM" need %H.
    by_half_day, by_whole_day = _parsed(text, layout.replace("%H", "%I")), _parsed(text, layout)
    says_morning = text.str.contains(r"(?i)(?:^|[^a-z])am(?:$|[^a-z])")
    is_morning = by_whole_day.dt.hour < 12
    if "%z" not in layout:  # with an offset, the hour is no longer the one that was written
        contradicts = by_half_day.isna() & by_whole_day.notna() & (says_morning != is_morning)
        cells.refuse(contradicts, "is both before and after noon.")
    return by_half_day.dt.as_unit(by_whole_day.dt.unit).fillna(by_whole_day)


def _by_layout(cells: Cells, layout: str) -> tuple[np.ndarray, np.ndarray]:
    text = cells.values.to_pandas()
    try:
        _check_layout(layout)
        _parsed(text[:1], layout)
    except (ValueError, re.error) as error:
        raise CDSRError(f"{option('time_format', layout)} is not a layout of dates: {error}.") from None
    moments = _parsed_by_layout(cells, text, layout)
    # A workbook's own date cells, and the dates of a split, are ISO whatever the layout of the text.
    is_iso = (moments.isna() & text.str.match(r"\d{4}-\d\d-\d\d")).to_numpy() & (not layout.startswith("%Y-%d"))
    cells.refuse(moments.isna() & ~is_iso, f"does not fit {option('time_format', layout)}.")
    cells.refuse(~moments.dt.year.between(FIRST_YEAR, LAST_YEAR) & ~is_iso, OUT_OF_RANGE)
    times = moments.to_numpy("datetime64[ns]", copy=True).view(np.int64)
    has_zone = np.full(len(times), bool(re.search("%z|Z|UTC|GMT", layout)))
    if is_iso.any():
        times[is_iso], has_zone[is_iso] = read_dates(cells.keep(is_iso), None, DayOrder())
    return times, has_zone


def _by_parts(cells: Cells, order: DayOrder) -> tuple[np.ndarray, np.ndarray]:
    text = pc.replace_substring_regex(pc.ascii_upper(cells.values), r"[\s\pZ]+", " ")
    # 20240314T1000 becomes "20240314 10:00:", and then loses the colon of its absent seconds.
    text = pc.replace_substring_regex(text, r"^(\d{8})[T ]?(\d\d)(\d\d)(\d\d)?", r"\1 \2:\3:\4")
    text = pc.replace_substring_regex(text, r"(:\d\d):(\D|$)", r"\1\2")
    parts = pc.extract_regex(text, _CLOCK)

    def number(part: str) -> np.ndarray:
        """0 where the part is absent."""
        return pc.utf8_lpad(parts.field(part), 1, "0").cast(pa.int64()).to_numpy()

    def says(part: str, mark: str) -> np.ndarray:
        return mask(pc.equal(pc.ascii_trim_whitespace(parts.field(part)), mark))

    hour, is_am, is_pm = number("hour"), says("half", "A"), says("half", "P")
    cells.refuse(is_am & (hour > 12), "is both before and after noon.")
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    minutes_ahead_of_utc = np.where(says("sign", "+"), 1, -1) * (number("hours") * 60 + number("minutes"))
    seconds = (hour * 60 + number("minute") - minutes_ahead_of_utc) * 60 + number("second")
    nanoseconds = pc.utf8_rpad(parts.field("fraction"), 9, "0").cast(pa.int64()).to_numpy()
    # In "Tue Nov 14 22:13:20 +0000 2023" the year follows the clock.
    days = pc.binary_join_element_wise(parts.field("day"), parts.field("year"), pa.scalar("", text.type))
    return _midnights(cells, days.dictionary_encode(), order) + seconds * 10**9 + nanoseconds, ~says("zone", "")


def _bare_days(text: pd.Series) -> pd.Series:
    """`TUESDAY, MARCH 14TH 2024` becomes `MARCH 14 2024`, and `20240314` becomes `2024 03 14`."""
    text = text.str.replace(r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|(\d)(?:ST|ND|RD|TH)\b", r"\1", regex=True)
    text = text.str.replace("[-/., 年月日]+", " ", regex=True).str.replace("SEPT ", "SEP ").str.strip()
    return text.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", regex=True)


def _midnights(cells: Cells, days: pa.DictionaryArray, order: DayOrder) -> np.ndarray:
    """Each distinct day is read once. `codes` leads from the rows to them."""
    codes = days.indices.to_numpy()
    text = _bare_days(days.dictionary.to_pandas())
    cure = f"Give its layout, as in {option('time_format', '%d/%m/%Y %H:%M')}"
    day_first, month_first = _parsed(text, "%d %m %Y"), _parsed(text, "%m %d %Y")
    only_day_first = day_first.notna() & month_first.isna()
    only_month_first = month_first.notna() & day_first.isna()

    is_day_first = order.day_first
    if only_day_first.any():
        cells.refuse(only_month_first.take(codes), "has the month first, and other rows the day. Use one order.")
    if only_day_first.any() or only_month_first.any():
        is_day_first = bool(only_day_first.any())
        order.found.add(is_day_first)
    if is_day_first is None:
        unclear = day_first.notna() & (day_first != month_first)
        cells.refuse(unclear.take(codes), f"is ambiguous: the day or the month may come first. {cure}.")

    moments = (day_first if is_day_first else month_first).dt.as_unit("us")
    for layout in _DAYS:
        if moments.hasnans:
            moments = moments.fillna(_parsed(text, layout))
    problem = "is not a date that can be read, with a day, a month, a four-digit year and any zone as +01:00."
    cells.refuse(moments.isna().take(codes), f"{problem} {cure}, or write it as 2024-03-14 10:00.")
    cells.refuse(~moments.dt.year.between(FIRST_YEAR, LAST_YEAR).take(codes), OUT_OF_RANGE)
    return moments.to_numpy("datetime64[ns]").view(np.int64)[codes]
