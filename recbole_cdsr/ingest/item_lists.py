"""Lists of items or users, from Python or from a file with one id a line or a column of them."""

import os
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.cells import Cells, objects, values_of
from recbole_cdsr.ingest.columns import COLUMN, MAX_EVENTS, Wanted
from recbole_cdsr.ingest.frames import from_arrow_stream
from recbole_cdsr.ingest.ids import Ids, read_ids
from recbole_cdsr.ingest.list_flags import refuse_flags, refuse_users
from recbole_cdsr.ingest.tables import NoContent, TableOptions, read_table

_TABLES = (os.PathLike, pd.DataFrame, pa.Table)


@dataclass(frozen=True)
class ItemList:
    """Entry `i` is the item `items[i]` of `domains[i]`, and holds for `users[i]`. All three are arrays of objects."""

    items: np.ndarray
    domains: np.ndarray
    """None where an entry names no domain."""
    users: np.ndarray
    """None where an entry holds for everyone."""

    def __len__(self) -> int:
        return len(self.items)


class _WantedInList(Wanted):
    """The one role in `roles` is what the list is of. A list of one column needs no header."""

    def assumed_header(self) -> list[str]:
        return list(self.roles)

    def check_count(self, rows: int, source: object) -> None:
        if rows > MAX_EVENTS:
            raise CDSRError(f"{source} passes the limit of {MAX_EVENTS:,} rows.")

    def resolve(self, header: Sequence[object], source: object) -> dict[str, int]:
        if self.roles and len(header) == 1 and not self.recognised(header):
            return {self.roles[0]: 0}
        return super().resolve(header, source)

    def _how_to_do_without_a_header(self) -> str:
        return "A file with several columns needs a header."


def read_user_list(users: Any, stored: Container[str] = (), options: TableOptions | None = None) -> Ids:
    """A `str` is an id, and a `Path` is a file. A table's other columns are passed over. `stored` is as in `as_id`."""
    _refuse_a_file_name(users, "user", stored)
    users = from_arrow_stream(users)
    if not isinstance(users, _TABLES):
        return read_ids(_cells(_entries(users), "user"), stored)
    options = options or TableOptions()
    table = _read_list(users, _WantedInList(["user"], [], options, of_items=True), options)
    return read_ids(table["user"], stored)


def read_item_list(
    items: Any, options: TableOptions | None = None, stored: Container[str] = (), users: Container[str] = ()
) -> ItemList:
    """A `str` is an id, and a `Path` is a file. Entries without an item are left out.

    `stored` is as in `as_id`. By the stored `users`, a column of them is noticed under any name.
    """
    _refuse_a_file_name(items, "item", stored)
    items = from_arrow_stream(items)
    if isinstance(items, _TABLES):
        options = options or TableOptions()
        wanted = _WantedInList(["item"], ["domain", "user"], options, of_items=True, further=True)
        table = _read_list(items, wanted, options)
    else:
        table = _domains_and_items(_entries(items))

    item_ids = read_ids(table["item"], stored)
    has_item = item_ids.codes >= 0
    table = {role: cells.keep(has_item) for role, cells in table.items()}
    for role, cells in table.items():
        if not role.startswith(COLUMN):
            continue
        if "user" not in table:
            refuse_users(role.removeprefix(COLUMN), cells, users)
        refuse_flags(role.removeprefix(COLUMN), cells)

    def ids_of(role: str) -> np.ndarray:
        if role not in table:
            return np.full(has_item.sum(), None, dtype=object)
        return objects(read_ids(table[role], stored).tolist())

    owners = ids_of("user")
    if "user" in table:
        table["user"].refuse(
            pd.isna(owners),
            "is missing. With a user column each row holds for its own user, so fill it in or remove the row. "
            "A list without that column holds for everyone.",
        )
    return ItemList(item_ids.names[item_ids.codes[has_item]], ids_of("domain"), owners)


def _refuse_a_file_name(given: Any, role: str, stored: Container[str]) -> None:
    if isinstance(given, str) and given not in stored and os.path.isfile(given):
        raise CDSRError(f"{given!r} is no {role}. To read the file of that name, give Path({given!r}).")


def _read_list(table: Any, wanted: Wanted, options: TableOptions) -> dict[str, Cells]:
    try:
        return read_table(table, wanted, options, Counter())
    except NoContent:
        return {role: _cells([], role) for role in wanted.roles}


def _entries(given: Any) -> list[Any]:
    """The values of a collection, or the one value. A mapping from domains to ids gives (domain, id) pairs."""
    given = from_arrow_stream(given)
    if isinstance(given, _TABLES):
        raise CDSRError("Give a table or a file as the whole list. Within a mapping, give each domain's ids.")
    if hasattr(given, "collect"):
        raise CDSRError(f"A {type(given).__name__} is no list yet. Call its collect() first.")
    if isinstance(given, Mapping):
        by_domain = {domain: from_arrow_stream(entries) for domain, entries in given.items()}
        if all(map(pd.api.types.is_list_like, by_domain.values())):
            return [(domain, entry) for domain, entries in by_domain.items() for entry in _entries(entries)]
    if isinstance(given, pa.Array | pa.ChunkedArray | pd.Series):
        # Through the distinct values, which keep the precision of their floats.
        codes, values = Cells(values_of(given), "entry", str).distinct()
        return [values[code] for code in codes]
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        return list(given)
    return [given]


def _domains_and_items(entries: list[Any]) -> dict[str, Cells]:
    domains, items = [], []
    for entry in entries:
        is_pair = isinstance(entry, tuple | list) and len(entry) == 2
        domains.append(entry[0] if is_pair else None)
        items.append(entry[1] if is_pair else entry)
    if all(domain is None for domain in domains):
        return {"item": _cells(items, "item")}
    return {"domain": _cells(domains, "domain"), "item": _cells(items, "item")}


def _cells(values: list[Any], role: str) -> Cells:
    return Cells(objects(values), role, lambda position: f"The list of {role}s, position {position}")
