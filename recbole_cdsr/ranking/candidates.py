"""The items that a batch of requests is scored on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.datasets.sorting import distinct, find


@dataclass(frozen=True)
class Candidates:
    """The items behind the columns of [B, width] scores: all of a domain, whose ids are `span`, or a sample.

    With the span 10 to 14 and the sample [[0, 2, 3], [1, 1, 3]], request 0 has the items 10, 12 and 13, and request 1
    has 11 and 13. A cell is a place among the flattened scores: request 1's item 13 is in cell 5.
    """

    span: slice
    sample: np.ndarray | None = None
    """[B, width] numbered within the domain, and rising. An item that is repeated counts in its first place alone."""

    @staticmethod
    def of_pairs(span: slice, rows: np.ndarray, items: np.ndarray, height: int) -> "Candidates":
        """A sample that holds these rows' item ids. The domain's last item fills up the shorter rows."""
        size = span.stop - span.start
        rows, columns = np.divmod(distinct(rows * size + items - span.start), size)
        places = np.arange(len(rows)) - rows.searchsorted(rows)
        sample = np.full((height, places.max(initial=0) + 1), size - 1)
        sample[rows, places] = columns
        return Candidates(span, sample)

    @property
    def size(self) -> int:
        """Of the domain."""
        return self.span.stop - self.span.start

    @property
    def width(self) -> int:
        return self.size if self.sample is None else self.sample.shape[1]

    def take(self, rows: np.ndarray | slice) -> "Candidates":
        return self if self.sample is None else Candidates(self.span, self.sample[rows])

    def narrow(self, scores: Tensor) -> Tensor:
        """[B, width] from scores [B or 1, items of the domain]. One row stays one for a whole domain."""
        if self.sample is None:
            return scores
        return scores.expand(len(self.sample), -1).gather(1, torch.from_numpy(self.sample).to(scores.device))

    def items_at(self, columns: np.ndarray) -> np.ndarray:
        """The item ids in each row's own columns."""
        return self.span.start + (columns if self.sample is None else np.take_along_axis(self.sample, columns, 1))

    def holding(self, items: np.ndarray) -> tuple[np.ndarray | slice, np.ndarray]:
        """Columns among which are all that hold these item ids, and [B or 1, columns] the ids that those hold."""
        if self.sample is None:
            return items - self.span.start, items[None]
        return slice(None), self.sample + self.span.start

    def find(self, rows: np.ndarray, items: np.ndarray) -> tuple[np.ndarray | slice, np.ndarray]:
        """Which of these rows' item ids of the domain are candidates, and the cells of those."""
        columns = items - self.span.start
        if self.sample is None:
            return slice(None), rows * self.size + columns
        return find(self._keys, rows * self.size + columns)

    @cached_property
    def _keys(self) -> np.ndarray:
        assert self.sample is not None
        return (self.sample + np.arange(len(self.sample))[:, None] * self.size).ravel()

    @cached_property
    def repeated(self) -> np.ndarray:
        """The cells that do not count."""
        if self.sample is None:
            return np.empty(0, dtype=np.int64)
        return np.flatnonzero(self._keys[1:] == self._keys[:-1]) + 1
