"""SQL databases, through SQLAlchemy. This module is imported only when a URL is given."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.ingest.cells import Values, objects, values_of
from recbole_cdsr.ingest.columns import Wanted
from recbole_cdsr.ingest.parts import Part
from recbole_cdsr.ingest.urls import DatabaseTable, is_url, without_secrets

_ROWS_PER_FETCH = 20_000
_EXAMPLES = "such as sqlite:///shop.db or postgresql://user@host/shop"
# Without these, a host that has vanished would keep a caller waiting for many minutes.
_POSTGRESQL_TIMEOUTS = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "10"}


class DatabaseError(CDSRError):
    """The database cannot be reached, or has refused a statement."""


class Database:
    def __init__(self, url: str, may_create: bool = False) -> None:
        """With `may_create`, a SQLite file need not exist yet."""
        if not is_url(url):
            raise CDSRError(f"A database is named by its URL, {_EXAMPLES}.")
        self.name = without_secrets(url)
        try:
            self._url = _with_defaults(sql.make_url(url))
            self.engine = sql.create_engine(self._url, hide_parameters=True)
        except (ArgumentError, ValueError):
            # What could not be parsed may be a password in the wrong place.
            scheme = url.partition("://")[0]
            raise CDSRError(f"The URL that begins with {scheme}:// is not one of a database, {_EXAMPLES}.") from None
        except ImportError as error:
            cure = 'pip install ".[serve]"' if error.name == "psycopg" else "it"
            raise CDSRError(f"{self.name} needs the driver {error.name}. Install {cure}.") from None
        if self.is_sqlite:
            self._check_file(may_create)

    @property
    def is_sqlite(self) -> bool:
        return self.engine.dialect.name == "sqlite"

    def _check_file(self, may_create: bool) -> None:
        path = self._url.database
        if not path or path == ":memory:" or self._url.query.get("mode") == "memory":
            raise CDSRError(f"{self.name} names no file. Write it as sqlite:///shop.db.")
        if not (may_create or "uri" in self._url.query or os.path.isfile(path)):
            raise CDSRError(f"There is no file {path}. An absolute path follows four slashes: sqlite:////data/shop.db.")

    @contextmanager
    def connection(self) -> Iterator[sql.Connection]:
        """What is not committed in the block is rolled back. A fault of the database becomes a DatabaseError."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            reason = str(error.orig if isinstance(error, DBAPIError) else error).strip().partition("\n")[0]
            for secret in (self._url.password, *self._url.normalized_query.get("password", ())):
                if secret:
                    reason = reason.replace(secret, "***")
            raise DatabaseError(f"Cannot use {self.name}: {reason.rstrip('.')}.") from None

    def close(self) -> None:
        self.engine.dispose()


def _with_defaults(url: sql.URL) -> sql.URL:
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    if url.drivername.startswith("postgresql+psycopg"):
        url = url.set(query={**_POSTGRESQL_TIMEOUTS, **url.query})
    return url


def read_database_table(given: DatabaseTable, wanted: Wanted) -> Iterator[Part]:
    """The wanted columns of a table or a view, in the order of its primary key if it has one."""
    database = Database(given.url)
    try:
        with database.connection() as connection:
            name, schema = _found(connection, given.name, database.name)
            table = sql.table(name, schema=schema)
            header = list(connection.execute(sql.select(sql.text("*")).select_from(table).where(sql.false())).keys())
            positions = wanted.resolve(header, given)
            key = sql.inspect(connection).get_pk_constraint(name, schema)["constrained_columns"]
            # Columns without a type give what the driver has, so SQLite's dates are read as a file's would be.
            columns: list[Any] = [sql.column(header[position]) for position in positions.values()]
            query = sql.select(*columns).select_from(table).order_by(*map(sql.column, key))
            result = connection.execute(query, execution_options={"stream_results": True})
            first = 1
            for rows in result.partitions(_ROWS_PER_FETCH):
                values = dict(zip(positions, map(_as_values, zip(*rows, strict=True)), strict=True))
                yield Part(values, given, "row", range(first, first + len(rows)))
                first += len(rows)
    finally:
        database.close()


def _found(connection: sql.Connection, given: str, database: str) -> tuple[str, str | None]:
    """The table's name, and its schema if it was given as SCHEMA.TABLE."""
    inspector = sql.inspect(connection)
    if inspector.has_table(given):
        return given, None
    schema, _, name = given.rpartition(".")
    if schema in inspector.get_schema_names() and inspector.has_table(name, schema):
        return name, schema
    known = [*inspector.get_table_names(), *inspector.get_view_names()]
    raise unknown("table", given, known, f"Name one of {database} with {option('table')}.")


def _as_values(column: Sequence[Any]) -> Values:
    """A column of mixed types, as SQLite allows, stays one of objects. Arrow would round its integers."""
    types = set(map(type, column)) - {type(None)}
    if len(types) > 1 or not types <= {str, int, float, datetime}:
        return objects(column)
    try:
        values = pa.array(column)
    except OverflowError:
        return objects(column)
    if pa.types.is_timestamp(values.type) and values.type.tz:
        values = values.cast(pa.timestamp("us", "UTC"))
    return values_of(values)
