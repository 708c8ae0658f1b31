"""RecBole's filters. They belong to `build`, so a run accepts only one that would leave its data as it is."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.config.recbole_keys import ADVICE, objection_to, recbole_defaults
from recbole_cdsr.datasets.atomic import Tables

# For each filter on a number of events: whose they are, and the interval that its value stands for.
_COUNTED = {
    "user_inter_num_interval": ("user", "{}"),
    "item_inter_num_interval": ("item", "{}"),
    # As RecBole wrote them before 1.0.
    "min_user_inter_num": ("user", "[{},inf)"),
    "min_item_inter_num": ("item", "[{},inf)"),
    "max_user_inter_num": ("user", "[0,{}]"),
    "max_item_inter_num": ("item", "[0,{}]"),
}


def take_filters(settings: dict[str, Any]) -> dict[str, Any]:
    """Remove from the settings, and return, the filters that only the data can judge."""
    keys = [key for key in (*_COUNTED, "rm_dup_inter") if key in settings]
    return {key: settings.pop(key) for key in keys if objection_to(key, settings[key], recbole_defaults())}


def _within(counts: np.ndarray, intervals: str) -> np.ndarray:
    """RecBole's notation is such as `[5,inf)` or `(0,3];[10,20)`."""
    inside = np.zeros(len(counts), dtype=bool)
    for interval in intervals.split(";"):
        if not (match := re.fullmatch(r"\s*([\[(])(.+),(.+)([\])])\s*", interval)):
            raise ValueError(interval)
        low, high = float(match[2]), float(match[3])
        above_low = counts >= low if match[1] == "[" else counts > low
        below_high = counts <= high if match[4] == "]" else counts < high
        inside |= above_low & below_high
    return inside


def _events_dropped(key: str, value: Any, events: pd.DataFrame) -> int:
    if key not in _COUNTED:
        return int(events.duplicated(["user", "item"]).sum())
    role, interval = _COUNTED[key]
    counts = np.bincount(events[role])
    return int(counts[~_within(counts, interval.format(value))].sum())


def objections_to_filters(filters: Mapping[str, Any], tables: Tables) -> dict[str, str]:
    objections = {}
    for key, value in filters.items():
        try:
            if dropped := _events_dropped(key, value, tables.events):
                objections[key] = f"{key}={value!r} would drop {dropped:,} of the events. {ADVICE[key]}"
        except ValueError:
            form = "an interval in quotes, such as '[5,inf)'" if key.endswith("interval") else "a number"
            objections[key] = f"Bad setting {key}={value!r}: write {form}."
    return objections
