"""A backtest's periods."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.config.periods import SPELLING, period_length
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.datasets.strays import last_time_in
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.times import TimeOptions, parse_moment

MAX_PERIODS = 1000
_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True)
class Schedule:
    edges: list[int]
    """In nanoseconds. Period p is from edge p to just before the next. Period 0 validates; the others are ranked."""
    zone: str
    update_epochs: int

    @property
    def ranked(self) -> range:
        return range(1, len(self.edges) - 1)

    @property
    def moments(self) -> list[str]:
        return [_local(edge, self.zone).isoformat() for edge in self.edges]


def _local(moment: int, zone: str) -> pd.Timestamp:
    return pd.Timestamp(moment, tz="UTC").tz_convert(zone)


def _length(every: Any) -> pd.Timedelta:
    length = period_length(every)
    if length is None:
        raise CDSRError(f"{option('every', str(every).strip())} is not the length of a period. {SPELLING}.")
    return length


def _edges(start: int, length: pd.Timedelta, count: int, zone: str) -> list[int]:
    """Periods of whole days keep their time of day when the clocks change."""
    zone = "UTC" if length % _DAY else zone
    first = _local(start, zone).tz_localize(None)
    clock_times = pd.DatetimeIndex([first + step * length for step in range(-1, count + 1)])
    edges = clock_times.tz_localize(zone, ambiguous=np.ones(len(clock_times), bool), nonexistent="shift_forward")
    return [edges[0].value, start, *(edge.value for edge in edges[2:])]


def schedule_of(tables: Tables, start: Any, every: Any, end: Any, update_epochs: int) -> Schedule:
    """The periods run to `end`, or else to the one that holds the last event."""
    if "sequence" in tables.events:
        raise CDSRError("This data set is made of overlapping windows, so it cannot be replayed in the order of time.")
    clock = TimeOptions(timezone=tables.manifest.get("choices", {}).get("timezone"))
    zone, length, times = clock.timezone or "UTC", _length(every), tables.events["time"]
    begin = parse_moment(start, clock, option("start"))
    first, last = int(times.min()), int(times.max())
    if end is None:  # a stray date must not add years of empty periods
        last = last_time_in(tables)
    stop = None if end is None else parse_moment(end, clock, option("end"))
    span = f"The events run from {_local(first, zone)} to {_local(last, zone)}."
    if stop is not None and stop <= begin:
        raise CDSRError(f"{option('end', end)} must be after {option('start', start)}.")
    if begin > last:
        raise CDSRError(f"There is nothing to rank from {option('start', start)} on. {span}")
    if begin - first <= length // pd.Timedelta(1, "ns"):
        raise CDSRError(
            f"There is nothing to train on: the last period before {option('start', start)} validates, and no event "
            f"is before it. {span}"
        )
    last = last if stop is None else min(last, stop - 1)
    if (count := (last - begin) // length.value + 1) > MAX_PERIODS:
        raise CDSRError(
            f"That makes {count:,} periods, and the limit is {MAX_PERIODS:,}. Give a longer {option('every')}, a later "
            f"{option('start')} or an {option('end')}. {span}"
        )
    edges = _edges(begin, length, count + 1, zone)
    *beginnings, close = edges[: np.searchsorted(edges, last, side="right") + 1]
    return Schedule([*beginnings, close if stop is None else min(close, stop)], zone, update_epochs)
