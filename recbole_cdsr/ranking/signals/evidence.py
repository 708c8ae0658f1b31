"""What a signal gives: the values of its features, for each request and candidate."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.datasets.sorting import stable_order, starts_of_runs
from recbole_cdsr.ranking.request import Requests


class Evidence(Protocol):
    """The values of a signal's F features, in whatever form is cheapest."""

    def add_to(self, scores: Tensor, weights: Tensor) -> None:
        """Add the values to `scores` [B, width], each times its request's weight [B, F]."""

    def at(self, columns: Tensor) -> Tensor:
        """[B, F, K] the values for each request's own K columns."""


class Signal(Protocol):
    features: dict[str, float]
    """The name of each feature, in the order of the values, with its weight where nothing has been fitted."""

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
    """`values` [F, N] of N cells. A cell is request × width + column, and the requests are in order.

    A cell may come several times, which saves a sort. Its last copy then has the value, and the others have zeros:

        cells    3  1  3  6      with a width of 4: columns 3 and 1 of request 0, and column 2 of request 1
        values   0  2  5  1
    """

    cells: np.ndarray
    values: np.ndarray
    width: int

    def add_to(self, scores: Tensor, weights: Tensor) -> None:
        weighed = np.empty(len(self.cells), dtype=np.float32)
        bounds = self.cells.searchsorted(np.arange(len(scores) + 1) * self.width).tolist()
        for own_weights, (start, end) in zip(weights.numpy(), pairwise(bounds), strict=True):
            np.dot(own_weights, self.values[:, start:end], out=weighed[start:end])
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
        sizes = [len(part.values) for part in self.parts]
        for part, own_weights in zip(self.parts, weights.split(sizes, dim=1), strict=True):
            part.add_to(scores, own_weights)

    def at(self, columns: Tensor) -> Tensor:
        return torch.cat([part.at(columns) for part in self.parts], dim=1)


def _last_places(cells: np.ndarray, size: int) -> np.ndarray:
    """Where each cell comes last. The others' entries are never written, so they cost nothing and hold anything."""
    places = np.empty(size, dtype=np.int32)
    places[cells] = np.arange(len(cells), dtype=np.int32)
    return places


def summed_in_place(cells: np.ndarray, weights: np.ndarray, requests: Requests) -> np.ndarray:
    """`weights` [F, N] as SparseEvidence wants them: each cell's sum in its last place, and zeros in its others."""
    last_places = _last_places(cells, len(requests) * requests.width).take(cells)
    earlier_copies = np.flatnonzero(last_places != np.arange(len(cells), dtype=np.int32))
    their_last_places = last_places[earlier_copies].astype(np.intp)
    for feature in weights:
        np.add.at(feature, their_last_places, feature[earlier_copies])
        feature[earlier_copies] = 0
    return weights


def sums_by_key(keys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, rising, and the sum of each one's weights."""
    order = stable_order(keys)
    rising = keys[order]
    starts = starts_of_runs(rising)
    return rising[starts], np.bincount(starts.cumsum() - 1, weights[order]).astype(np.float32)


def numbered(name: str, count: int, weight: float) -> dict[str, float]:
    """A feature for each of so many half-lives, which are numbered from the shortest."""
    return {f"{name}_{number}": weight for number in range(count)}
