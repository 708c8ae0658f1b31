"""Adding to a journal, each event once."""

import hashlib
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.journal.entries import Event, Head, Item
from recbole_cdsr.journal.schema import EVENTS, FORGOTTEN, ITEMS

NEW, REPEATED, BARRED = "new events", "already stored", "events of forgotten users"

_VALUES_A_QUERY = 10_000  # SQLite takes 32,766 parameters
_WANTED: sql.BindParameter[list[str]] = sql.bindparam("wanted", expanding=True)
_WITH_FINGERPRINTS = sql.select(EVENTS.c.fingerprint).where(EVENTS.c.fingerprint.in_(_WANTED))
_WITH_IDS = sql.select(*(EVENTS.c[name] for name in Event._fields)).where(EVENTS.c.event_id.in_(_WANTED))
_CUT_OFFS = sql.select(FORGOTTEN.c.user_id, FORGOTTEN.c.until).where(FORGOTTEN.c.user_id.in_(_WANTED))


class IdTaken(CDSRError):
    """An `event_id` that another event has. Taking it for a retry would lose an event."""


class Writer:
    """Within `Journal.writing`. It has the head's lock, so nothing changes between its reading and its writing."""

    def __init__(self, connection: sql.Connection, head: Head) -> None:
        self._connection = connection
        self.head = head

    def add_events(self, events: Sequence[Event]) -> list[str]:
        """Whether each is NEW, REPEATED or BARRED. After IdTaken, none of the events has been added."""
        fingerprints = [_fingerprint(event) for event in events]
        stored = {row.fingerprint for row in self._select(_WITH_FINGERPRINTS, fingerprints)}
        event_ids = [event.event_id for event in events if event.event_id]
        by_id = {row.event_id: Event(*row) for row in self._select(_WITH_IDS, event_ids)}
        cut_offs = self._cut_offs([event.user_id for event in events])

        verdicts, rows = [], []
        for event, fingerprint in zip(events, fingerprints, strict=True):
            if event.event_id in by_id:
                _refuse_unless_a_retry(event, by_id[event.event_id])
                verdicts.append(REPEATED)
            elif fingerprint in stored:
                verdicts.append(REPEATED)
            elif event.user_id in cut_offs and event.timestamp <= cut_offs[event.user_id]:
                verdicts.append(BARRED)
            else:
                verdicts.append(NEW)
                rows.append(event._asdict() | {"fingerprint": fingerprint})
                stored.add(fingerprint)
                if event.event_id:
                    by_id[event.event_id] = event
        self._append(EVENTS, rows)
        return verdicts

    def add_items(self, items: Sequence[Item]) -> None:
        self._append(ITEMS, [item._asdict() for item in items])

    def forget(self, user_id: str, now: int) -> int:
        """Delete the user's events, bar any that are not later, and return how many were deleted."""
        deletion = EVENTS.delete().where(EVENTS.c.user_id == user_id).returning(EVENTS.c.timestamp)
        times = self._connection.scalars(deletion).all()
        until = max([now, *times, *self._cut_offs([user_id]).values()])
        self._connection.execute(FORGOTTEN.delete().where(FORGOTTEN.c.user_id == user_id))
        self._append(FORGOTTEN, [{"user_id": user_id, "until": until}])
        return len(times)

    def swap_to(self, run: str) -> None:
        self.head = self.head._replace(run=run, swaps=self.head.swaps + 1)

    def _cut_offs(self, user_ids: list[str]) -> dict[str, int]:
        return {row.user_id: row.until for row in self._select(_CUT_OFFS, user_ids)}

    def _select(self, query: Any, wanted: list[str]) -> Sequence[Any]:
        distinct, rows = list(set(wanted)), list[Any]()
        for start in range(0, len(distinct), _VALUES_A_QUERY):
            rows += self._connection.execute(query, {"wanted": distinct[start : start + _VALUES_A_QUERY]}).all()
        return rows

    def _append(self, table: sql.Table, rows: list[dict[str, Any]]) -> None:
        if not rows:
            return
        numbered = [row | {"position": position} for position, row in enumerate(rows, self.head.position + 1)]
        self._connection.execute(table.insert(), numbered)
        self.head = self.head._replace(position=self.head.position + len(rows))


def _fingerprint(event: Event) -> str:
    """Part of the stored format. No id holds a tab."""
    text = "\t".join([event.user_id, event.item_id, event.domain, event.event_type or "", str(event.timestamp)])
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def _refuse_unless_a_retry(event: Event, earlier: Event) -> None:
    """A retry without a time has got a later one from the server."""
    if event._replace(timestamp=earlier.timestamp) != earlier:
        raise IdTaken(
            f"The event_id {event.event_id!r} belongs to an event with another user, item or type, so nothing was "
            "stored. Give each event an id of its own, such as a UUID."
        )
