"""A model's scores in standard deviations from each request's mean, which suits any model's scale."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from recbole_cdsr.model.kernels import linear
from recbole_cdsr.model.rows import sampled_scores

_LEAST_DEVIATION, _ROWS_AT_ONCE = 1e-6, 2**15


def standard_scores(scores: Tensor, trained: Tensor, known: Tensor) -> Tensor:
    """An item that is not `known` has 0.

    The mean and the deviation are those of the `trained` items, which no item yet to come can move.
    """
    if not scores.sum().isfinite():  # a model may rule items out with minus infinity
        low, high = scores.nan_to_num(posinf=0, neginf=0).aminmax(dim=1, keepdim=True)
        scores = scores.clamp(low, high)
    of_trained = scores.gather(1, trained.nonzero().T.expand(len(scores), -1))
    mean = of_trained.mean(1, keepdim=True).nan_to_num()
    deviation = of_trained.sub_(mean).norm(dim=1, keepdim=True) / max(of_trained.shape[1], 1) ** 0.5
    return scores.sub(mean).mul_(known).div_(deviation.clamp(min=_LEAST_DEVIATION))


class StandardVectors:
    """Vectors whose dot products are the `standard_scores` of a model's own, so that no other item need be scored."""

    def __init__(self, items: Tensor, trained: Tensor, known: Tensor) -> None:
        blocks = trained.nonzero()[:, 0].split(_ROWS_AT_ONCE)
        count = max(int(trained.sum()), 1)
        mean = sum(items.index_select(0, block).sum(0) for block in blocks) / count
        self.items = items.sub(mean).mul_(known[:, None])
        centred_blocks = (self.items.index_select(0, block) for block in blocks)
        self._covariance = sum(centred.T @ centred for centred in centred_blocks) / count

    def queries(self, queries: Tensor) -> Tensor:
        variances = (queries @ self._covariance).mul_(queries).sum(1, keepdim=True)
        return queries / variances.clamp(min=_LEAST_DEVIATION**2).sqrt()


@dataclass(frozen=True)
class StandardScores:
    """Those of B requests. A model with vectors works out only the ones that are read."""

    rows: Tensor
    """[B, d] queries or, without `vectors`, [B, the network's items] scores."""
    vectors: Tensor | None
    """[the network's items, d]"""
    columns: Tensor
    """For each item of the domain, its place among the network's items."""
    absent: Tensor | None
    """Marks the items of the domain that the network lacks. They score 0."""
    scanned: Tensor
    """The items of the domain among which a request's best are looked for."""
    scanned_vectors: Tensor | None

    def take(self, rows: np.ndarray | slice) -> "StandardScores":
        return replace(self, rows=self.rows[rows])

    def of_scanned(self) -> Tensor:
        """[B, scanned]"""
        if self.scanned_vectors is None:
            return self.rows.index_select(1, self.columns[self.scanned])
        return linear(self.rows, self.scanned_vectors)

    def of_sample(self, sample: Tensor) -> Tensor:
        """[B, K] of each request's own K items of the domain."""
        columns = self.columns[sample]
        if self.vectors is None:
            scores = self.rows.gather(1, columns)
        else:
            scores = sampled_scores(self.rows, self.vectors, columns)
        return scores if self.absent is None else scores.masked_fill_(self.absent[sample], 0)
