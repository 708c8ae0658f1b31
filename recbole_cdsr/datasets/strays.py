"""When a log ends, if a few of its events are dated far ahead by mistake."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recbole_cdsr.datasets.atomic import NANOSECONDS, Tables
from recbole_cdsr.datasets.sorting import starts_of_runs
from recbole_cdsr.ingest.times import are_calendar_times

NO_TIME = np.iinfo(np.int64).min
_DAY = 86_400 * NANOSECONDS
_YEAR = 366 * _DAY
_SHORTEST_ODD_SILENCE = 2 * _DAY
_HOLIDAYS = 2  # so many of a year's longest silences are not its usual ones
_USUAL_DAYS = 28 * _DAY
_FEW, _USERS_FOR_EACH_STRAY_ONE = 3, 10
_THIN_SHARE_OF_A_DAY, _SHARE_YEARS_AHEAD = 1 / 3, 0.05


def last_time_in(tables: Tables) -> int:
    return last_time_of(tables.events["time"].to_numpy(), tables.events["user"].to_numpy(), tables.manifest)


def last_time_of(times: np.ndarray, users: np.ndarray, manifest: Mapping[str, Any]) -> int:
    """The time of the latest event that is not a stray. `users` numbers each event's user.

    The `manifest` says how far a server has checked events against its clock. Those are no strays.
    """
    last_time = _last_time_before_strays(times, users)
    vouched_until = manifest.get("journal", {}).get("latest")
    if vouched_until is None:
        return last_time
    return int(times.max(where=times <= vouched_until, initial=last_time))


def _last_time_before_strays(times: np.ndarray, users: np.ndarray) -> int:
    """Strays end the log, come after an unusually long silence, and are few or are the work of a few users.
    So a whole night that follows a holiday is not stray, and one order that is dated next month is.
    """
    if not len(times):
        return 0
    if not are_calendar_times(times):
        return int(times.max())
    rising = np.sort(times)
    only_few_users_after = _last_time_of_all_but_a_few(times, users)
    for end in np.flatnonzero(rising[1:] > rising[:-1] + _SHORTEST_ODD_SILENCE) + 1:
        before, after = rising[:end], rising[end:]
        is_thin = before[-1] >= only_few_users_after or _are_few(before, after)
        silence = int(after[0]) - int(before[-1])  # it may not fit 64 bits
        if is_thin and silence > 2 * _usual_silence(before):
            return int(before[-1])
    return int(rising[-1])


def last_time_with(last_time: int, times: np.ndarray, present: int) -> int:
    """The same for a running log that gets events at these times.

    What is not later than the `present` may well have happened, however long the silence before it.
    """
    latest_plausible = max(last_time, present)
    for time in np.sort(times[times > latest_plausible]).tolist():
        if time > latest_plausible + _SHORTEST_ODD_SILENCE:
            break
        latest_plausible = time
    return int(times.max(where=times <= latest_plausible, initial=last_time))


def latest_of_each(users: np.ndarray, times: np.ndarray, user_count: int) -> np.ndarray:
    """The time of each user's last event, or NO_TIME."""
    latest = np.full(user_count, NO_TIME)
    np.maximum.at(latest, users, times)
    return latest


def _last_time_of_all_but_a_few(times: np.ndarray, users: np.ndarray) -> int:
    latest = latest_of_each(users, times, users.max() + 1)
    latest = latest[latest > NO_TIME]
    return _largest_but(min(_FEW, len(latest) // _USERS_FOR_EACH_STRAY_ONE), latest)


def _are_few(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether the events `after` a silence are too few for the log to have gone on. Both times are rising."""
    if len(after) <= max(_FEW, min(10, len(before) // 100), len(before) // 1000):
        return len(after) < len(before)
    if len(after) > len(before) * _THIN_SHARE_OF_A_DAY:
        return False
    lately = before[before.searchsorted(before[-1] - _USUAL_DAYS) :]
    if len(after) <= _THIN_SHARE_OF_A_DAY * _daily_counts(lately).mean():
        return True
    # Dates that are years ahead add up night after night. Each day has few of them, or they have one time.
    if after[0] - _YEAR <= before[-1] or len(after) > len(before) * _SHARE_YEARS_AHEAD:
        return False
    pairs = (after, lately), (after[starts_of_runs(after)], lately[starts_of_runs(lately)])
    return any(_daily_counts(own).max() <= _THIN_SHARE_OF_A_DAY * _daily_counts(usual).mean() for own, usual in pairs)


def _daily_counts(rising: np.ndarray) -> np.ndarray:
    """For each day that has any."""
    starts = np.flatnonzero(starts_of_runs(rising // _DAY))
    return np.diff(starts, append=len(rising))


def _usual_silence(rising: np.ndarray) -> int:
    """The longest time without an event in the last year of these, holidays aside."""
    silences = np.diff(rising[rising.searchsorted(rising[-1] - _YEAR) :])
    silences = silences[silences > 0]
    if len(silences) > _HOLIDAYS:
        return _largest_but(_HOLIDAYS, silences)
    return int(silences.max()) if len(silences) else _YEAR // 2


def _largest_but(skipped: int, values: np.ndarray) -> int:
    place = len(values) - 1 - skipped
    return int(np.partition(values, place)[place])
