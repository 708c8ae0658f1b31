"""Next-item losses."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_cdsr.data.batch import TrainBatch
from recbole_cdsr.model.kernels import is_plain, product, sampled_scores

_LOGITS_PER_CHUNK = 2**22
_MIN_CHUNK_ROWS = 32


def sampled_softmax(queries: Tensor, table: Tensor, targets: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """InfoNCE of each target, [T] or [T, P], against its query's negatives [T, K]. Rows of 0 have no negatives."""
    positives = targets[:, None] if targets.dim() == 1 else targets
    logits = sampled_scores(queries / temperature, table, torch.cat([positives, negatives], dim=1))
    wanted, rivals = logits.split([positives.shape[1], negatives.shape[1]], dim=1)
    return (F.softplus(rivals.logsumexp(1, keepdim=True) - wanted) * (negatives[:, :1] > 0)).view(targets.shape)


def pair_loss(queries: Tensor, table: Tensor, targets: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """[T] binary cross-entropy of each target, plus the mean of its negatives'."""
    logits = sampled_scores(queries / temperature, table, torch.cat([targets[:, None], negatives], dim=1))
    return F.softplus(-logits[:, 0]) + F.softplus(logits[:, 1:]).mean(1) * (negatives[:, 0] > 0)


def mean_per_user(losses: Tensor, batch: TrainBatch, n_domains: int) -> Tensor:
    """Average each row's losses [T] within each domain, sum over domains, and average over rows."""
    groups = batch.packing.rows * n_domains + batch.target_domains
    return (losses / torch.bincount(groups)[groups]).sum() / len(batch)


class _FullSoftmax(torch.autograd.Function):
    """The gradients are taken while each chunk of logits is at hand, so none is kept or computed twice."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, table: Tensor, targets: Tensor) -> Tensor:
        loss, query_grad, table_grad = queries.new_zeros(()), torch.empty_like(queries), table.new_zeros(table.T.shape)
        rows = max(_MIN_CHUNK_ROWS, _LOGITS_PER_CHUNK // len(table))
        for start in range(0, len(queries), rows):
            query, target = queries[start : start + rows], targets[start : start + rows, None]
            multiply = product if len(query) == rows else F.linear
            logits = multiply(query, table)
            best, wanted = logits.amax(1, keepdim=True), logits.gather(1, target)
            shares = torch.softmax(logits, 1, out=logits)
            # Through the largest share, which cannot underflow as the target's can.
            loss += (best - wanted - shares.amax(1, keepdim=True).log()).sum()
            errors = shares.scatter_(1, target, shares.gather(1, target) - 1)
            query_grad[start : start + rows] = multiply(errors, table.T)
            table_grad += multiply(query.T, errors.T)
        ctx.save_for_backward(query_grad, table_grad.T)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        query_grad, table_grad = ctx.saved_tensors
        return query_grad * grad, table_grad * grad, None


def full_softmax(queries: Tensor, table: Tensor, targets: Tensor) -> Tensor:
    """The sum of cross-entropies over all rows of the table, without a tensor of queries × items."""
    if is_plain():
        return F.cross_entropy(queries @ table.T, targets, reduction="sum")
    return _FullSoftmax.apply(queries, table, targets)


def info_nce(anchors: Tensor, views: Tensor, temperature: float) -> Tensor:
    """Mean cosine InfoNCE, where row i of `views` is the positive of anchor i and the other rows are negatives."""
    logits = F.normalize(anchors, dim=1) @ F.normalize(views, dim=1).T / temperature
    return F.cross_entropy(logits, torch.arange(len(anchors), device=anchors.device))
