"""Results as frames, in the user's own ids and with their catalogue's columns."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.evaluation.top import top
from recbole_cdsr.ingest.columns import COLUMN


def text(values: np.ndarray) -> Any:
    return pd.array(values.tolist(), dtype="str")


def best_of(domains: Iterable[tuple[Tensor, slice]], top_k: int) -> tuple[np.ndarray, ...]:
    """From each domain's scores and item ids: the row, rank, item id and score of each row's best in each domain."""
    blocks = []
    for scores, span in domains:
        best, columns = (tensor.cpu().numpy() for tensor in top(scores, top_k))
        rows, places = np.nonzero(best > -np.inf)
        blocks.append((rows, places + 1, columns[rows, places] + span.start, best[rows, places].astype(np.float32)))
    joined = [np.concatenate(column) for column in zip(*blocks, strict=True)]
    order = joined[0].argsort(kind="stable")
    return tuple(column[order] for column in joined)


def vector_frame(ids: dict[str, Any], vectors: Tensor) -> pd.DataFrame:
    values = pd.DataFrame(vectors.detach().cpu().numpy()).add_prefix("v")
    return pd.concat([pd.DataFrame(ids, index=values.index, dtype="str"), values], axis=1)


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
        added = {"item:" * (name in own) + name: values.take(items - 1) for name, values in self.columns.items()}
        return pd.DataFrame(own | added, copy=False)
