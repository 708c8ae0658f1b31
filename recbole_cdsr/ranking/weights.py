"""The blend's weights."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch
from pydantic import PlainSerializer, PlainValidator
from torch import Tensor

_Array = Annotated[np.ndarray, PlainValidator(lambda rows: np.array(rows, float)), PlainSerializer(np.ndarray.tolist)]


@dataclass(frozen=True)
class Weights:
    """A request's weights are its context times `matrix` [context's features, items' features].

    The context is first kept between `low` and `high`, the range that was fitted on. Its first feature is always 1.
    """

    low: _Array
    high: _Array
    matrix: _Array

    @staticmethod
    def constant(weights: np.ndarray, context_size: int) -> "Weights":
        only_first = np.eye(1, context_size)[0]
        return Weights(only_first, only_first, np.outer(only_first, weights))

    @property
    def are_fitted(self) -> bool:
        """The defaults are the same for every request."""
        return bool(self.matrix[1:].any())

    def without(self, columns: slice) -> "Weights":
        matrix = self.matrix.copy()
        matrix[:, columns] = 0
        return replace(self, matrix=matrix)

    def towards(self, other: "Weights", share: float) -> "Weights":
        return replace(self, matrix=self.matrix + share * (other.matrix - self.matrix))

    def of(self, context: np.ndarray) -> Tensor:
        return torch.from_numpy(np.clip(context, self.low, self.high) @ self.matrix).float()
