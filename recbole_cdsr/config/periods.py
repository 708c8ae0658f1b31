"""The length of a period, such as a horizon's or a backtest's."""

import re
from typing import Any

import pandas as pd

SPELLING = "Write one such as 7d, 1w, 12h or 30min, and 30d for a month"


def period_length(given: Any) -> pd.Timedelta | None:
    """None unless it reads as a second or more."""
    text = str(given).strip()
    # pandas takes a bare number for nanoseconds and "m" for minutes, and wants capitals for days and weeks.
    if re.fullmatch(r"[\d.]+\s*m?", text):
        return None
    try:
        length = pd.Timedelta(re.sub(r"(?<![a-z])[dw](?![a-z])", lambda unit: unit[0].upper(), text))
    except (ValueError, OverflowError):
        return None
    return length if length >= pd.Timedelta(seconds=1) else None


def checked_period(given: Any) -> str:
    if period_length(given) is None:
        raise ValueError(f"it is not the length of a period. {SPELLING}")
    return str(given).strip()


def in_nanoseconds(period: str | None) -> int | None:
    length = period_length(period) if period else None
    return None if length is None else length.value
