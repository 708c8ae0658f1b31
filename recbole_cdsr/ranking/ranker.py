"""The second stage: a small network that scores candidates by their named features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
import torch
from pydantic import PlainSerializer, PlainValidator
from torch import Tensor

_Array = Annotated[np.ndarray, PlainValidator(lambda rows: np.array(rows, float)), PlainSerializer(np.ndarray.tolist)]
NO_BOUND = 1e30


@dataclass(frozen=True)
class Ranker:
    """With x the features of a candidate and of its request:

        score = linear · x  +  the sum over the hidden units of  max(gate · x, 0) × (value · x)

    A unit whose gate is "the user is new here" and whose value is "trending" trusts trends more for newcomers.
    With no hidden unit the score is a weighted sum, which is what the defaults are.
    """

    item_features: tuple[str, ...]
    request_features: tuple[str, ...]
    """The first is the constant 1."""
    # For each feature, those of items first. It is kept within the range that was fitted on, and then standardised.
    low: _Array
    high: _Array
    mean: _Array
    scale: _Array
    weights: _Array
    """[1 + 2 × units, features]: the linear weights, then each unit's gate, then each unit's value."""
    shortlist: int | None
    """The most candidates of a request. None for the whole domain."""

    @staticmethod
    def linear(weights: dict[str, float], request_features: list[str], shortlist: int) -> "Ranker":
        row = np.array([*weights.values(), *[0.0] * len(request_features)])
        bounds = np.full(len(row), NO_BOUND)
        zeros, ones = np.zeros(len(row)), np.ones(len(row))
        return Ranker(tuple(weights), tuple(request_features), -bounds, bounds, zeros, ones, row[None], shortlist)

    @property
    def is_fitted(self) -> bool:
        return len(self.weights) > 1

    def __call__(self, of_items: np.ndarray, of_requests: np.ndarray) -> Tensor:
        """[B, K] scores from the features [F, B, K] and [B, R].

        It works in 64 bits, so that a score does not depend on the batch, and like candidates tie.
        """
        count = len(self.item_features)
        low, high, weights, offsets = self._folded
        items = of_items.reshape(count, -1).clip(low[:count, None], high[:count, None])
        requests = of_requests.clip(low[count:], high[count:])
        sums = weights[:, :count].mm(torch.from_numpy(items)).unflatten(1, of_items.shape[1:])
        sums += torch.addmm(offsets, weights[:, count:], torch.from_numpy(requests.T))[:, :, None]
        return scores_of_sums(sums.permute(1, 2, 0)).float()

    @cached_property
    def _folded(self) -> tuple[np.ndarray, np.ndarray, Tensor, Tensor]:
        """The bounds, and the weights and offsets that take features as they are."""
        weights = self.weights / self.scale
        return self.low, self.high, torch.tensor(weights), torch.tensor(-weights @ self.mean)[:, None]


def scores_of_sums(sums: Tensor) -> Tensor:
    """From [..., 1 + 2 × units], each row of a ranker's weights times the features."""
    units = sums.shape[-1] // 2
    linear, gates, values = sums.split([1, units, units], dim=-1)
    return linear[..., 0] + (gates.relu() * values).sum(-1)
