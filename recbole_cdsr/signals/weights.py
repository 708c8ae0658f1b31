"""The blend's weights, and fitting them to targets."""

from dataclasses import dataclass, fields, replace
from typing import Annotated

import numpy as np
import torch
from pydantic import PlainSerializer, PlainValidator
from torch import Tensor

_HELD_AT_ZERO = 1e9
_FACT_RANGE = (0.01, 0.99)
_MOST_STEPS, _NEGLIGIBLE_GAIN = 40, 2e-3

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

    def towards(self, other: "Weights", share: float) -> "Weights":
        return replace(self, matrix=self.matrix + share * (other.matrix - self.matrix))

    def of(self, facts: np.ndarray) -> Tensor:
        return torch.from_numpy(np.clip(facts, self.low, self.high) @ self.matrix).float()


@dataclass(frozen=True)
class Examples:
    """N requests with K candidates each, of which the first is the target."""

    facts: Tensor  # [N, facts]
    values: Tensor  # [N, F, K]
    offsets: Tensor  # [N, K], the log of the number of items that a candidate stands for

    def take(self, rows: Tensor) -> "Examples":
        return Examples(self.facts[rows], self.values[rows], self.offsets[rows])

    @staticmethod
    def joined(parts: list["Examples"]) -> "Examples":
        return Examples(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Examples)))


class SoftmaxFit:
    """The weights under which the targets are most likely, by Newton's method. The loss is convex."""

    def __init__(self, groups: list[list[Examples]], prior: Weights, precisions: tuple[float, float]) -> None:
        """Each group of examples comes in blocks that are small enough for the processor's cache.

        `precisions` draw the weights, and their slopes on the facts, towards `prior`.
        """
        facts = torch.cat([block.facts for group in groups for block in group]).double().numpy()
        self.low, self.high = np.quantile(facts, _FACT_RANGE, axis=0, method="nearest")
        facts = np.clip(facts, self.low, self.high)
        self.centre, self.scale = facts.mean(0), np.where(self.low < self.high, facts.std(0), np.inf)
        self.centre[0], self.scale[0] = 0, 1
        self.groups = [[self._standardised(block) for block in group] for group in groups]
        matrix = prior.matrix * np.nan_to_num(self.scale, posinf=0)[:, None]
        matrix[0] = np.clip(facts.mean(0), prior.low, prior.high) @ prior.matrix
        self.prior = self._start = torch.from_numpy(matrix)
        self.precisions = precisions

    def _standardised(self, block: Examples) -> Examples:
        facts = (np.clip(block.facts.numpy(), self.low, self.high) - self.centre) / self.scale
        return replace(block, facts=torch.from_numpy(facts).float())

    def __call__(self, without: slice | None = None) -> list[Weights]:
        """Fitted on all groups and then on each alone, with some columns held at zero."""
        left_out = without or slice(0)
        whole = self._optimum([block for group in self.groups for block in group], self._start, left_out)
        self._start = self._start if without else whole
        points = [whole, *(self._optimum(group, whole, left_out) for group in self.groups)]
        return [self._weights(point).without(left_out) for point in points]

    def on_all(self) -> Weights:
        return self._weights(self._optimum([block for group in self.groups for block in group], self.prior, slice(0)))

    def _weights(self, point: Tensor) -> Weights:
        matrix = point.numpy() / self.scale[:, None]
        matrix[0] -= self.centre @ matrix
        return Weights(self.low, self.high, matrix)

    def _optimum(self, blocks: list[Examples], start: Tensor, left_out: slice) -> Tensor:
        prior, point, precision = (
            self.prior.clone(),
            start.clone(),
            torch.full_like(start, self.precisions[1]),
        )
        precision[0] = self.precisions[0]
        prior[:, left_out], point[:, left_out], precision[:, left_out] = 0, 0, _HELD_AT_ZERO

        def terms(point: Tensor) -> list[Tensor]:
            pull = precision * (point - prior)
            totals = [(pull * (point - prior)).sum() / 2, pull, precision.flatten().diag()]
            for block in blocks:
                for total, term in zip(totals, _loss_terms(block, point.float()), strict=True):
                    total += term
            return totals

        (loss, gradient, hessian), length = terms(point), 1.0
        negligible = _NEGLIGIBLE_GAIN * max(1, sum(len(block.facts) for block in blocks))
        for _ in range(_MOST_STEPS):
            step = torch.linalg.solve(hessian, gradient.flatten()).view_as(point) * length
            if (step * gradient).sum() < negligible:  # so near the optimum, a step needs no check
                return point - step
            if (found := terms(point - step))[0] < loss:
                point, (loss, gradient, hessian), length = point - step, found, 1.0
            else:
                length /= 3
        return point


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
