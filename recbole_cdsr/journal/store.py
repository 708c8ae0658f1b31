"""Opening a journal, and reading it.

A database's own ids are drawn before a commit, so row 8 can become visible before row 7, and a reader that has seen 8
would never get 7. Here each writer locks the one row of the head, and numbers its entries on from the head's position.
Entries therefore become visible in the order of their positions, and one number says what a reader or a run has.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import sqlalchemy as sql

from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.databases import Database, DatabaseError
from recbole_cdsr.journal import schema
from recbole_cdsr.journal.entries import Entries, Event, Head, Item
from recbole_cdsr.journal.schema import EVENTS, FORGOTTEN, HEAD, ITEMS
from recbole_cdsr.journal.writer import Writer

_POSITIONS_PER_PAGE = 50_000


def _in_range(table: sql.Table, names: tuple[str, ...]) -> Any:
    is_in_range = (table.c.position > sql.bindparam("after")) & (table.c.position <= sql.bindparam("until"))
    return sql.select(*(table.c[name] for name in names)).where(is_in_range).order_by(table.c.position)


_THE_HEAD = sql.select(*(HEAD.c[name] for name in Head._fields))
_LOCK_THE_HEAD = HEAD.update().values(position=HEAD.c.position).returning(*_THE_HEAD.selected_columns)
_EVENTS_IN_RANGE = _in_range(EVENTS, Event._fields)
_ITEMS_IN_RANGE = _in_range(ITEMS, Item._fields)
_FORGOTTEN_IN_RANGE = _in_range(FORGOTTEN, ("user_id", "until"))
# A server that freezes while it has the head must not stop the others for long.
_POSTGRESQL_WRITE = (
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
    "SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '10s'"
)


class Journal:
    """It may be used from several threads. Each method raises DatabaseError when the database fails."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.name = database.name
        self.id = schema.checked_id(database)

    @classmethod
    def open(cls, url: str) -> Self:
        """For a server. The tables are made if the database has none."""
        database = Database(url, may_create=True)
        try:
            if database.engine.dialect.name not in ("sqlite", "postgresql"):
                raise CDSRError(f"A journal is kept in SQLite or PostgreSQL. Give {option('events')} one of these.")
            if database.is_sqlite:
                sql.event.listen(database.engine, "connect", _prepare_sqlite)
            if not schema.has_journal(database):
                schema.create(database)
            if database.is_sqlite:
                schema.use_write_ahead_log(database)
            return cls(database)
        except BaseException:
            database.close()
            raise

    def close(self) -> None:
        self._database.close()

    def head(self) -> Head:
        with self._database.connection() as connection:
            return self._own(connection.execute(_THE_HEAD).first())

    def pages(self, after: int, until: int) -> Iterator[tuple[Entries, int]]:
        """The entries past one position and up to another, a page at a time, each with the position that it reaches."""
        for start in range(after, until, _POSITIONS_PER_PAGE):
            end = min(start + _POSITIONS_PER_PAGE, until)
            yield self._entries(start, end), end

    def _entries(self, after: int, until: int) -> Entries:
        bounds = {"after": after, "until": until}
        with self._database.connection() as connection:
            events = [Event(*row) for row in connection.execute(_EVENTS_IN_RANGE, bounds).all()]
            if len(events) == until - after:  # no position is left for anything else
                return Entries({}, [], events)
            items = [Item(*row) for row in connection.execute(_ITEMS_IN_RANGE, bounds).all()]
            forgotten = {user: time for user, time in connection.execute(_FORGOTTEN_IN_RANGE, bounds).all()}  # noqa: C416
        return Entries(forgotten, items, events)

    @contextmanager
    def writing(self, after: int = 0) -> Iterator[Writer]:
        """One transaction, which is on disk when the block has ended.

        Its entries come `after` that position even where the database has gone back to a backup. Whoever had read
        further would otherwise pass them over.
        """
        with self._database.connection() as connection:
            if not self._database.is_sqlite:
                connection.exec_driver_sql(_POSTGRESQL_WRITE)
            head = self._own(connection.execute(_LOCK_THE_HEAD).first())
            writer = Writer(connection, head._replace(position=max(head.position, after)))
            yield writer
            connection.execute(HEAD.update(), writer.head._asdict())
            connection.commit()

    def _own(self, row: Any) -> Head:
        if row is None or row.journal_id != self.id:
            raise DatabaseError(f"The journal in {self.name} was replaced by another. Start the server again.")
        return Head(*row)


def _prepare_sqlite(connection: Any, _: Any) -> None:
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA secure_delete=ON")  # a forgotten user's rows are overwritten
