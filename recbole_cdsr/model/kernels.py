"""Faster CPU forms of a few stock operations. On any other device each is the stock operation."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, Literal, get_args

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_cdsr.data.sampling import seeded_words
from recbole_cdsr.errors import unknown

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta", module="recbole_cdsr")

Kernels = Literal["auto", "onednn", "plain"]
_CHOSEN: ContextVar[str] = ContextVar("kernels")
_ONEDNN_MIN_MULTIPLICATIONS = 10**7


def _checked(choice: str) -> str:
    if choice not in get_args(Kernels):
        raise unknown("kernels", choice, get_args(Kernels))
    return choice


@contextmanager
def use_kernels(choice: Kernels) -> Iterator[None]:
    """`plain` is stock torch throughout. `onednn` multiplies with oneDNN at any size, and `auto` where that pays."""
    outer = _CHOSEN.set(_checked(choice))
    try:
        yield
    finally:
        _CHOSEN.reset(outer)


@cache
def _default_kernels() -> str:
    return _checked(os.environ.get("RECBOLE_CDSR_KERNELS") or "auto")


def _kernels() -> str:
    return _CHOSEN.get(None) or _default_kernels()


def is_plain() -> bool:
    return _kernels() == "plain"


@cache
def _onednn_pays() -> bool:
    # torch.mm goes to MKL, which leaves AVX-512 unused on AMD processors. oneDNN uses it on any.
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    if is_plain() or not (x.is_cpu and x.dtype == torch.float32 and len(x)):
        return False
    return _kernels() == "onednn" or (_onednn_pays() and len(x) * weight.numel() >= _ONEDNN_MIN_MULTIPLICATIONS)


def rounded_up(x: Tensor) -> Tensor:
    """Zero rows added to reach one of a few heights, since oneDNN compiles and keeps a kernel for each shape."""
    extra = -len(x) % (1 << max(0, len(x).bit_length() - 5))
    return torch.cat([x, x.new_zeros(extra, x.shape[1])]) if extra and not is_plain() else x


def _onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # Any other layout would get oneDNN's slow reference kernel.
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T` without gradients, for shapes that recur."""
    return _onednn_product(x, weight) if _suits_onednn(x, weight) else x @ weight.T


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        rounded = rounded_up(x)
        ctx.save_for_backward(rounded, weight)
        return _onednn_product(rounded, weight, bias)[: len(x)].detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        (x, weight), rounded = ctx.saved_tensors, rounded_up(grad)
        # oneDNN copies a transposed first operand, so the narrower one goes first.
        wide_output = len(weight) > x.shape[1]
        weight_grad = _onednn_product(x.T, rounded.T).T if wide_output else _onednn_product(rounded.T, x.T)
        bias_grad = grad.sum(0) if ctx.needs_input_grad[2] else None
        return _onednn_product(rounded, weight.T)[: len(grad)], weight_grad, bias_grad


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _Linear.apply(x, weight, bias) if x.dim() == 2 and _suits_onednn(x, weight) else F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, value: Tensor) -> Tensor:
        ctx.save_for_backward(gate, value)
        return F.silu(gate).mul_(value)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        gate, value = ctx.saved_tensors
        return torch.ops.aten.silu_backward(grad, gate).mul_(value), F.silu(gate).mul_(grad)


def swish_gate(gate: Tensor, value: Tensor) -> Tensor:
    """`silu(gate) * value`, without keeping `silu(gate)` for the backward pass."""
    return F.silu(gate) * value if is_plain() else _Gate.apply(gate, value)


class Dropout(nn.Dropout):
    """Cuts its mask from 16 random bits an element, where the stock one draws a float for each."""

    def forward(self, x: Tensor) -> Tensor:
        return x * self._mask(x) if self._is_fast(x) else super().forward(x)

    def added_to(self, residual: Tensor, x: Tensor) -> Tensor:
        """`residual + dropout(x)` in one pass."""
        return torch.addcmul(residual, x, self._mask(x)) if self._is_fast(x) else residual + super().forward(x)

    def _is_fast(self, x: Tensor) -> bool:
        return self.training and self.p > 0 and x.is_cpu and not is_plain()

    def _mask(self, x: Tensor) -> Tensor:
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        bits = torch.from_numpy(seeded_words(x.numel() // 4 + 1).view(np.int16)[: x.numel()])
        return bits.view(x.shape).to(x.dtype).ge_(dropped - 2**15).mul_(2**16 / (2**16 - dropped))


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


def sampled_scores(queries: Tensor, table: Tensor, items: Tensor) -> Tensor:
    """[T, K] the dot product of each query [T, d] with its own K rows of the table, with no [T, K, d] tensor."""
    if len(table) <= items.shape[1]:
        return linear(queries, table).gather(1, items)
    if queries.is_cpu and not is_plain():
        return _SampledScores.apply(queries.contiguous(), table, items)
    return torch.einsum("td,tkd->tk", queries, F.embedding(items, table))
