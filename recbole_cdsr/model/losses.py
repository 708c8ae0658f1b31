"""Next-item losses."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_cdsr.data.batch import TrainBatch
from recbole_cdsr.model.kernels import product, sampled_scores

_LOGITS_PER_CHUNK = 2**22
_MIN_CHUNK_ROWS = 32


def sampled_softmax(queries: Tensor, table: Tensor, targets: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """[T] InfoNCE of each query's target against its own negatives [T, K]. Negatives that are 0 do not count."""
    items = torch.cat([targets[:, None], negatives], dim=1)
    logits = sampled_scores(queries / temperature, table, items)
    if not negatives[:, 0].all():
        logits = logits.masked_fill(items == 0, -torch.inf)
    return -logits.log_softmax(1)[:, 0]


def mean_per_user(losses: Tensor, batch: TrainBatch, n_domains: int) -> Tensor:
    """Average each row's losses [T] within each domain, sum over domains, and average over rows."""
    groups = batch.packing.rows * n_domains + batch.target_domains
    return (losses / torch.bincount(groups)[groups]).sum() / len(batch)


class _FullSoftmax(torch.autograd.Function):
    """The gradients are taken while each chunk of logits is at hand, so none is kept or computed twice."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, table: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        losses, query_grad = torch.empty_like(weights), torch.empty_like(queries)
        table_grad = table.new_zeros(table.shape[::-1])
        rows = max(_MIN_CHUNK_ROWS, _LOGITS_PER_CHUNK // len(table))
        for start in range(0, len(queries), rows):
            chunk = slice(start, start + rows)
            query, target, weight = queries[chunk], targets[chunk, None], weights[chunk, None]
            logits = product(query, table)
            best, wanted = logits.amax(1, keepdim=True), logits.gather(1, target)
            shares = torch.softmax(logits, 1, out=logits)
            # Through the largest share, which cannot underflow as the target's can.
            losses[chunk] = (best - wanted - shares.amax(1, keepdim=True).log()).squeeze(1)
            errors = shares.scatter_(1, target, shares.gather(1, target) - 1)
            query_grad[chunk] = product(errors, table.T) * weight
            table_grad += product((query * weight).T, errors.T)
        ctx.save_for_backward(query_grad, table_grad.T)
        losses *= weights
        ctx.mark_non_differentiable(losses)
        return losses.sum(), losses

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, Tensor, None, None]:
        query_grad, table_grad = ctx.saved_tensors
        return query_grad * grad, table_grad * grad, None, None


def full_softmax(queries: Tensor, table: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of cross-entropies over all rows of the table, without a tensor of queries × items."""
    return _FullSoftmax.apply(queries, table, targets, weights)[0]


def info_nce(anchors: Tensor, views: Tensor, temperature: float) -> Tensor:
    """Mean cosine InfoNCE, where row i of `views` is the positive of anchor i and the other rows are negatives."""
    logits = F.normalize(anchors, dim=1) @ F.normalize(views, dim=1).T / temperature
    return F.cross_entropy(logits, torch.arange(len(anchors), device=anchors.device))
