"""One log, as checked events."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator

from recbole_cdsr.config.settings import ListOf
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.cells import NUMBER, Cells, mask
from recbole_cdsr.ingest.columns import Wanted
from recbole_cdsr.ingest.ids import as_id, read_ids
from recbole_cdsr.ingest.tables import Table, TableOptions, read_table
from recbole_cdsr.ingest.times import TimeOptions, parse_times

Log: TypeAlias = Table
Logs: TypeAlias = Log | list[Log]
Sources: TypeAlias = Logs | Mapping[str, Logs]
INCOMPLETE = "rows with a missing value"
_NO_LABEL = ("NULL", "null", "nan", "NaN", "<NA>", "#N/A")  # as a domain or an event type. NA may be a region
SPLIT_NAMES = (("train", "training"), ("valid", "validation", "val", "dev"), ("test",))


Name = Annotated[str, BeforeValidator(lambda value: as_id(value) or "")]


class LogOptions(TableOptions, TimeOptions):
    drop_incomplete: bool = False
    missing_ids: ListOf[Name] | None = None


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


# The column of any other role holds ids.
_PARSERS = {"time": parse_times, "rating": _ratings, "split": _splits}


def read_log(
    log: Log,
    options: LogOptions,
    extra_roles: Sequence[str],
    skipped: Counter[str],
    optional: Sequence[str] = (),
    stored: Container[str] = (),
) -> dict[str, Any]:
    """`user`, `item` and any `domain` or `event` as `Ids`; `time` (nanoseconds) and any `rating` as arrays, and any
    `split` as an index in SPLIT_NAMES.

    `skipped` counts the rows that are left out. `stored` is as in `as_id`.
    """
    roles = ["user", "item", "time", *extra_roles]
    table = read_table(log, Wanted(roles, optional, options), options, skipped)
    columns: dict[str, Any] = {}
    missing, cure = {}, f"Fill it in, or leave such rows out with {option('drop_incomplete', True)}."
    for role, cells in table.items():
        if role in _PARSERS:
            columns[role] = cells.scalars()
            missing[role] = mask(columns[role].values.is_null())
            continue
        ids = read_ids(cells, stored)
        given = options.missing_ids
        if role in ("user", "item") and (nobody := ids.placeholders(stored) if given is None else given):
            ids = ids.without(nobody)
            if given is None:
                cure += too_frequent(nobody[0], role)
        elif role not in ("user", "item"):
            ids = ids.without(name for name in ids.names if name in _NO_LABEL and name not in stored)
        columns[role], missing[role] = ids, ids.codes < 0

    gaps = np.sum(list(missing.values()), axis=0, dtype=np.int8)
    whole, empty = gaps == 0, gaps == len(table)
    if not whole.all():
        for role, cells in table.items() if not options.drop_incomplete else ():
            cells.refuse(missing[role] & ~empty, f"is missing. {cure}")
        skipped.update({"empty rows": int(empty.sum()), INCOMPLETE: int((~whole & ~empty).sum())})
        columns = {role: each.keep(whole) if role in _PARSERS else each[whole] for role, each in columns.items()}
    return {role: _PARSERS[role](each, options) if role in _PARSERS else each for role, each in columns.items()}
