"""Checks that new events fit the stored ones in time."""

import numpy as np
import pandas as pd

from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.times import CALENDAR_FROM_SECONDS, TimeOptions, are_calendar_times

_QUARTER_HOUR = pd.Timedelta(minutes=15).value
# Up to 22 hours either way. Where a log has dates alone, a day is 23 to 25 hours long.
_ZONE_OFFSETS = np.delete(np.arange(-88, 89), 88) * _QUARTER_HOUR
_SECOND, _MINUTE = 10**9, 60 * 10**9
_SAMPLE = 20_000


def are_counters(times: np.ndarray, options: TimeOptions) -> bool:
    """Whether the numbers were small as they were written, and so no calendar times in any unit."""
    unit = pd.Timedelta(1, options.time_unit or "s").value
    return bool(np.abs(times).max() < CALENDAR_FROM_SECONDS * unit)


def check_clock(stored: np.ndarray, new: np.ndarray, options: TimeOptions) -> None:
    """Refuse new times of which more than a few strays are on another scale than the stored ones."""
    usual = np.median(np.abs(stored))
    if are_calendar_times([usual]):
        stored_odd, new_odd = (np.abs(times) < usual / 5 for times in (stored, new))
    else:
        stored_odd, new_odd = (np.abs(times) >= max(CALENDAR_FROM_SECONDS * 1e9, 2 * usual) for times in (stored, new))
    is_widespread = new_odd.all() or new_odd.sum() > max(1, len(new) / 10)
    if not is_widespread or stored_odd.mean() > 0.05:
        return
    unit = f" The numbers were read with {option('time_unit', options.time_unit)}." if options.time_unit else ""
    raise CDSRError(
        f"{new_odd.sum():,} of the new events would be dated like {pd.Timestamp(new[new_odd][0]):%Y-%m-%d}, and the "
        f"run's are dated like {pd.Timestamp(int(usual)):%Y-%m-%d}: one holds calendar times, and the other small "
        f"numbers or another unit.{unit} Write them alike, name this file's unit with {option('time_unit')}, "
        f"or give {option('insist', True)} if the times are right."
    )


def check_offset(stored: pd.DataFrame, new: pd.DataFrame) -> None:
    """Refuse events that are stored ones under another time zone. `new` has those that are not stored as they are.

    At such an offset, most new events of some period repeat a stored event. People who do the same thing every hour
    give that picture too, but then the stored events also repeat each other at whole hours.
    """
    if not len(new) or not are_calendar_times(new["time"]):
        return
    margin = 2 * int(_ZONE_OFFSETS.max())
    stored = stored[stored["time"].between(int(new["time"].min()) - margin, int(new["time"].max()) + margin)]
    stored_keys = pd.Index(_keys(stored, stored["time"])).unique()
    keys = _keys(new, new["time"])

    def matches(wanted: np.ndarray) -> np.ndarray:
        """[offsets, a sample of the keys]: whether the event is a stored one at that offset."""
        sample = wanted[:: len(wanted) // _SAMPLE + 1]
        return np.array([stored_keys.get_indexer(sample - offset) >= 0 for offset in _ZONE_OFFSETS])

    # Only an event that is a whole number of quarter hours from a stored one can match.
    stored_phases = _keys(stored, stored["time"] % _QUARTER_HOUR)
    suspects = keys[pd.Index(_keys(new, new["time"] % _QUARTER_HOUR)).isin(stored_phases)]
    if not len(suspects):
        return
    # Rounded times coincide by chance far more often than exact ones.
    fewest_moments = 20 if (new["time"] % _QUARTER_HOUR == 0).all() else 3
    likeliest = _ZONE_OFFSETS[np.argsort(-matches(suspects).sum(axis=1))[:3]]
    for offset in likeliest:
        is_copy = stored_keys.get_indexer(keys - offset) >= 0
        copies = new[is_copy]
        if len(copies.drop_duplicates(["user", "time"])) < fewest_moments:
            continue
        share = len(copies) / new["time"].between(copies["time"].min(), copies["time"].max()).sum()
        share_by_habit = matches(keys[is_copy] - offset).any(axis=0).mean()
        if share >= 0.5 and share_by_habit < share / 2:
            hours, minutes = divmod(abs(offset) // _MINUTE, 60)
            raise CDSRError(
                f"{len(copies):,} of the new events repeat stored ones exactly {hours}:{minutes:02} hours "
                f"{'later' if offset > 0 else 'earlier'}, so the export seems to be in another time zone, and they "
                f"would be stored twice. Export it as before, name its zone with {option('timezone')}, "
                f"or give {option('insist', True)} if these events are really new."
            )


def check_precision(stored: pd.DataFrame, export: pd.DataFrame, is_new: np.ndarray) -> None:
    """Refuse events that are stored ones with more or fewer digits. `is_new` marks those not stored as they are.

    Then most new events of some period are within a second of a stored twin, or within a minute if one of the two
    times is a whole minute. A real second click has its first in the same export, or is where two exports meet.
    """
    new = export[is_new]
    if not len(new) or not are_calendar_times(new["time"]):
        return
    stored = stored[stored["time"].between(int(new["time"].min()) - _MINUTE, int(new["time"].max()) + _MINUTE)]
    stored = stored[~pd.Index(_keys(stored, stored["time"])).isin(_keys(export, export["time"]))]
    what = list(new.columns.drop("time"))
    pairs = pd.merge_asof(
        new.astype(np.int64).sort_values("time"),
        stored[new.columns].astype(np.int64).assign(twin=stored["time"].astype("Int64")).sort_values("time"),
        on="time",
        by=what,
        direction="nearest",
        tolerance=_MINUTE - 1,
    ).dropna()
    is_cut = (pairs["time"] % _MINUTE == 0) | (pairs["twin"] % _MINUTE == 0)
    copies = pairs[is_cut | ((pairs["time"] - pairs["twin"]).abs() <= _SECOND)]
    if len(copies.drop_duplicates(["user", "time"])) < 3:
        return
    first, last = copies["time"].min(), copies["time"].max()
    if last - first <= 2 * _MINUTE or len(copies) < new["time"].between(first, last).sum() / 2:
        return
    raise CDSRError(
        f"{len(copies):,} of the new events repeat stored ones at almost the same time, such as "
        f"{pd.Timestamp(copies['time'].iat[0])} for {pd.Timestamp(copies['twin'].iat[0])} UTC, so the export seems to "
        "write times at another precision, and they would be stored twice. Export it as before, leave out the period "
        f"that is stored, or give {option('insist', True)} if these events are really new."
    )


def _keys(events: pd.DataFrame, times: pd.Series) -> np.ndarray:
    """A hash of who did what, plus the time. Moving an event in time therefore moves its key by as much."""
    what = events.filter(["user", "item", "event"]).astype(np.int64)
    return pd.util.hash_pandas_object(what, index=False).to_numpy().view(np.int64) + times.to_numpy()
