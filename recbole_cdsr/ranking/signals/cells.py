"""Sparse values by request and item, at a cost that does not follow the catalogue."""

from functools import cached_property, partial

import numpy as np

from recbole_cdsr.datasets.sorting import find, stable_order, starts_of_runs
from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.signals.evidence import Proposals, Proposer


class Cells:
    """The distinct cells that some entries fall in, of a table with a row for each request.

    The entries (0, 3), (0, 1), (0, 3) and (1, 2) fall in the cells (0, 1), (0, 3) and (1, 2). With the weights
    1, 2, 4 and 8, those have the sums 2, 5 and 8. Their last entries are numbers 1, 2 and 3.
    """

    def __init__(
        self, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int], eligible: np.ndarray | None = None
    ) -> None:
        """Only `eligible` columns are proposed."""
        (self._height, self._width), self._eligible = shape, eligible
        keys = rows * self._width + columns
        self._order = stable_order(keys)
        rising = keys.take(self._order)
        self._is_first = starts_of_runs(rising)
        self.keys = rising.compress(self._is_first)
        """Of each cell: its place in the flattened table."""

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """[F, cells] from the entries' [F, entries]."""
        sums = np.empty((len(weights), len(self.keys)), dtype=np.float32)
        for own_sums, own_weights in zip(sums, weights, strict=True):
            own_sums[:] = np.bincount(self._cell_of_each_entry, own_weights, len(self.keys))
        return sums

    @cached_property
    def _cell_of_each_entry(self) -> np.ndarray:
        cells = np.empty_like(self._order)
        cells[self._order] = self._is_first.cumsum() - 1
        return cells

    def first_entries(self) -> np.ndarray:
        return self._order.compress(self._is_first)

    def last_entries(self, back: int = 0) -> np.ndarray:
        """Or those so many before the last, as far as a cell has any."""
        starts = np.flatnonzero(self._is_first)
        ends = np.append(starts, len(self._order))[1:]
        return self._order[np.maximum(ends - 1 - back, starts)]

    def read(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """[F, rows, K] the cells' values [F, cells] at each row's own K columns. Where there is no cell, 0."""
        found, cells = self.find(np.arange(self._height).repeat(columns.shape[1]), columns.ravel())
        table = np.zeros((len(values), columns.size), dtype=np.float32)
        table[:, found] = values.take(cells, axis=1)
        return table.reshape(len(values), *columns.shape)

    def find(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these places are cells, and which cells those are."""
        return find(self.keys, rows * self._width + columns)

    def proposer(self, strengths: np.ndarray) -> Proposer:
        """Of each row's strongest cells. Nothing speaks for a cell whose strength is 0, so it is not proposed."""
        if not len(self.keys):
            return partial(Proposals.none, self._height)
        rows = self.keys // self._width
        if self._eligible is not None:
            strengths = strengths * self._eligible.take(self.keys - rows * self._width)
        order = by_row_and_falling_value(rows, strengths)
        bounds = rows.searchsorted(np.arange(self._height + 1))[:, None]

        def strongest(count: int) -> Proposals:
            places = bounds[:-1] + np.arange(count)
            cells = order.take(places, mode="clip")
            found = strengths.take(cells)
            is_cell = (places < bounds[1:]) & (found > 0)
            return Proposals(np.where(is_cell, found, -np.inf), self.keys.take(cells) % self._width)

        return strongest


def by_row_and_falling_value(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`np.lexsort([-values, rows])` in one quick sort. Positive 32-bit floats are in the order of their bits."""
    row_ends = (rows + 1) << 31
    return stable_order(row_ends - values.view(np.int32))


def cells_of(requests: Requests, rows: np.ndarray, items: np.ndarray) -> Cells:
    """Of entries that are item ids of the requests' domain."""
    return Cells(rows, items - requests.span.start, (len(requests), requests.candidates.size), requests.eligible)
