"""The blend's weights under which the targets are most likely, by Newton's method. The loss is convex."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.ranking.weights import Weights

_HELD_AT_ZERO = 1e9
_CONTEXT_RANGE = (0.01, 0.99)
_MOST_STEPS, _NEGLIGIBLE_GAIN = 40, 2e-3
_NO_COLUMNS = slice(0)


class Precisions(NamedTuple):
    """How strongly a fit is drawn towards its prior."""

    weights: float
    slopes: float
    """Of the weights on the context."""


class Fits(NamedTuple):
    """By the users that were fitted on."""

    on_all: Weights
    on_first_half: Weights
    on_second_half: Weights

    @staticmethod
    def all_alike(weights: Weights) -> "Fits":
        return Fits(weights, weights, weights)

    def towards(self, other: "Fits", share: float) -> "Fits":
        return Fits(*(start.towards(end, share) for start, end in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Examples:
    """N requests with K candidates each, of which the first is the target."""

    context: Tensor  # [N, context's features]
    values: Tensor  # [N, F, K]
    log_counts: Tensor  # [N, K], the log of the number of items that a candidate stands for

    def take(self, rows: Tensor) -> "Examples":
        return Examples(self.context[rows], self.values[rows], self.log_counts[rows])

    @staticmethod
    def joined(parts: list["Examples"]) -> "Examples":
        return Examples(
            torch.cat([part.context for part in parts]),
            torch.cat([part.values for part in parts]),
            torch.cat([part.log_counts for part in parts]),
        )


class SoftmaxFit:
    """It works on a standardised context, so that one precision suits all slopes. A point is a matrix for that."""

    def __init__(self, halves: list[list[Examples]], prior: Weights, precisions: Precisions) -> None:
        """Each half of the examples comes in blocks that are small enough for the processor's cache."""
        context = torch.cat([block.context for blocks in halves for block in blocks]).double().numpy()
        self._low, self._high = np.quantile(context, _CONTEXT_RANGE, axis=0, method="nearest")
        context = np.clip(context, self._low, self._high)
        self._centre = context.mean(0)
        self._scale = np.where(self._low < self._high, context.std(0), np.inf)  # what never varies gets no slope
        self._centre[0], self._scale[0] = 0, 1
        self._halves = [[self._standardised(block) for block in blocks] for blocks in halves]
        self._all = [block for blocks in self._halves for block in blocks]

        matrix = prior.matrix * np.nan_to_num(self._scale, posinf=0)[:, None]
        matrix[0] = np.clip(context.mean(0), prior.low, prior.high) @ prior.matrix
        self._prior = torch.from_numpy(matrix)
        self._precisions = precisions
        self._best = self._optimum(self._all, self._prior, _NO_COLUMNS)

    def on_all(self) -> Weights:
        return self._weights(self._best)

    def with_halves(self, without: slice = _NO_COLUMNS) -> Fits:
        """With some columns held at zero."""
        whole = self._best if without == _NO_COLUMNS else self._optimum(self._all, self._best, without)
        points = [whole, *(self._optimum(blocks, whole, without) for blocks in self._halves)]
        return Fits(*(self._weights(point).without(without) for point in points))

    def _standardised(self, block: Examples) -> Examples:
        context = (np.clip(block.context.numpy(), self._low, self._high) - self._centre) / self._scale
        return replace(block, context=torch.from_numpy(context).float())

    def _weights(self, point: Tensor) -> Weights:
        matrix = point.numpy() / self._scale[:, None]
        matrix[0] -= self._centre @ matrix
        return Weights(self._low, self._high, matrix)

    def _optimum(self, blocks: list[Examples], start: Tensor, left_out: slice) -> Tensor:
        prior, point = self._prior.clone(), start.clone()
        prior[:, left_out] = point[:, left_out] = 0
        precision = torch.full_like(start, self._precisions.slopes)
        precision[0] = self._precisions.weights
        precision[:, left_out] = _HELD_AT_ZERO

        def loss_at(point: Tensor) -> _Loss:
            pull = precision * (point - prior)
            totals = _Loss((pull * (point - prior)).sum() / 2, pull, precision.flatten().diag())
            for block in blocks:
                for total, term in zip(totals, _cross_entropy(block, point.float()), strict=True):
                    total += term
            return totals

        loss, length = loss_at(point), 1.0
        negligible = _NEGLIGIBLE_GAIN * max(1, sum(len(block.context) for block in blocks))
        for _ in range(_MOST_STEPS):
            step = torch.linalg.solve(loss.hessian, loss.gradient.flatten()).view_as(point) * length
            if (step * loss.gradient).sum() < negligible:  # so near the optimum, a step needs no check
                return point - step
            next_loss = loss_at(point - step)
            if next_loss.value < loss.value:
                point, loss, length = point - step, next_loss, 1.0
            else:
                length /= 3
        return point


class _Loss(NamedTuple):
    value: Tensor
    gradient: Tensor
    hessian: Tensor


def _cross_entropy(examples: Examples, matrix: Tensor) -> _Loss:
    """Summed over the examples."""
    context, values = examples.context, examples.values
    logits = ((context @ matrix)[:, None] @ values).squeeze(1).add_(examples.log_counts)
    log_shares = logits.log_softmax(1)
    shares = log_shares.clamp(min=-40).exp()[:, None]  # denormal numbers are slow
    weighed = values * shares
    means = weighed.sum(2)
    gradient = context.T @ (means - values[:, :, 0])
    # An example's Hessian is the Kronecker product of its context's square and its features' covariance.
    covariances = torch.baddbmm(means[:, :, None] * means[:, None], weighed, values.mT, beta=-1)
    squares = context[:, :, None] * context[:, None]
    hessian = squares.flatten(1).T @ covariances.flatten(1)
    hessian = hessian.view(len(matrix), len(matrix), *covariances.shape[1:]).transpose(1, 2)
    return _Loss(-log_shares[:, 0].sum(), gradient, hessian.reshape(matrix.numel(), -1))
