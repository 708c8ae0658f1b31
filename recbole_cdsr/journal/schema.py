"""The journal's tables. This is a stored format: a change needs a new version, and a way up from each earlier one."""

import secrets
from contextlib import suppress

import sqlalchemy as sql
from sqlalchemy import BigInteger, Column, Integer, String, Text
from sqlalchemy.exc import OperationalError

from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.databases import Database
from recbole_cdsr.journal.entries import EVENTS_TABLE

FORMAT_VERSION = 1
_CREATION_LOCK = 0x43445352  # any number will do for an advisory lock

_metadata = sql.MetaData()


def _position() -> Column[int]:
    """Entries of all kinds share one count. In SQLite, only an INTEGER key is the table's own order."""
    return Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False)


HEAD = sql.Table(
    "recbole_cdsr_journal",
    _metadata,
    Column("journal_id", String(32), primary_key=True),
    Column("format_version", Integer, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("run", Text),
    Column("swaps", BigInteger, nullable=False),
)
EVENTS = sql.Table(
    EVENTS_TABLE,
    _metadata,
    _position(),
    Column("user_id", Text, nullable=False),
    Column("item_id", Text, nullable=False),
    Column("domain", Text, nullable=False),
    Column("event_type", Text),
    Column("timestamp", BigInteger, nullable=False),
    Column("event_id", Text, unique=True),
    Column("fingerprint", String(32), nullable=False, unique=True),
    # An id may be longer than an entry of PostgreSQL's B-trees.
    sql.Index("recbole_cdsr_events_by_user", "user_id", postgresql_using="hash"),
)
ITEMS = sql.Table(
    "recbole_cdsr_items",
    _metadata,
    _position(),
    Column("item_id", Text, nullable=False),
    Column("domain", Text, nullable=False),
    Column("available_from", BigInteger),
    Column("available_until", BigInteger),
    Column("columns", sql.JSON, nullable=False),
)
FORGOTTEN = sql.Table(
    "recbole_cdsr_forgotten",
    _metadata,
    _position(),
    Column("user_id", Text, nullable=False),
    Column("until", BigInteger, nullable=False),
    sql.Index("recbole_cdsr_forgotten_by_user", "user_id", postgresql_using="hash"),
)


def has_journal(database: Database) -> bool:
    with database.connection() as connection:
        return sql.inspect(connection).has_table(HEAD.name)


def create(database: Database) -> None:
    """All the tables or none, however many servers start at once."""
    with database.connection() as connection:
        if database.is_sqlite:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_CREATION_LOCK)))
        inspector = sql.inspect(connection)
        if inspector.has_table(HEAD.name):
            return
        if inspector.has_table(EVENTS.name):
            raise CDSRError(
                f"{database.name} already has a table {EVENTS.name}, which is not a journal's. It is left as it is. "
                f"Give {option('events')} another database."
            )
        _metadata.create_all(connection, checkfirst=False)
        head = {"journal_id": secrets.token_hex(16), "format_version": FORMAT_VERSION, "position": 0, "swaps": 0}
        connection.execute(HEAD.insert(), head)
        connection.commit()


def use_write_ahead_log(database: Database) -> None:
    """SQLite's readers then never wait for its writer. The file keeps the mode."""
    # It fails while another server is making the same change.
    with database.connection() as connection, suppress(OperationalError):
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")


def checked_id(database: Database) -> str:
    """The journal's id, if this release can read it."""
    with database.connection() as connection:
        heads = connection.execute(sql.select(HEAD.c.journal_id, HEAD.c.format_version)).all()
    if len(heads) != 1:
        raise CDSRError(f"The journal in {database.name} is damaged: {HEAD.name} must have one row.")
    [(journal_id, version)] = heads
    if version > FORMAT_VERSION:
        raise CDSRError(
            f"The journal in {database.name} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade recbole-cdsr."
        )
    return journal_id
