"""A quick way to check the usual post: a few rows with known columns, whose values no reading rule would touch.

The reader of logs spends milliseconds on a table of one row, and a server gets a hundred of those a second.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recbole_cdsr.datasets.plausibility import check_clock
from recbole_cdsr.datasets.reading_rules import precedents_for_update, reading_options
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.cells import Cells, objects
from recbole_cdsr.ingest.columns import NO_COLUMN
from recbole_cdsr.ingest.ids import PLACEHOLDERS, as_id, folded
from recbole_cdsr.ingest.log_columns import LogColumns
from recbole_cdsr.ingest.reading import LogOptions, times_in
from recbole_cdsr.ingest.returns import TYPES
from recbole_cdsr.serving.events import CheckedEvents, Events
from recbole_cdsr.serving.recommender import Recommender

_MOST_ROWS = 50
_PLAIN_ROLES = {"user", "item", "domain", "time", "event", TYPES}


class _NotPlain(Exception):
    pass


def plain_events(
    recommender: Recommender, rows: Sequence[Mapping[str, Any]], default_times: np.ndarray
) -> CheckedEvents | None:
    """What `check_events` gives, or None for anything that it might change, leave out or refuse."""
    manifest, domains = recommender.manifest, recommender.domains
    try:
        options = reading_options(manifest, {}, LogOptions)
        columns = _columns(rows, manifest, options)
        users, items = (_ids(columns[role], options) for role in ("user", "item"))
        own_domains = _among(columns.get("domain", [_only(domains)] * len(rows)), domains)
        types = _types(columns, manifest, options)
        times = _times(columns["time"], options) if "time" in columns else default_times
        check_clock(np.array([recommender.last_time]), times, options)
    except (_NotPlain, CDSRError):
        return None
    return CheckedEvents(Events(users, own_domains, items, times, types), np.arange(len(rows)), {})


def _columns(rows: Sequence[Mapping[str, Any]], manifest: Mapping[str, Any], options: LogOptions) -> dict[str, list]:
    """The values of each role."""
    if not 0 < len(rows) <= _MOST_ROWS or manifest.get("choices", {}).get("min_rating") is not None:
        raise _NotPlain
    for row in rows:
        if row.keys() != rows[0].keys() or any(isinstance(value, dict | list) for value in row.values()):
            raise _NotPlain
    needed = ["user", "item", "event"] if "event_types" in manifest else ["user", "item"]
    noticed = [role for role in ("event", "quantity") if options.names_given(role) != NO_COLUMN and role not in needed]
    header = list(rows[0])
    positions = LogColumns(needed, ["time", "domain", *noticed], options).resolve(header, "A row")
    if not positions.keys() <= _PLAIN_ROLES:
        raise _NotPlain
    return {role: [row[header[position]] for row in rows] for role, position in positions.items()}


def _ids(values: list[Any], options: LogOptions) -> np.ndarray:
    names = [str(value) for value in values]
    for value, name in zip(values, names, strict=True):
        if as_id(value) != name or name.lower() in PLACEHOLDERS or name in (options.missing_ids or ()):
            raise _NotPlain
    return objects(names)


def _only(domains: list[str]) -> str | None:
    return domains[0] if len(domains) == 1 else None


def _among(values: list[Any], known: Sequence[str]) -> np.ndarray:
    if not all(value in known for value in values):
        raise _NotPlain
    return objects(values)


def _types(columns: Mapping[str, list], manifest: Mapping[str, Any], options: LogOptions) -> np.ndarray | None:
    """A run without types takes those that its logs had, and keeps none."""
    ignored = {folded(name) for name in options.ignore_events or ()}
    taken = list(precedents_for_update(manifest).event_types - ignored)
    types = _among(columns.get("event", columns.get(TYPES, [])), taken)
    return types if "event_types" in manifest else None


def _times(values: list[Any], options: LogOptions) -> np.ndarray:
    cells = Cells(objects(values), "time", str).scalars()
    if cells.values.null_count:
        raise _NotPlain
    return times_in(cells, options)
