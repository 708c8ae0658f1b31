"""The blend's weights, and fitting them to targets."""

from dataclasses import dataclass, fields, replace
from typing import Annotated

import numpy as np
import torch
from pydantic import PlainSerializer, PlainValidator
from torch import Tensor

# The prior's precision, around a default weight and around no dependence on a fact. So few targets leave the defaults.
_DEFAULT_PRECISION, _FACT_PRECISION, _HELD_AT_ZERO = 3.0, 100.0, 1e9
_FACT_RANGE = (0.01, 0.99)
_ROWS_PER_BLOCK, _MOST_STEPS, _NEGLIGIBLE_GAIN = 128, 30, 1e-4

_Array = Annotated[np.ndarray, PlainValidator(lambda rows: np.array(rows, float)), PlainSerializer(np.ndarray.tolist)]


@dataclass(frozen=True)
class Weights:
    """A request's weights are its facts, kept within the range that was fitted on, times `matrix` [facts, F]."""

    low: _Array
    high: _Array
    matrix: _Array

    @staticmethod
    def constant(weights: np.ndarray, facts: int) -> "Weights":
        first = np.eye(1, facts)[0]
        return Weights(first, first, np.outer(first, weights))

    def without(self, columns: slice) -> "Weights":
        matrix = self.matrix.copy()
        matrix[:, columns] = 0
        return replace(self, matrix=matrix)

    def of(self, facts: np.ndarray) -> Tensor:
        return torch.from_numpy(np.clip(facts, self.low, self.high) @ self.matrix).float()


@dataclass(frozen=True)
class Examples:
    """N requests with K candidates each, of which the first is the target."""

    facts: Tensor  # [N, facts]
    values: Tensor  # [N, F, K]
    offsets: Tensor  # [N, K], the log of the number of items that a candidate stands for

    def take(self, rows: Tensor | slice) -> "Examples":
        return Examples(*(getattr(self, field.name)[rows] for field in fields(self)))


class SoftmaxFit:
    """The weights under which the targets are most likely, by Newton's method. The loss is convex."""

    def __init__(self, examples: Examples, defaults: np.ndarray) -> None:
        facts, self.defaults = examples.facts.double().numpy(), torch.from_numpy(defaults)
        self.low, self.high = np.quantile(facts, _FACT_RANGE, axis=0, method="nearest")
        facts = np.clip(facts, self.low, self.high)
        self.centre, self.scale = facts.mean(0), np.where(self.low < self.high, facts.std(0), np.inf)
        self.centre[0], self.scale[0] = 0, 1
        self.examples = Examples(
            torch.from_numpy((facts - self.centre) / self.scale).float(), examples.values, examples.offsets
        )
        self._start = torch.from_numpy(Weights.constant(defaults, len(self.low)).matrix)

    def __call__(self, rows: Tensor | None = None, without: slice = slice(0)) -> Weights:
        """Fitted on some rows, with some weights held at zero. A fit on everything speeds up the later ones."""
        prior = torch.from_numpy(Weights.constant(self.defaults.numpy(), len(self.low)).matrix)
        precision, point = torch.full_like(prior, _FACT_PRECISION), self._start.clone()
        precision[0] = _DEFAULT_PRECISION
        prior[:, without], point[:, without], precision[:, without] = 0, 0, _HELD_AT_ZERO
        blocks = (torch.arange(len(self.examples.facts)) if rows is None else rows).split(_ROWS_PER_BLOCK)

        def terms(point: Tensor) -> tuple[float, Tensor, Tensor]:
            total = [
                (precision * (point - prior) ** 2).sum() / 2,
                precision * (point - prior),
                precision.flatten().diag(),
            ]
            for block in blocks:
                for index, term in enumerate(_loss_terms(self.examples.take(block), point.float())):
                    total[index] += term
            return float(total[0]), total[1], total[2]

        (loss, gradient, hessian), length = terms(point), 1.0
        for _ in range(_MOST_STEPS):
            step = torch.linalg.solve(hessian, gradient.flatten()).view_as(point) * length
            if (step * gradient).sum() < _NEGLIGIBLE_GAIN * sum(map(len, blocks)):
                break
            if (found := terms(point - step))[0] < loss:
                point, (loss, gradient, hessian), length = point - step, found, 1.0
            else:
                length /= 3
        if rows is None and without == slice(0):
            self._start = point
        matrix = point.numpy() / self.scale[:, None]
        matrix[0] -= self.centre @ matrix
        return Weights(self.low, self.high, matrix).without(without)


def _loss_terms(examples: Examples, matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The summed cross-entropy, its gradient and its Hessian."""
    facts, values = examples.facts, examples.values
    log_shares = ((facts @ matrix)[:, None] @ values).squeeze(1).add_(examples.offsets).log_softmax(1)
    shares = log_shares.clamp(min=-40).exp()[:, None]  # denormal numbers are slow
    weighed = values * shares
    means = weighed.sum(2)
    covariances = torch.baddbmm(means[:, :, None] * means[:, None], weighed, values.mT, beta=-1)
    hessian = (facts[:, :, None] * facts[:, None]).flatten(1).T @ covariances.flatten(1)
    hessian = hessian.view(len(matrix), len(matrix), *covariances.shape[1:]).transpose(1, 2)
    return -log_shares[:, 0].sum(), facts.T @ (means - values[:, :, 0]), hessian.reshape(matrix.numel(), -1)
