"""Which columns of the item file the blend reads, and their values as numbers."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.ingest.amounts import amounts
from recbole_cdsr.ingest.columns import item_columns

# No other column counts unless it is named, since one such as `units_sold` tells the future.
_USUAL = ("category", "brand", "price")
_NUMBER = ":number"


class ItemColumn(NamedTuple):
    name: str
    """In lower case."""
    is_number: bool


def columns_of(tables: Tables, chosen: list[str] | None) -> tuple[ItemColumn, ...]:
    """`chosen` is the setting `blend_columns`. A price is a number, and so is a column named as `weight:number`."""
    stored = _stored(tables)
    if chosen is None:
        chosen = [name for name in _USUAL if name in stored]
    if chosen and not stored:
        raise CDSRError(f"{option('blend_columns')} needs item columns. Build the data set with {option('items')}.")
    columns = {}
    for entry in map(str.casefold, chosen):
        name = entry.removesuffix(_NUMBER)
        if name not in stored:
            raise unknown("item column", name, stored)
        columns[name] = ItemColumn(name, entry != name or name == "price")
    return tuple(columns.values())


def codes_of(tables: Tables, name: str) -> np.ndarray:
    """Each item id's value, numbered from 1, or 0 for none. Letter case and surrounding space do not count."""
    values = _values(tables, name).str.strip().str.casefold()
    return np.append(0, pd.factorize(values.mask(values == ""))[0] + 1)


def numbers_of(tables: Tables, name: str) -> np.ndarray:
    """Each item id's number, or NaN."""
    return np.append(np.nan, amounts(_values(tables, name)))


def _stored(tables: Tables) -> dict[str, str]:
    return {name.casefold(): key for name, key in item_columns(tables.items).items()}


def _values(tables: Tables, name: str) -> pd.Series:
    return tables.items[_stored(tables)[name]].fillna("").astype("str")
