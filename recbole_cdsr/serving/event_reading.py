"""Reading the events that reach a running recommender, as an update reads its log."""

from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.datasets import event_types
from recbole_cdsr.datasets.atomic import TRAIN
from recbole_cdsr.datasets.logs import Columns, LogReader, kept_rows
from recbole_cdsr.datasets.plausibility import check_clock
from recbole_cdsr.datasets.reading_rules import precedents_for_update, reading_options
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.cells import objects
from recbole_cdsr.ingest.columns import Wanted
from recbole_cdsr.ingest.ids import Ids, domain_numbers, folded
from recbole_cdsr.ingest.reading import LogOptions, Sources
from recbole_cdsr.serving.events import CheckedEvents, Events

ROW_COLUMN = "position among the posted rows"


class _RowOptions(LogOptions):
    row_column: list[str] = [ROW_COLUMN]  # noqa: RUF012
    """Each row's position is read as one more id, and so stays with its events."""


class EventReader:
    """It changes nothing, and its cost does not follow the stored events."""

    def __init__(self, manifest: Mapping[str, Any], domains: list[str], stored: Container[str], last_time: int) -> None:
        """`stored` is as in `as_id`. New times must be on the scale of `last_time`."""
        self._manifest, self._domains, self._stored, self._last_time = manifest, domains, stored, last_time

    def read(
        self, logs: Sources | None, options: LogOptions, known: Mapping[str, Collection[str]], left_out: Counter[str]
    ) -> Events:
        """`known` has the stored ids by role, by which a file that was cut short is noticed."""
        columns = self._columns(logs, options, [], known, left_out)
        self._check_clocks(columns, options)
        return self._events(columns)

    def read_rows(self, rows: Sequence[Mapping[str, Any]], default_times: np.ndarray | int) -> CheckedEvents:
        """Rows as JSON gives them. One without a time gets its default."""
        options = reading_options(self._manifest, {}, _RowOptions)
        frame, has_time = self._frame_of(rows, options)
        left_out: Counter[str] = Counter()
        columns = self._columns(frame if len(rows) else None, options, ["row"], {}, left_out)
        if not columns:
            return CheckedEvents(Events.none(), np.empty(0, np.int64), dict(+left_out))
        positions = columns["row"].names.astype(np.int64)[columns["row"].codes]
        defaults = np.broadcast_to(default_times, len(rows))
        columns["time"] = np.where(has_time[positions], columns["time"], defaults[positions])
        self._check_clocks(columns, options)
        return CheckedEvents(replace(self._events(columns), logs=None), positions, dict(+left_out))

    def _frame_of(self, rows: Sequence[Mapping[str, Any]], options: LogOptions) -> tuple[pd.DataFrame, np.ndarray]:
        """With marks on the rows that have a time. The others borrow one, so that all can be read together."""
        wanted = Wanted((), ["time"], options)
        time_keys: dict[tuple[str, ...], str | None] = {}
        flat_rows, times = [], []
        for position, row in enumerate(rows):
            row = flattened(row, position)
            header = tuple(row)
            if header not in time_keys:
                found = wanted.resolve(header, f"Row {position}")
                time_keys[header] = header[found["time"]] if found else None
            time_key = time_keys[header]
            times.append(None if time_key is None else row.pop(time_key))
            flat_rows.append(row)
        has_time = np.array([time is not None for time in times], dtype=bool)
        borrowed = times[has_time.argmax()] if has_time.any() else self._last_time
        frame = pd.DataFrame(flat_rows, dtype=object)
        frame = frame.drop(columns=frame.columns[wanted.candidates("time", frame.columns)])
        frame[ROW_COLUMN] = np.arange(len(rows))
        column = objects([borrowed if time is None else time for time in times])
        frame["timestamp"] = column if has_time.any() else pd.to_datetime(column.astype(np.int64), utc=True)
        return frame, has_time

    def _columns(
        self,
        logs: Sources | None,
        options: LogOptions,
        roles: list[str],
        known: Mapping[str, Collection[str]],
        left_out: Counter[str],
    ) -> Columns:
        min_rating = self._manifest.get("choices", {}).get("min_rating")
        if min_rating is not None:
            roles = [*roles, "rating"]
        if "event_types" in self._manifest:
            roles = [*roles, "event"]
        precedents = precedents_for_update(self._manifest)
        known = {**known, "domain": self._domains, "event": precedents.event_types}
        only_domain = self._domains[0] if len(self._domains) == 1 else None
        reader = LogReader(options, roles, only_domain, precedents, known, self._stored, left_out)
        columns = reader.read({TRAIN: logs})
        if not options.insist:
            event_types.refuse_further_types(reader.unasked_types, precedents.event_types)
        if "rating" in columns:
            is_liked = columns.pop("rating") >= min_rating
            columns = kept_rows(columns, is_liked, f"rating below {min_rating}", left_out)
        return columns

    def _check_clocks(self, columns: Columns, options: LogOptions) -> None:
        if options.insist:
            return
        for log in np.unique(columns.get("log", ())):
            check_clock(np.array([self._last_time]), columns["time"][columns["log"] == log], options)

    def _events(self, columns: Columns) -> Events:
        if not columns:
            return Events.none()
        advice = "A new domain needs a new build, and training from nothing."
        numbers = domain_numbers(columns["domain"].names, self._domains, advice=advice)
        domains = objects(self._domains)[numbers[columns["domain"].codes]]
        types = None
        if "event" in columns:
            event_types.with_more(self._manifest, columns["event"])  # which refuses too many
            types = objects([folded(name) for name in columns["event"].names])[columns["event"].codes]
        users, items = (_spelt_out(columns[role]) for role in ("user", "item"))
        return Events(users, domains, items, columns["time"], types, columns["log"])


def flattened(row: Any, position: int) -> dict[str, Any]:
    """With dotted names for what is nested, as in a file of JSON lines."""
    if not isinstance(row, Mapping):
        raise CDSRError(f"Row {position} must be an object with a key for each column.")
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": each for inner, each in flattened(value, position).items()}
        else:
            flat[key] = value
    return flat


def _spelt_out(ids: Ids) -> np.ndarray:
    return ids.names[ids.codes]
