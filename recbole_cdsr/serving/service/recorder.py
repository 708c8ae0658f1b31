"""Checking what clients post, and storing it in the journal."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.datasets.from_journal import as_items
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.columns import plain, plain_names
from recbole_cdsr.ingest.databases import DatabaseError
from recbole_cdsr.ingest.ids import as_id
from recbole_cdsr.journal.entries import Event
from recbole_cdsr.journal.store import Journal
from recbole_cdsr.journal.writer import BARRED, NEW, REPEATED, IdTaken, Writer
from recbole_cdsr.serving.events import CheckedEvents
from recbole_cdsr.serving.recommender import Recommender
from recbole_cdsr.serving.service.follower import Follower
from recbole_cdsr.serving.service.plain_rows import PlainRows
from recbole_cdsr.serving.service.wording import in_a_clients_words

MINUTES_AHEAD = 5
MAX_EVENT_ID_LENGTH = 200
MAX_EVENTS_A_POST = 10_000
"""A row may list several items."""
_EVENT_ID = plain("event_id")
_MICROSECOND = 1000

Row: TypeAlias = dict[str, Any]
Counts: TypeAlias = dict[str, Any]
Change: TypeAlias = Callable[[Writer], Counts]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _PostedEvents:
    """A Change."""

    events: list[Event]
    row_count: int
    left_out: dict[str, int]

    def __call__(self, writer: Writer) -> Counts:
        return self.counts(writer.add_events(self.events))

    def counts(self, verdicts: Iterable[str]) -> Counts:
        counts = Counter(verdicts)
        left_out = dict(+Counter({**self.left_out, BARRED: counts[BARRED]}))
        return {"received": self.row_count, "stored": counts[NEW], "repeated": counts[REPEATED], "left_out": left_out}


def _all_events_at_once(changes: Mapping[int, Change], writer: Writer) -> dict[int, Counts]:
    """Many posts then take as few statements as one. If any of them is refused, nothing is stored or returned."""
    posts = {number: change for number, change in changes.items() if isinstance(change, _PostedEvents)}
    try:
        verdicts = iter(writer.add_events([event for post in posts.values() for event in post.events]))
    except IdTaken:
        return {}
    return {number: post.counts(islice(verdicts, len(post.events))) for number, post in posts.items()}


class Recorder:
    """`events`, `items` and `forgetting` check a post, and give the change that stores it.

    It is for one thread, and one more that takes only items.
    """

    def __init__(self, journal: Journal, follower: Follower) -> None:
        self._journal, self._follower = journal, follower
        self._last_stamp = 0
        self._plain_rows: PlainRows | None = None
        self.has_failed = False
        """Whether the database refused the latest commit."""

    def store(self, posts: Sequence[Callable[[], Change]]) -> list[Counts | Exception]:
        """The counts or the error of each post. They share one commit, and a bad one does not fail the others."""
        outcomes: dict[int, Counts | Exception] = {}
        changes = {}
        for number, check in enumerate(posts):
            try:
                changes[number] = check()
            except Exception as error:
                outcomes[number] = error
        if changes:
            outcomes |= self._committed(changes)
        return [outcomes[number] for number in range(len(posts))]

    def _committed(self, changes: Mapping[int, Change]) -> Mapping[int, Counts | Exception]:
        outcomes: dict[int, Counts | Exception] = {}
        try:
            with self._journal.writing(after=self._follower.run.position) as writer:
                outcomes |= _all_events_at_once(changes, writer)
                for number, change in changes.items():
                    if number in outcomes:
                        continue
                    try:
                        outcomes[number] = change(writer)
                    except IdTaken as error:
                        outcomes[number] = error
        except DatabaseError as error:
            if not self.has_failed:
                logger.error("%s Posts are refused until it works again.", error)
            self.has_failed = True
            return dict.fromkeys(changes, error)
        self.has_failed = False
        return outcomes

    def events(self, rows: list[Row]) -> Change:
        recommender = self._follower.run.recommender
        event_ids = _event_ids(rows, recommender.manifest)
        stamps = self._stamps(recommender, len(rows))
        checked = self._checked(recommender, rows, stamps)
        found = checked.events
        if len(found) > MAX_EVENTS_A_POST:
            raise CDSRError(f"A post may have {MAX_EVENTS_A_POST:,} events. Send it in parts.")
        if recommender.has_calendar_times:
            _refuse_the_future(found.times, checked.rows)
        types = [None] * len(found.times) if found.types is None else found.types
        own_ids = _one_for_each_event(event_ids, checked.rows)
        events = list(map(Event, found.users, found.items, found.domains, types, found.times.tolist(), own_ids))
        return _PostedEvents(events, len(rows), checked.left_out)

    def items(self, rows: list[Row]) -> Change:
        # An end must fit a launch that another server may just have stored.
        recommender = self._follower.catch_up().recommender
        with in_a_clients_words():
            items = as_items(recommender.check_items(rows)) if rows else []

        def change(writer: Writer) -> Counts:
            writer.add_items(items)
            return {"received": len(rows), "stored": len(items)}

        return change

    def forgetting(self, user: str) -> Change:
        user_id = _checked_id(user, "The user")
        if user_id is None:
            raise CDSRError("Name the user to forget, as in /users/ann.")
        [now] = self._stamps(self._follower.run.recommender, 1).tolist()
        return lambda writer: {"deleted": writer.forget(user_id, now)}

    def _checked(self, recommender: Recommender, rows: list[Row], stamps: np.ndarray) -> CheckedEvents:
        if self._plain_rows is None or self._plain_rows.manifest is not recommender.manifest:
            self._plain_rows = PlainRows(recommender.manifest, recommender.domains)
        if checked := self._plain_rows.events(rows, stamps, recommender.last_time):
            return checked
        with in_a_clients_words():
            return recommender.check_events(rows, stamps)

    def _stamps(self, recommender: Recommender, count: int) -> np.ndarray:
        """The server's time for so many rows. They rise, so that rows keep their order, and none equals another."""
        if recommender.has_calendar_times:
            now, step = time.time_ns(), _MICROSECOND
        else:  # its time is a count, which goes on
            now, step = self._follower.catch_up().recommender.last_time + NANOSECONDS, NANOSECONDS
        first = max(now - now % step, self._last_stamp + step)
        self._last_stamp = first + step * (count - 1)
        return first + step * np.arange(count)


def _checked_id(value: Any, subject: str) -> str | None:
    try:
        return as_id(value)
    except CDSRError as problem:
        raise CDSRError(f"{subject} {problem}") from None


def _event_ids(rows: list[Row], manifest: Mapping[str, Any]) -> list[str | None]:
    item_columns = manifest.get("choices", {}).get("item_column") or ()
    if _EVENT_ID in plain_names(item_columns):  # the items are events, such as concerts
        return [None] * len(rows)
    event_ids = []
    for position, row in enumerate(rows):
        given = next((value for name, value in row.items() if plain(name) == _EVENT_ID), None)
        event_id = _checked_id(given, f"Position {position}: the event_id")
        if event_id and len(event_id) > MAX_EVENT_ID_LENGTH:
            raise CDSRError(f"Position {position}: the event_id is longer than {MAX_EVENT_ID_LENGTH} characters.")
        event_ids.append(event_id)
    return event_ids


def _one_for_each_event(event_ids: list[str | None], rows: np.ndarray) -> list[str | None]:
    """A row may list several items. Its further events get a number after a tab, which no id holds."""
    own_ids = []
    earlier: Counter[int] = Counter()
    for row in rows.tolist():
        event_id = event_ids[row]
        own_ids.append(f"{event_id}\t{earlier[row]}" if event_id and earlier[row] else event_id)
        earlier[row] += 1
    return own_ids


def _refuse_the_future(times: np.ndarray, positions: np.ndarray) -> None:
    is_ahead = times > time.time_ns() + MINUTES_AHEAD * 60 * NANOSECONDS
    if is_ahead.any():
        first = is_ahead.argmax()
        raise CDSRError(
            f"Position {positions[first]}: the time {pd.Timestamp(times[first])} UTC is more than {MINUTES_AHEAD} "
            "minutes ahead of the server's clock. Give it its time zone, or leave it out to take the server's time."
        )
