"""A quick way to check the usual post: a few rows with known columns, whose values no reading rule would touch.

The reader of logs spends milliseconds on a table of one row, and a server gets a hundred of those a second.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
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

_MOST_ROWS, _HEADERS_KEPT = 50, 16
_PLAIN_ROLES = {"user", "item", "domain", "time", "event", TYPES}


class _NotPlain(Exception):
    pass


class PlainRows:
    """For the reading rules of one manifest."""

    def __init__(self, manifest: Mapping[str, Any], domains: list[str]) -> None:
        self.manifest, self._domains = manifest, domains
        self._options = reading_options(manifest, {}, LogOptions)
        ignored = {folded(name) for name in self._options.ignore_events or ()}
        self._types_taken = list(precedents_for_update(manifest).event_types - ignored)
        self._roles_in = lru_cache(_HEADERS_KEPT)(self._find_roles)

    def events(
        self, rows: Sequence[Mapping[str, Any]], default_times: np.ndarray, last_time: int
    ) -> CheckedEvents | None:
        """What `Recommender.check_events` gives, or None for anything that it might change, leave out or refuse."""
        options = self._options
        try:
            columns = self._columns(rows)
            users, items = (_ids(columns[role], options) for role in ("user", "item"))
            domains = _among(columns.get("domain", [_only(self._domains)] * len(rows)), self._domains)
            types = _among(columns.get("event", columns.get(TYPES, [])), self._types_taken)
            times = _times(columns["time"], options) if "time" in columns else default_times
            check_clock(np.array([last_time]), times, options)
        except (_NotPlain, CDSRError):
            return None
        # A run without types takes those that its logs had, and keeps none.
        kept_types = types if "event_types" in self.manifest else None
        return CheckedEvents(Events(users, domains, items, times, kept_types), np.arange(len(rows)), {})

    def _columns(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, list]:
        """The values of each role."""
        if not 0 < len(rows) <= _MOST_ROWS or self.manifest.get("choices", {}).get("min_rating") is not None:
            raise _NotPlain
        for row in rows:
            if row.keys() != rows[0].keys() or any(isinstance(value, dict | list) for value in row.values()):
                raise _NotPlain
        return {role: [row[name] for row in rows] for role, name in self._roles_in(tuple(rows[0])).items()}

    def _find_roles(self, header: tuple[str, ...]) -> dict[str, str]:
        """The column of each."""
        options = self._options
        needed = ["user", "item", "event"] if "event_types" in self.manifest else ["user", "item"]
        others = [role for role in ("event", "quantity") if role not in needed]
        noticed = [role for role in others if options.names_given(role) != NO_COLUMN]
        positions = LogColumns(needed, ["time", "domain", *noticed], options).resolve(header, "A row")
        if not positions.keys() <= _PLAIN_ROLES:
            raise _NotPlain
        return {role: header[position] for role, position in positions.items()}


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


def _times(values: list[Any], options: LogOptions) -> np.ndarray:
    cells = Cells(objects(values), "time", str).scalars()
    if cells.values.null_count:
        raise _NotPlain
    return times_in(cells, options)
