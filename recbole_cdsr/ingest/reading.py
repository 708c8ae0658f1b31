"""One log, as checked events."""

import re
from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator

from recbole_cdsr.config.settings import ListOf
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest import returns
from recbole_cdsr.ingest.cells import NUMBER, Cells, mask
from recbole_cdsr.ingest.columns import NO_COLUMN
from recbole_cdsr.ingest.cut_files import refuse_if_cut
from recbole_cdsr.ingest.ids import PLACEHOLDERS, Ids, as_id, read_ids
from recbole_cdsr.ingest.log_columns import LogColumns
from recbole_cdsr.ingest.return_marks import without_marked
from recbole_cdsr.ingest.tables import Table, TableOptions, read_table
from recbole_cdsr.ingest.times import TimeOptions, parse_times

Log: TypeAlias = Table
Logs: TypeAlias = Log | list[Log]
Sources: TypeAlias = Logs | Mapping[str, Logs]
INCOMPLETE = "rows with a missing value"
UNASKED_TYPES = "unasked types"
_NO_LABEL = ("NULL", "null", "nan", "NaN", "<NA>", "#N/A")  # as a domain or an event type. NA may be a region
SPLIT_NAMES = (("train", "training"), ("valid", "validation", "val", "dev"), ("test",))


Name = Annotated[str, BeforeValidator(lambda value: as_id(value) or "")]


class LogOptions(TableOptions, TimeOptions):
    drop_incomplete: bool = False
    missing_ids: ListOf[Name] | None = None
    ignore_events: ListOf[Name] | None = None
    insist: bool = False


@dataclass
class Precedents:
    """What a data set's earlier logs showed, which a small later one may not."""

    placeholders: dict[str, set[str]] = field(default_factory=dict)
    """By role, the words such as NULL that stand for nobody."""
    event_types: set[str] = field(default_factory=set)
    """The types that the data set takes, folded."""
    any_placeholder: bool = False
    """Whether every such word stands for nobody, unless it is a stored id."""

    def judge(self, ids: Ids, role: str, stored: Container[str]) -> list[str]:
        """The words among `ids` that stand for nobody. The verdict holds from now on."""
        verdicts = self.placeholders.setdefault(role, set())
        verdicts.update(ids.placeholders(stored))
        words = PLACEHOLDERS if self.any_placeholder else {word.lower() for word in verdicts}
        if not words:
            return []
        return [name for name in ids.names if name in verdicts or (name.lower() in words and name not in stored)]


def each_source(sources: Sources | None) -> Iterator[tuple[str | None, Log]]:
    """Each table, with the domain that it was given for, if any."""
    by_domain: Mapping[Any, Any] = sources if isinstance(sources, Mapping) else {None: sources}
    for domain, logs in by_domain.items():
        name = None
        with suppress(CDSRError):
            name = as_id(domain)
        if domain is not None and not (name and name.isprintable()):
            raise CDSRError(f"{domain!r} cannot name a domain.")
        for log in logs if isinstance(logs, list | tuple) else [] if logs is None else [logs]:
            yield name, log


def too_frequent(word: str, role: str) -> str:
    return f" {word!r} is too frequent for one {role}; if it is one, give {option('missing_ids', '')}."


def _ratings(cells: Cells, _: LogOptions) -> np.ndarray:
    numerals = cells.numerals()
    cells.refuse(~mask(pc.match_substring_regex(numerals, NUMBER)), "is not a number.")
    return numerals.cast(pa.float64()).to_numpy()


def _splits(cells: Cells, _: LogOptions) -> np.ndarray:
    codes, names = cells.distinct()
    known = {name: split for split, spellings in enumerate(SPLIT_NAMES) for name in spellings}
    splits = np.array([known.get(str(name).lower(), -1) for name in names], np.int8)[codes]
    cells.refuse(splits < 0, "is not train, valid or test.")
    return splits


def times_in(cells: Cells, options: LogOptions) -> np.ndarray:
    """Plain numbers cannot be meant for a layout such as %d/%m/%Y, which a data set may have from its other logs."""
    separators = re.sub(r"%.|\d", "", options.time_format or "")
    if separators not in ("", "."):
        is_text = cells.values.type == pa.large_string()
        if not is_text or pc.all(pc.match_substring_regex(cells.values, NUMBER)).as_py():
            options = options.model_copy(update={"time_format": None})
    return parse_times(cells, options)


# The column of any other role holds ids.
_PARSERS = {"time": times_in, "rating": _ratings, "split": _splits}


def read_log(
    log: Log,
    options: LogOptions,
    extra_roles: Sequence[str],
    skipped: Counter[str],
    optional: Sequence[str] = (),
    stored: Container[str] = (),
    precedents: Precedents | None = None,
    known: Mapping[str, Collection[str]] | None = None,
) -> dict[str, Any]:
    """`user`, `item` and any `domain` or `event` as `Ids`; `time` (nanoseconds) and any `rating` as arrays, and any
    `split` as an index in SPLIT_NAMES. Event types that the log has though no role asks for them are UNASKED_TYPES.

    `skipped` counts the rows that are left out, returns among them. `stored` is as in `as_id`.
    With `known`, as in `refuse_if_cut`, the log is an export, which may have been cut short.
    """
    precedents = precedents or Precedents()
    roles = ["user", "item", "time", *extra_roles]
    if "event" in roles and options.event_column == NO_COLUMN:
        raise CDSRError(f"Event types are needed here, so {option('event_column')} cannot be empty.")
    noticed = [
        role for role in ("event", "quantity") if role not in roles and getattr(options, f"{role}_column") != NO_COLUMN
    ]
    table = read_table(log, LogColumns(roles, [*optional, *noticed], options), options, skipped)
    if known is not None and not options.insist:
        refuse_if_cut(log, table, known, options.encoding)

    types = _types_in(table, precedents)
    is_wanted = _wanted_rows(table, types, options, precedents, skipped)
    table = {role: cells.keep(is_wanted) for role, cells in table.items() if role in (*roles, *optional)}
    columns, is_whole = _whole_rows(table, options, stored, precedents, skipped)
    if types is not None and "event" not in table:
        columns[UNASKED_TYPES] = types[np.flatnonzero(is_wanted)[is_whole]]
    return columns


def _types_in(table: Mapping[str, Cells], precedents: Precedents) -> Ids | None:
    for role in ("event", returns.TYPES):
        if role in table:
            return returns.folded_types(table[role])
    if returns.PERHAPS_TYPES in table:
        values = returns.folded_types(table[returns.PERHAPS_TYPES])
        if returns.could_be_types(values.names, precedents.event_types):
            return values
    return None


def _wanted_rows(
    table: Mapping[str, Cells], types: Ids | None, options: LogOptions, precedents: Precedents, skipped: Counter[str]
) -> np.ndarray:
    """All but returns and ignored types. Those need not be whole, as a page view has no item."""
    is_wanted = np.ones(len(table["user"].values), bool)
    if types is not None:
        is_wanted = ~returns.of_ignored_types(types, options.ignore_events or [], precedents.event_types, skipped)
    quantities = table.get("quantity") or table.get(returns.QUANTITIES)
    if quantities is not None:
        is_return = is_wanted & returns.are_negative(quantities)
        if is_return.any():
            skipped[returns.NEGATIVE] += int(is_return.sum())
        is_wanted &= ~is_return
    return without_marked(table, is_wanted, options, "" in (options.ignore_events or ()), skipped)


def _whole_rows(
    table: Mapping[str, Cells],
    options: LogOptions,
    stored: Container[str],
    precedents: Precedents,
    skipped: Counter[str],
) -> tuple[dict[str, Any], np.ndarray]:
    """The values of the rows that miss none, and which rows these are."""
    columns: dict[str, Any] = {}
    missing = {}
    cure = f"Fill it in, or leave such rows out with {option('drop_incomplete', True)}."
    for role, cells in table.items():
        if role in _PARSERS:
            columns[role] = cells.scalars()
            missing[role] = mask(columns[role].values.is_null())
            continue
        ids = read_ids(cells, stored)
        if role not in ("user", "item"):
            nobody = [name for name in ids.names if name in _NO_LABEL and name not in stored]
        elif options.missing_ids is not None:
            nobody = options.missing_ids
        else:
            nobody = precedents.judge(ids, role, stored)
            cure += too_frequent(nobody[0], role) if nobody else ""
        columns[role] = ids.without(nobody) if nobody else ids
        missing[role] = columns[role].codes < 0

    gaps = np.sum(list(missing.values()), axis=0, dtype=np.int8)
    is_whole, is_empty = gaps == 0, gaps == len(table)
    if not is_whole.all():
        if not options.drop_incomplete:
            for role, cells in table.items():
                cells.refuse(missing[role] & ~is_empty, f"is missing. {cure}")
        skipped.update({"empty rows": int(is_empty.sum()), INCOMPLETE: int((~is_whole & ~is_empty).sum())})
        columns = {role: each.keep(is_whole) if role in _PARSERS else each[is_whole] for role, each in columns.items()}
    parsed = {role: _PARSERS[role](each, options) if role in _PARSERS else each for role, each in columns.items()}
    return parsed, is_whole
