"""Results as frames, in the user's own ids and with their item file's columns."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.ingest.columns import COLUMN
from recbole_cdsr.ranking.top import top


def text(values: np.ndarray) -> Any:
    return pd.array(values.tolist(), dtype="str")


def as_column(values: np.ndarray) -> Any:
    return values if np.issubdtype(values.dtype, np.number) else text(values)


class Best(NamedTuple):
    """The entries of lists, one request after another."""

    rows: np.ndarray
    ranks: np.ndarray
    items: np.ndarray
    scores: np.ndarray

    @staticmethod
    def of(scores: Tensor, span: slice, top_k: int) -> "Best":
        """Each row's best, from the scores of the item ids in `span`. What is barred is left out."""
        values, columns = (tensor.cpu().numpy() for tensor in top(scores, top_k))
        return Best.listed(values, columns + span.start)

    @staticmethod
    def listed(scores: np.ndarray, items: np.ndarray) -> "Best":
        """From each row's item ids, best first, and their scores."""
        rows, places = np.nonzero(scores > -np.inf)
        return Best(rows, places + 1, items[rows, places], scores[rows, places].astype(np.float32))

    @staticmethod
    def joined(domains: list["Best"]) -> "Best":
        """Each request's lists, one domain after another."""
        if len(domains) == 1:
            return domains[0]
        together = Best(*(np.concatenate(column) for column in zip(*domains, strict=True)))
        order = together.rows.argsort(kind="stable")
        return Best(*(column[order] for column in together))


class ItemColumns:
    """Some columns of the item file. Letter case does not tell them apart."""

    def __init__(self, tables: Tables, names: Iterable[str]) -> None:
        self.columns = {}
        for name in names:
            stored = {key.removeprefix(COLUMN): key for key in tables.items if key.startswith(COLUMN)}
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
