"""A model's scores as a signal."""

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.signals.base import DenseEvidence, Requests

_HINGE, _LEAST_DEVIATION, _ROWS_AT_ONCE = 2.0, 1e-6, 2**15


def standard_scores(scores: Tensor, trained: Tensor, known: Tensor) -> Tensor:
    """In standard deviations from each row's mean, which suits any model's scale. An item that is not `known` has 0.

    The mean and the deviation are those of the `trained` items, which no item yet to come can move.
    """
    if not scores.sum().isfinite():  # a model may rule items out with minus infinity
        low, high = scores.nan_to_num(posinf=0, neginf=0).aminmax(dim=1, keepdim=True)
        scores = scores.clamp(low, high)
    own = scores.gather(1, trained.nonzero().T.expand(len(scores), -1))
    mean = own.mean(1, keepdim=True).nan_to_num()
    deviation = own.sub_(mean).norm(dim=1, keepdim=True) / max(own.shape[1], 1) ** 0.5
    return scores.sub(mean).mul_(known).div_(deviation.clamp(min=_LEAST_DEVIATION))


class StandardVectors:
    """Vectors whose dot products are the `standard_scores` of a model's own, so that no other item need be scored."""

    def __init__(self, items: Tensor, trained: Tensor, known: Tensor) -> None:
        blocks, count = trained.nonzero()[:, 0].split(_ROWS_AT_ONCE), max(int(trained.sum()), 1)
        mean = sum(items.index_select(0, block).sum(0) for block in blocks) / count
        self.items = items.sub(mean).mul_(known[:, None])
        self._covariance = sum(own.T @ own for block in blocks for own in [self.items.index_select(0, block)]) / count

    def queries(self, queries: Tensor) -> Tensor:
        variances = (queries @ self._covariance).mul_(queries).sum(1, keepdim=True)
        return queries / variances.clamp(min=_LEAST_DEVIATION**2).sqrt()


class ModelScore:
    """The standard score, and how far that is above 2."""

    defaults = np.array([0.6, 0.1])

    def __call__(self, requests: Requests) -> DenseEvidence:
        if (scores := requests.model_scores) is None:
            return DenseEvidence([torch.zeros(1).expand(len(requests), requests.width)] * 2)
        return DenseEvidence([scores, scores.sub(_HINGE).relu_()])
