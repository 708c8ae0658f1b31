"""Lists of ids, from Python or from a file with one id a line or a column of them."""

import os
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.cells import Cells, objects, values_of
from recbole_cdsr.ingest.columns import Wanted
from recbole_cdsr.ingest.ids import Ids, read_ids
from recbole_cdsr.ingest.tables import NoContent, TableOptions, read_table


def _entries(given: Any) -> list[Any]:
    if isinstance(given, pd.DataFrame):
        raise CDSRError("Give one column of the DataFrame as the list of users.")
    if isinstance(given, Mapping) and all(map(pd.api.types.is_list_like, given.values())):
        return [(domain, entry) for domain, entries in given.items() for entry in _entries(entries)]
    if isinstance(given, pa.Array | pa.ChunkedArray | pd.Series):
        # Through the distinct values, which keep the precision of their floats.
        codes, values = _cells(values_of(given), "").distinct()
        return [values[code] for code in codes]
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]


def _cells(values: Any, role: str) -> Cells:
    return Cells(values, role, lambda position: f"The list of {role}s, position {position}")


def read_user_list(users: Any, stored: Container[str] = ()) -> Ids:
    return read_ids(_cells(objects(_entries(users)), "user"), stored)


def read_item_list(
    items: Any, options: TableOptions | None = None, stored: Container[str] = ()
) -> list[tuple[str | None, str]]:
    """Each entry's domain, if it names one, and its id. A `str` is an id, and a `Path` is a file."""
    if isinstance(items, str) and items not in stored and os.path.isfile(items):
        raise CDSRError(f"{items!r} is no item. To read the file of that name, give Path({items!r}).")
    if isinstance(items, os.PathLike | pd.DataFrame):
        options = (options or TableOptions()).model_copy(update={"columns": ["item"], "layout": None})
        try:
            table = read_table(items, Wanted(["item"], ["domain"], options, of_items=True), options, Counter())
        except NoContent:
            return []
    else:
        pairs = [
            each if isinstance(each, tuple | list) and len(each) == 2 else (None, each) for each in _entries(items)
        ]
        table = {role: _cells(objects([pair[n] for pair in pairs]), role) for n, role in enumerate(["domain", "item"])}
    ids = {role: read_ids(cells, stored).tolist() for role, cells in table.items()}
    domains = ids.get("domain") or [None] * len(ids["item"])
    return [(domain, item) for domain, item in zip(domains, ids["item"], strict=True) if item is not None]
