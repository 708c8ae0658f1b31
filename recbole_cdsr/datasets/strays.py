"""When a log ends, if a few of its events are dated far ahead by mistake."""

import numpy as np

from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.datasets.sorting import distinct
from recbole_cdsr.ingest.times import are_calendar_times

NO_TIME = np.iinfo(np.int64).min
_DAY = 86_400 * NANOSECONDS
_YEAR = 366 * _DAY
_SHORTEST_ODD_SILENCE = 2 * _DAY
_FEW_USERS, _USERS_FOR_EACH_STRAY_ONE = 3, 10
_HOLIDAYS = 2  # so many of a year's longest silences are not its usual ones


def last_time_of(times: np.ndarray, users: np.ndarray) -> int:
    """The time of the latest event that is not a stray. `users` numbers each event's user.

    Strays end the log, come after an unusually long silence, and are few or are the work of a few users.
    So a whole night that follows a holiday is not stray, and one order that is dated next month is.
    """
    if not len(times):
        return 0
    if not are_calendar_times(times):
        return int(times.max())
    tail = distinct(times[times >= _start_of_thin_tail(times, users)])
    for place in np.flatnonzero(np.diff(tail) > _SHORTEST_ODD_SILENCE):
        silence = tail[place + 1] - tail[place]
        if silence > 2 * _usual_silence(times, tail[place]):
            return int(tail[place])
    return int(tail[-1])


def _start_of_thin_tail(times: np.ndarray, users: np.ndarray) -> int:
    """The earliest time after which there are only a few events, or only those of a few users."""
    count = len(times)
    few_events = max(3, min(10, count // 100), count // 1000)
    start = _latest_but(few_events, times)
    last_of_each_user = latest_of_each(users, times, users.max() + 1)
    last_of_each_user = last_of_each_user[last_of_each_user > NO_TIME]
    few_users = min(_FEW_USERS, len(last_of_each_user) // _USERS_FOR_EACH_STRAY_ONE)
    return min(start, _latest_but(few_users, last_of_each_user))


def latest_of_each(users: np.ndarray, times: np.ndarray, user_count: int) -> np.ndarray:
    """The time of each user's last event, or NO_TIME."""
    latest = np.full(user_count, NO_TIME)
    np.maximum.at(latest, users, times)
    return latest


def _latest_but(skipped: int, times: np.ndarray) -> int:
    place = max(len(times) - 1 - skipped, 0)
    return int(np.partition(times, place)[place])


def _usual_silence(times: np.ndarray, end: int) -> int:
    """The longest time without an event in the year up to `end`, holidays aside."""
    silences = np.diff(distinct(times[(times <= end) & (times >= end - _YEAR)]))
    if len(silences) <= _HOLIDAYS:
        return _YEAR // 2
    return _latest_but(_HOLIDAYS, silences)
