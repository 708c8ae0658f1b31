"""Results as frames, in the user's own ids and with their item file's columns."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.ingest.columns import item_columns


def text(values: np.ndarray) -> Any:
    return pd.array(values.tolist(), dtype="str")


def as_column(values: np.ndarray) -> Any:
    return values if np.issubdtype(values.dtype, np.number) else text(values)


class ItemColumns:
    """Some columns of the item file. Letter case does not tell them apart."""

    def __init__(self, tables: Tables, names: Iterable[str]) -> None:
        self.columns = {}
        for name in names:
            stored = item_columns(tables.items)
            if not stored:
                raise CDSRError(f"This run's items have no columns. Build its data set with {option('items')}.")
            found = next((own for own in stored if own.casefold() == name.casefold()), None)
            if found is None:
                raise unknown("item column", name, stored)
            self.columns[found] = tables.items[stored[found]].array

    def frame(self, own: dict[str, Any], items: np.ndarray) -> pd.DataFrame:
        """The result's `own` columns, and then those of these item ids. A name that is taken gets `item:` before it."""
        added = {}
        for name, values in self.columns.items():
            added[f"item:{name}" if name in own else name] = values.take(items - 1)
        return pd.DataFrame(own | added, copy=False)
