"""What a signal is given, and what it gives."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.data.candidates import Candidates
from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.datasets.sorting import stable_order, starts_of_runs


@dataclass(frozen=True)
class Requests:
    """B requests for items of one domain."""

    histories: Sequences
    times: np.ndarray
    askers: np.ndarray
    """The stored user behind each request, or 0. Nobody is their own neighbour."""
    domain: int
    candidates: Candidates
    model_scores: Tensor | None = None
    """[B, width] standard scores. A row of zeros says nothing."""

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: np.ndarray | slice) -> "Requests":
        scores = None if self.model_scores is None else self.model_scores[rows]
        histories, candidates = self.histories.take(rows), self.candidates.take(rows)
        return Requests(histories, self.times[rows], self.askers[rows], self.domain, candidates, scores)

    @property
    def span(self) -> slice:
        return self.candidates.span

    @property
    def width(self) -> int:
        return self.candidates.width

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

    @cached_property
    def own_candidates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`in_domain` for the events whose items are candidates, and their places among the flattened scores."""
        events, back = self.in_domain
        kept, cells = self.candidates.find(self.rows[events], self.histories.items[events])
        return events[kept], back[kept], cells

    def own_items(self) -> np.ndarray:
        """[B, width] whether the history has the item."""
        marks = np.zeros((len(self), self.width), dtype=bool)
        marks.ravel()[self.own_candidates[2]] = True
        return marks


class Evidence(Protocol):
    """A signal's F values for each request and item, in whatever form is cheapest."""

    def add_to(self, scores: Tensor, weights: Tensor) -> None:
        """Add the values to `scores` [B, width], each times its request's weight [B, F]."""

    def at(self, columns: Tensor) -> Tensor:
        """[B, F, K] the values for each request's own K columns."""


class Signal(Protocol):
    defaults: np.ndarray
    """[F] the weights of its values where nothing has been fitted."""

    def __call__(self, requests: Requests) -> Evidence: ...


@dataclass(frozen=True)
class DenseEvidence:
    values: list[Tensor]  # each [B, width]

    def add_to(self, scores: Tensor, weights: Tensor) -> None:
        for values, weight in zip(self.values, weights.T, strict=True):
            scores.addcmul_(values, weight[:, None])

    def at(self, columns: Tensor) -> Tensor:
        return torch.stack([values.gather(1, columns) for values in self.values], dim=1)


@dataclass(frozen=True)
class SparseEvidence:
    """`values` [F, N] of N cells, row after row. All other cells have zeros, as has any copy of a cell but its last."""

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
        if not len(self.cells):
            return torch.zeros(len(columns), len(self.values), columns.shape[1])
        wanted = columns.numpy() + np.arange(len(columns))[:, None] * self.width
        places = _last_places(self.cells, len(columns) * self.width)[wanted]
        is_here = self.cells.take(places, mode="clip") == wanted
        return torch.from_numpy(self.values.take(places, axis=1, mode="clip") * is_here).transpose(0, 1)


@dataclass(frozen=True)
class JoinedEvidence:
    parts: list[DenseEvidence | SparseEvidence]

    def add_to(self, scores: Tensor, weights: Tensor) -> None:
        for part, own in zip(self.parts, weights.split([len(part.values) for part in self.parts], dim=1), strict=True):
            part.add_to(scores, own)

    def at(self, columns: Tensor) -> Tensor:
        return torch.cat([part.at(columns) for part in self.parts], dim=1)


def _last_places(cells: np.ndarray, size: int) -> np.ndarray:
    """Where each cell comes last. The others' entries are never written, so they cost nothing and hold anything."""
    places = np.empty(size, dtype=np.int32)
    places[cells] = np.arange(len(cells), dtype=np.int32)
    return places


def summed_in_place(cells: np.ndarray, weights: np.ndarray, requests: Requests) -> np.ndarray:
    """`weights` [F, N], with each cell's sum in its last place, and zeros in its others."""
    lasts = _last_places(cells, len(requests) * requests.width).take(cells)
    copies = np.flatnonzero(lasts != np.arange(len(cells), dtype=np.int32))
    lasts = lasts[copies].astype(np.intp)
    for own in weights:
        np.add.at(own, lasts, own[copies])
        own[copies] = 0
    return weights


def sums_by_key(keys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, rising, and the sum of each one's weights."""
    order = stable_order(keys)
    starts = starts_of_runs(keys := keys[order])
    return keys[starts], np.bincount(starts.cumsum() - 1, weights[order]).astype(np.float32)
