"""What the reader of each format gives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recbole_cdsr.ingest.cells import Values

ROWS_PER_CHUNK = 2000  # Python's strings are large, and slow once they outgrow the cache


@dataclass(frozen=True)
class Part:
    """The wanted columns of one file or frame. Row `i` is its `unit`, such as its line, number `numbers[i]`."""

    columns: dict[str, Values]
    source: object
    unit: str
    numbers: Sequence[int] | np.ndarray

    def column(self, role: str) -> Values:
        """Empty cells, if this part lacks the column."""
        if role in self.columns:
            return self.columns[role]
        return pa.nulls(len(self.numbers), pa.large_string())
