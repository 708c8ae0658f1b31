"""Logs that are given by a database URL, of which a server's journal also has items and people to forget.

A data set's manifest records how far it has read, so that an update or a server reads only the rest:

    "journal": {"id": "9f2c...", "position": 18204, "latest": 1719792000000000000}

`latest` is the time of the latest event that came from a journal. A server has vouched for it, so it is no stray.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.availability import END, LAUNCH
from recbole_cdsr.ingest.columns import COLUMN, MAX_EVENTS
from recbole_cdsr.ingest.ids import folded
from recbole_cdsr.ingest.reading import Sources, each_source
from recbole_cdsr.ingest.urls import DatabaseTable, is_url
from recbole_cdsr.journal.entries import EVENTS_TABLE, Event, Item


@dataclass(frozen=True)
class JournalLog(DatabaseTable):
    """What a data set lacks of a journal."""

    journal_id: str
    position: int
    events: pd.DataFrame = field(repr=False)
    """As `event_frame` gives them."""
    items: list[Item] = field(repr=False)
    forgotten: dict[str, int] = field(repr=False)

    def within(self, domains: Collection[str], dropped: Counter[str]) -> "JournalLog":
        """Without what servers took under a run with further domains."""
        own = {folded(domain) for domain in domains}
        others = [name for name in self.events["domain"].unique() if folded(name) not in own]
        is_other = self.events["domain"].isin(others)
        dropped["events of other domains"] += int(is_other.sum())
        items = [item for item in self.items if folded(item.domain) in own]
        return replace(self, events=self.events[~is_other], items=items)

    def recorded_in(self, manifest: dict[str, Any]) -> dict[str, Any]:
        record = manifest.get("journal", {}) | {"id": self.journal_id, "position": self.position}
        if len(self.events):
            latest = int(self.events["timestamp"].max())
            record["latest"] = max(latest, record.get("latest", latest))
        return manifest | {"journal": record}


def position_in(manifest: Mapping[str, Any], journal_id: str) -> int:
    """How far the data set has read this journal."""
    record = manifest.get("journal", {})
    return record["position"] if record.get("id") == journal_id else 0


def event_frame(events: Sequence[Event]) -> pd.DataFrame:
    frame = pd.DataFrame(events, columns=Event._fields).drop(columns="event_id")
    return frame.astype(dict.fromkeys(frame.columns, "str") | {"timestamp": "int64"})


def as_listing(items: Iterable[Item]) -> pd.DataFrame:
    """As `read_items` gives it. Where an item was posted several times, each cell has the latest value."""
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    spellings: dict[str, str] = {}
    for item in items:
        cells = {spellings.setdefault(name.casefold(), COLUMN + name): text for name, text in item.columns.items()}
        times = {LAUNCH: item.available_from, END: item.available_until}
        row = rows.setdefault((folded(item.domain), item.item_id), {"domain": item.domain, "item_id": item.item_id})
        row.update(cells | {name: time for name, time in times.items() if time is not None})

    listing = {name: pd.array([row[name] for row in rows.values()], "str") for name in ("domain", "item_id")}
    further = {name: pd.array([row.get(name, "") for row in rows.values()], "str") for name in spellings.values()}
    for name in (LAUNCH, END):
        if any(name in row for row in rows.values()):
            further[name] = pd.array([row.get(name) for row in rows.values()], "Int64")
    return pd.DataFrame(listing | {"listed": True} | further)


def as_items(listing: pd.DataFrame) -> list[Item]:
    """The rows of a result of `read_items`, without their empty cells."""
    items = []
    for row in listing.to_dict("records"):
        columns = {name.removeprefix(COLUMN): text for name, text in row.items() if name.startswith(COLUMN) and text}
        items.append(Item(row["item_id"], row["domain"], row.get(LAUNCH), row.get(END), columns))
    return items


def with_databases(sources: Sources | None, table: str | None, manifest: Mapping[str, Any]) -> Any:
    """The logs, with a table of its database in place of each URL. A journal is read at once, up to its head."""
    if isinstance(sources, Mapping):
        return {domain: with_databases(logs, table, manifest) for domain, logs in sources.items()}
    if isinstance(sources, list | tuple):
        return [with_databases(log, table, manifest) for log in sources]
    if not (isinstance(sources, str) and is_url(sources)):
        return sources
    return _opened(DatabaseTable(sources, table or EVENTS_TABLE), manifest)


def refuse_a_table_without_a_url(table: str | None, *sources: Sources | None) -> None:
    if table is not None and not any(is_url(log) for logs in sources for _, log in each_source(logs)):
        raise CDSRError(f"{option('table')} names a table of a database. Give a log as a URL: sqlite:///shop.db.")


def journal_among(sources: Sources | None) -> JournalLog | None:
    """In a result of `with_databases`."""
    journals = [(domain, log) for domain, log in each_source(sources) if isinstance(log, JournalLog)]
    if not journals:
        return None
    (domain, journal), *others = journals
    if others or domain is not None:
        raise CDSRError(f"{journal} is a server's journal, with domains of its own. Give one, as {option('log')}.")
    return journal


def _opened(table: DatabaseTable, manifest: Mapping[str, Any]) -> DatabaseTable:
    try:
        from recbole_cdsr.ingest.databases import Database
        from recbole_cdsr.journal.schema import has_journal
        from recbole_cdsr.journal.store import Journal
    except ModuleNotFoundError as error:
        raise CDSRError(f'Reading a database needs {error.name}. In the clone, run: pip install ".[serve]"') from None

    database = Database(table.url)
    try:
        if table.name.lower() != EVENTS_TABLE or not has_journal(database):
            return table
        journal = Journal(database)
        start = position_in(manifest, journal.id)
        end = max(start, journal.head().position)
        frames, items = [event_frame([])], []
        forgotten: dict[str, int] = {}
        for entries, _ in journal.pages(start, end):
            frames.append(event_frame(entries.events))
            items += entries.items
            forgotten |= entries.forgotten
            if sum(map(len, frames)) > MAX_EVENTS:
                raise CDSRError(f"{table} passes the limit of {MAX_EVENTS:,} events. Delete the oldest ones.")
        return JournalLog(table.url, table.name, journal.id, end, pd.concat(frames), items, forgotten)
    finally:
        database.close()
