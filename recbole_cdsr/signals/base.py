"""What a signal is given, and what it gives."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.data.sequences import Sequences


@dataclass(frozen=True)
class Requests:
    """B requests for the items of one domain, whose ids are `span`."""

    histories: Sequences
    times: np.ndarray
    askers: np.ndarray
    """The stored user behind each request, or 0. Nobody is their own neighbour."""
    domain: int
    span: slice
    model_scores: Tensor | None = None
    """[B, items]. A row of equal scores says nothing."""

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: np.ndarray) -> "Requests":
        scores = None if self.model_scores is None else self.model_scores.index_select(0, torch.from_numpy(rows))
        return Requests(self.histories.take(rows), self.times[rows], self.askers[rows], self.domain, self.span, scores)

    @property
    def width(self) -> int:
        return self.span.stop - self.span.start

    @cached_property
    def rows(self) -> np.ndarray:
        """For each event of the histories, its request."""
        return self.histories.rows

    @cached_property
    def steps_back(self) -> np.ndarray:
        """For each event of the histories, how many of its history follow it."""
        return self.histories.offsets[1:][self.rows] - 1 - np.arange(len(self.rows))

    @cached_property
    def in_domain(self) -> tuple[np.ndarray, np.ndarray]:
        """The histories' events in the domain, and how many of those follow each in its history."""
        events = np.flatnonzero((self.histories.items >= self.span.start) & (self.histories.items < self.span.stop))
        rows = self.rows[events]
        return events, rows.searchsorted(rows, side="right") - 1 - np.arange(len(rows))

    def own_items(self) -> np.ndarray:
        """[B, items] whether the history has the item."""
        events, marks = self.in_domain[0], np.zeros((len(self), self.width), dtype=bool)
        marks[self.rows[events], self.histories.items[events] - self.span.start] = True
        return marks

    def cells(self, rows: np.ndarray, items: np.ndarray | int) -> np.ndarray:
        """The places of these requests' items among the flattened scores."""
        return rows * self.width + items - self.span.start


class Evidence(Protocol):
    """A signal's F values for each request and item, in whatever form is cheapest."""

    def add_to(self, scores: Tensor, weights: Tensor) -> None:
        """Add the values to `scores` [B, items], each times its request's weight [B, F]."""

    def at(self, columns: Tensor) -> Tensor:
        """[B, F, K] the values for each request's own K items."""


class Signal(Protocol):
    defaults: np.ndarray
    """[F] the weights of its values where nothing has been fitted."""

    def __call__(self, requests: Requests) -> Evidence: ...


@dataclass(frozen=True)
class DenseEvidence:
    values: list[Tensor]  # each [B, items]

    def add_to(self, scores: Tensor, weights: Tensor) -> None:
        for values, weight in zip(self.values, weights.T, strict=True):
            scores.addcmul_(values, weight[:, None])

    def at(self, columns: Tensor) -> Tensor:
        return torch.stack([values.gather(1, columns) for values in self.values], dim=1)


@dataclass(frozen=True)
class SparseEvidence:
    """`values` [F, N] of N cells, in rising order. All other cells have zeros."""

    cells: np.ndarray
    values: np.ndarray
    width: int

    def add_to(self, scores: Tensor, weights: Tensor) -> None:
        weighed = np.empty(len(self.cells), dtype=np.float32)
        bounds = self.cells.searchsorted(np.arange(len(scores) + 1) * self.width).tolist()
        for own, (start, end) in zip(weights.numpy(), pairwise(bounds), strict=True):
            np.dot(own, self.values[:, start:end], out=weighed[start:end])
        np.add.at(scores.numpy().reshape(-1), self.cells, weighed)

    def at(self, columns: Tensor) -> Tensor:
        places = np.zeros(len(columns) * self.width, dtype=np.int32)
        places[self.cells] = np.arange(1, len(self.cells) + 1)
        found = np.take_along_axis(places.reshape(len(columns), -1), columns.numpy(), axis=1)
        return torch.from_numpy(np.pad(self.values, ((0, 0), (1, 0)))[:, found]).transpose(0, 1)


def sums_by_cell(cells: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct cells, and [F, distinct] the sums of `weights` [F, cells] over each."""
    distinct, groups = np.unique(cells, return_inverse=True)
    return distinct, np.array([np.bincount(groups, each, len(distinct)) for each in weights], dtype=np.float32)
