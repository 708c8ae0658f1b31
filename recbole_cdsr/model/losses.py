"""Next-item losses."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_cdsr.data.batch import TrainBatch
from recbole_cdsr.data.host import worked_out_once
from recbole_cdsr.data.negatives.shared import SharedNegatives
from recbole_cdsr.model.kernels import in_full_precision, is_plain, product
from recbole_cdsr.model.rows import rows_of, sampled_scores

Negatives = Tensor | SharedNegatives
_LOGITS_PER_CHUNK = 2**22
_MIN_CHUNK_ROWS = 32


class _SharedLogSumExp(torch.autograd.Function):
    """[G, S] of each query [G, S, d] over its group's rows [G, K, d]. It overwrites the masks [G, S, K]."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, rows: Tensor, masks: Tensor) -> Tensor:
        logits = masks.baddbmm_(queries, rows.mT)
        best = logits.amax(2)
        shares = torch.softmax(logits, 2, out=logits)
        ctx.save_for_backward(queries, shares, shares.bmm(rows))
        return best - shares.amax(2).log()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, shares, mean_rows = ctx.saved_tensors
        return mean_rows * grad[..., None], shares.mT.bmm(queries * grad[..., None]), None


def _shared_rivals(queries: Tensor, table: Tensor, negatives: SharedNegatives) -> Tensor:
    """[T] the log of the sum of the exponentials of each query's scores."""
    grouped_queries = F.embedding(negatives.groups.positions, queries)
    rows = rows_of(table, negatives.items)
    masks = negatives.masks().to(queries.dtype)
    if is_plain():
        logits = grouped_queries @ rows.mT + masks
        rivals = logits.logsumexp(2)
    else:
        rivals = _SharedLogSumExp.apply(grouped_queries, rows, masks)
    return rivals.flatten().index_select(0, negatives.groups.places)


@in_full_precision
def sampled_softmax(
    queries: Tensor, table: Tensor, targets: Tensor, negatives: Negatives, temperature: float
) -> Tensor:
    """InfoNCE of each target, [T] or [T, P], against its query's negatives. Of those [T, K], a row of 0 has none."""
    queries, positives = queries / temperature, targets[:, None] if targets.dim() == 1 else targets
    if isinstance(negatives, SharedNegatives):
        margins = _shared_rivals(queries, table, negatives)[:, None] - sampled_scores(queries, table, positives)
        return F.softplus(margins).view(targets.shape)
    logits = sampled_scores(queries, table, torch.cat([positives, negatives], dim=1))
    wanted, rivals = logits.split([positives.shape[1], negatives.shape[1]], dim=1)
    return (F.softplus(rivals.logsumexp(1, keepdim=True) - wanted) * (negatives[:, :1] > 0)).view(targets.shape)


@in_full_precision
def pair_loss(queries: Tensor, table: Tensor, targets: Tensor, negatives: Negatives, temperature: float) -> Tensor:
    """[T] binary cross-entropy of each target, plus the mean of its negatives'."""
    items = negatives.of_each_position() if isinstance(negatives, SharedNegatives) else negatives
    logits = sampled_scores(queries / temperature, table, torch.cat([targets[:, None], items], dim=1))
    return F.softplus(-logits[:, 0]) + (F.softplus(logits[:, 1:]) * (items > 0)).sum(1) / (items > 0).sum(1).clamp(
        min=1
    )


@worked_out_once
def _peers(batch: TrainBatch, n_domains: int) -> Tensor:
    """[T] how many targets of a position's sequence are in its target's domain."""
    groups = batch.packing.rows * n_domains + batch.target_domains
    return torch.bincount(groups)[groups]


def mean_per_user(losses: Tensor, batch: TrainBatch, n_domains: int) -> Tensor:
    """Average each row's losses [T] within each domain, sum over domains, and average over rows."""
    return (losses / _peers(batch, n_domains)).sum() / len(batch)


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


@in_full_precision
def full_softmax(queries: Tensor, table: Tensor, targets: Tensor) -> Tensor:
    """The sum of cross-entropies over all rows of the table, without a tensor of queries × items."""
    if is_plain():
        return F.cross_entropy(queries @ table.T, targets, reduction="sum")
    return _FullSoftmax.apply(queries, table, targets)


def info_nce(anchors: Tensor, views: Tensor, temperature: float) -> Tensor:
    """Mean cosine InfoNCE, where row i of `views` is the positive of anchor i and the other rows are negatives."""
    logits = F.normalize(anchors, dim=1) @ F.normalize(views, dim=1).T / temperature
    return F.cross_entropy(logits, torch.arange(len(anchors), device=anchors.device))
