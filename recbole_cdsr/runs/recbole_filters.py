"""RecBole's filters. They belong to `build`, so a run accepts only one that would leave its data as it is."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.config.recbole_keys import ADVICE, objection_to, recbole_defaults
from recbole_cdsr.datasets.atomic import Tables

_COUNTED = {"user_inter_num_interval": "user", "item_inter_num_interval": "item"}


def take_filters(settings: dict[str, Any]) -> dict[str, Any]:
    """Remove from the settings, and return, the filters that only the data can judge."""
    keys = [key for key in (*_COUNTED, "rm_dup_inter") if key in settings]
    return {key: settings.pop(key) for key in keys if objection_to(key, settings[key], recbole_defaults())}


def _within(counts: np.ndarray, intervals: Any) -> np.ndarray:
    """RecBole's notation is such as `[5,inf)` or `(0,3];[10,20)`."""
    inside = np.zeros(len(counts), dtype=bool)
    for interval in str(intervals).split(";"):
        if not (match := re.fullmatch(r"\s*([\[(])(.+),(.+)([\])])\s*", interval)):
            raise ValueError(interval)
        low, high = float(match[2]), float(match[3])
        inside |= (counts >= low if match[1] == "[" else counts > low) & (
            counts <= high if match[4] == "]" else counts < high
        )
    return inside


def _events_dropped(key: str, value: Any, events: pd.DataFrame) -> int:
    if key not in _COUNTED:
        return int(events.duplicated(["user", "item"]).sum())
    counts = np.bincount(events[_COUNTED[key]])
    return int(counts[~_within(counts, value)].sum())


def objections_to_filters(filters: Mapping[str, Any], tables: Tables) -> dict[str, str]:
    objections = {}
    for key, value in filters.items():
        try:
            if dropped := _events_dropped(key, value, tables.events):
                objections[key] = f"{key}={value!r} would drop {dropped:,} of the events. {ADVICE[key]}"
        except ValueError:
            objections[key] = f"Bad setting {key}={value!r}: write an interval in quotes, such as '[5,inf)'."
    return objections
