"""What a signal gives for a batch of requests: the items that it proposes, and its features of any item."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.top import top


class Proposals(NamedTuple):
    """The best items of B requests, best first. Both are [B, count], or several such blocks one below the other."""

    strengths: np.ndarray
    """Minus infinity where there are no more."""
    items: np.ndarray
    """Numbered within the domain."""

    @staticmethod
    def best_of(
        strengths: Tensor, items: np.ndarray | None, count: int, eligible: np.ndarray | None = None
    ) -> "Proposals":
        """`items` are those behind the columns of `strengths`: one row for all, one for each, or None for the domain.

        Nothing speaks for an item whose strength is 0 or less, so it is not proposed. It must also be `eligible`.
        """
        best = Proposals.none(len(strengths), count)
        if eligible is not None:
            marks = eligible if items is None else eligible[items]
            strengths = strengths * torch.from_numpy(marks).to(strengths.device)
        if strengths.shape[1]:
            values, columns = _top(strengths, count)
            best.strengths[:, : values.shape[1]] = np.where(values > 0, values, -np.inf)
            best.items[:, : values.shape[1]] = columns if items is None else np.take_along_axis(items, columns, axis=1)
        return best

    @staticmethod
    def none(rows: int, count: int) -> "Proposals":
        return Proposals(np.full((rows, count), -np.inf), np.zeros((rows, count), dtype=np.int64))


def _top(strengths: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
    """As `top`. For a few hundred of each row, NumPy's partition is three times as quick."""
    if not strengths.is_cpu or strengths.shape[1] <= count:
        values, columns = top(strengths, count)
        return values.cpu().numpy(), columns.cpu().numpy()
    table, rows = strengths.numpy(), np.arange(len(strengths))[:, None]
    best = table.argpartition(-count)[:, -count:]
    best = best[rows, table[rows, best].argsort()[:, ::-1]]
    return table[rows, best], best


Proposer = Callable[[int], Proposals]
"""It is given how many items are wanted for each request."""


@dataclass(frozen=True)
class Evidence:
    features_of: Callable[[np.ndarray], np.ndarray]
    """From [B, K] items, numbered within the domain, to their [features, B, K] values."""
    proposers: Sequence[Proposer] = ()


class Signal(Protocol):
    features: dict[str, float]
    """The name of each feature, in the order of the values, with its weight where nothing has been fitted."""

    def __call__(self, requests: Requests) -> Evidence: ...


class FromBothHistories:
    """A signal from the merged history, and again from the events of the request's own domain alone.

    The ranker can then learn how far to trust the other domains: much for a newcomer, and little for a regular.
    """

    def __init__(self, signal: Signal) -> None:
        self._signal = signal
        halved = {name: weight / 2 for name, weight in signal.features.items()}
        self.features = halved | {f"own_domain_{name}": weight for name, weight in halved.items()}

    def __call__(self, requests: Requests) -> Evidence:
        evidence = self._signal(requests.twice)  # one call for both, since a small batch's cost is that of the calls

        def features_of(items: np.ndarray) -> np.ndarray:
            values = evidence.features_of(np.concatenate([items, items]))
            return np.concatenate([values[:, : len(items)], values[:, len(items) :]])

        return replace(evidence, features_of=features_of)


def numbered(name: str, count: int, weight: float) -> dict[str, float]:
    """A feature for each of so many half-lives, which are numbered from the shortest."""
    return {f"{name}_{number}": weight for number in range(count)}
