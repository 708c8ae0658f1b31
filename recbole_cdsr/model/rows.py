"""Reading a few rows of an item table, at a cost that does not follow its height."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from recbole_cdsr.model.kernels import is_plain, linear

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta", module="recbole_cdsr")

_IN_PLACE = ContextVar("gradients_in_place", default=False)
_FEW, _GATHERED_AT_ONCE = 8, 2**24


@contextmanager
def gradients_in_place() -> Iterator[None]:
    """For a loss whose `backward` will be called: `rows_of` then adds to a leaf's `grad` itself."""
    outer = _IN_PLACE.set(True)
    try:
        yield
    finally:
        _IN_PLACE.reset(outer)


class _RowsOfLeaf(torch.autograd.Function):
    """The stock gradient is a new table for each look-up."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, items: Tensor) -> Tensor:
        ctx.table, ctx.items = table, items.flatten()
        return F.embedding(items, table)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None]:
        if ctx.table.grad is None:
            ctx.table.grad = torch.zeros_like(ctx.table)
        ctx.table.grad.index_add_(0, ctx.items, grad.reshape(-1, grad.shape[-1]))
        return None, None


def rows_of(table: Tensor, items: Tensor) -> Tensor:
    """`table[items]`"""
    if _IN_PLACE.get() and table.is_leaf and not is_plain():
        return _RowsOfLeaf.apply(table, items)
    return F.embedding(items, table)


class _SampledScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, table: Tensor, items: Tensor) -> Tensor:
        ctx.save_for_backward(queries, table, items)
        offsets = torch.arange(0, items.numel() + 1, items.shape[1])
        # Torch refuses a pattern with more entries than cells, which repeated items can make. See sampled_scores.
        pattern = torch.sparse_csr_tensor(
            offsets, items.flatten(), queries.new_zeros(items.numel()), (len(items), len(table)), check_invariants=False
        )
        return torch.sparse.sampled_addmm(pattern, queries, table.T, beta=0.0).values().view(items.shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, table, items = (tensor.detach() for tensor in ctx.saved_tensors)
        grad = grad.contiguous()
        offsets = np.arange(0, items.numel() + 1, items.shape[1], dtype=np.int32)
        by_item = scipy.sparse.csr_array(
            (grad.flatten().numpy(), items.flatten().int().numpy(), offsets), shape=(len(items), len(table))
        ).tocsc()
        rows, starts, weights = (torch.from_numpy(part) for part in (by_item.indices, by_item.indptr, by_item.data))
        return (
            F.embedding_bag(items, table, mode="sum", per_sample_weights=grad),
            F.embedding_bag(rows, queries, starts[:-1], mode="sum", per_sample_weights=weights),
            None,
        )


def _gathered_scores(queries: Tensor, table: Tensor, items: Tensor) -> Tensor:
    return torch.einsum("td,tkd->tk", queries, F.embedding(items, table))


def sampled_scores(queries: Tensor, table: Tensor, items: Tensor) -> Tensor:
    """[T, K] the dot product of each query [T, d] with its own K rows of the table, with no large [T, K, d] tensor."""
    if items.shape[1] <= _FEW:
        return (queries[:, None] * rows_of(table, items)).sum(2)
    if len(table) <= items.shape[1]:
        return linear(queries, table).gather(1, items)
    if queries.is_cpu and not is_plain():
        return _SampledScores.apply(queries.contiguous(), table, items)
    rows = max(1, _GATHERED_AT_ONCE // (items.shape[1] * table.shape[1]))
    chunks = zip(queries.split(rows), items.split(rows), strict=True)
    # Each chunk's rows are gathered again for the backward pass.
    options = {"use_reentrant": False, "preserve_rng_state": False}
    return torch.cat([checkpoint(_gathered_scores, own, table, chosen, **options) for own, chosen in chunks])
