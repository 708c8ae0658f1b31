"""Reading a few rows of an item table, at a cost that does not follow its height."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from recbole_cdsr.model.kernels import is_plain, linear

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta", module="recbole_cdsr")

_FEW, _FEW_IN_ALL, _GATHERED_AT_ONCE = 8, 256, 2**24


class RowGradients:
    """What `rows_of` owes to leaves' gradients. The stock gradient is a new table for each look-up."""

    def __init__(self) -> None:
        self.parts: list[tuple[Tensor, Tensor, Tensor]] = []

    def add_to_leaves(self) -> None:
        for table, items, gradient in self.parts:
            table.grad = torch.zeros_like(table) if table.grad is None else table.grad
            table.grad.index_add_(0, items.flatten(), gradient.reshape(-1, gradient.shape[-1]))
        self.parts.clear()


_OWED: ContextVar[RowGradients | None] = ContextVar("row_gradients", default=None)


@contextmanager
def row_gradients() -> Iterator[RowGradients]:
    """Around a forward pass. Its backward pass then fills what this yields."""
    outer = _OWED.set(owed := RowGradients())
    try:
        yield owed
    finally:
        _OWED.reset(outer)


class _RowsOfLeaf(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, items: Tensor, owed: RowGradients) -> Tensor:
        ctx.table, ctx.items, ctx.owed = table, items, owed
        return F.embedding(items, table)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, None]:
        ctx.owed.parts.append((ctx.table, ctx.items, grad))
        return None, None, None


def rows_of(table: Tensor, items: Tensor) -> Tensor:
    """`table[items]`"""
    if (owed := _OWED.get()) and table.is_leaf and not is_plain():
        return _RowsOfLeaf.apply(table, items, owed)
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
    is_a_lone_request = items.numel() <= _FEW_IN_ALL and not (queries.requires_grad or table.requires_grad)
    if items.shape[1] <= _FEW or is_a_lone_request:
        return (queries[:, None] * rows_of(table, items)).sum(2)
    if len(table) <= items.shape[1]:
        return linear(queries, table).gather(1, items)
    if queries.is_cpu and not is_plain():
        return _SampledScores.apply(queries.contiguous(), table, items)
    rows = max(1, _GATHERED_AT_ONCE // (items.shape[1] * table.shape[1]))
    chunks = zip(queries.split(rows), items.split(rows), strict=True)
    # Each chunk's rows are gathered again for the backward pass.
    gathered = partial(checkpoint, _gathered_scores, use_reentrant=False, preserve_rng_state=False)
    return torch.cat([gathered(own, table, chosen) for own, chosen in chunks])
