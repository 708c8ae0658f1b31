"""Faster CPU forms of a few stock operations. On any other device each is the stock operation."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache, wraps
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar, get_args

import numpy as np
import torch
import torch.nn.functional as F
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from recbole_cdsr.data.randomness import seeded_words
from recbole_cdsr.errors import unknown

P = ParamSpec("P")
R = TypeVar("R")
Kernels = Literal["auto", "onednn", "numpy", "plain"]
_CHOSEN: ContextVar[str] = ContextVar("kernels")
_ONEDNN_MIN_MULTIPLICATIONS, _NUMPY_MIN_MULTIPLICATIONS = 10**7, 10**6
_STRETCH = 2**21


def _checked(choice: str) -> str:
    if choice not in get_args(Kernels):
        raise unknown("kernels", choice, get_args(Kernels))
    return choice


@contextmanager
def use_kernels(choice: Kernels) -> Iterator[None]:
    """`plain` is stock torch throughout. `onednn` and `numpy` multiply with that library, and `auto` chooses."""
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


def in_full_precision(function: Callable[P, R]) -> Callable[P, R]:
    """Under `precision: bfloat16`, the function still takes 32-bit tensors and works with them."""

    def widened(value: Any) -> Any:
        return value.float() if isinstance(value, Tensor) and value.dtype == torch.bfloat16 else value

    @wraps(function)
    def exact(*arguments: Any, **keywords: Any) -> R:
        device = "cuda" if torch.is_autocast_enabled("cuda") else "cpu"
        with torch.autocast(device, enabled=False):
            return function(*map(widened, arguments), **{name: widened(value) for name, value in keywords.items()})

    return exact


@cache
def _onednn_pays() -> bool:
    # torch.mm goes to MKL, which leaves AVX-512 unused on AMD processors. oneDNN uses it on any.
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def _numpy_pays() -> bool:
    # MKL's AVX2 kernel for AMD processors is a fifth slower than that of NumPy's OpenBLAS.
    described = Path("/proc/cpuinfo")
    return not _onednn_pays() and described.exists() and "AuthenticAMD" in described.read_text()


@contextmanager
def kernels_for(threads: int) -> Iterator[None]:
    """For passes of so many threads each. With more than one, OpenBLAS's idle threads and torch's would compete."""
    if threads == 1 and _kernels() == "auto" and _numpy_pays():
        with threadpool_limits(1, "blas"), use_kernels("numpy"):
            yield
    else:
        yield


def _is_ordinary(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and len(x) > 0 and not torch.is_autocast_enabled("cpu")


def _may_use_onednn(x: Tensor) -> bool:
    return (_kernels() == "onednn" or (_kernels() == "auto" and _onednn_pays())) and _is_ordinary(x)


def _suits_numpy(x: Tensor, weight: Tensor) -> bool:
    return _kernels() == "numpy" and _is_ordinary(x) and len(x) * weight.numel() >= _NUMPY_MIN_MULTIPLICATIONS


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return _may_use_onednn(x) and (_kernels() == "onednn" or len(x) * weight.numel() >= _ONEDNN_MIN_MULTIPLICATIONS)


def rounded_up(x: Tensor) -> Tensor:
    """For a caller that multiplies `x` several times."""
    return _rounded(x) if _may_use_onednn(x) else x


def _rounded(x: Tensor) -> Tensor:
    """Zero rows added to reach one of a few heights, since oneDNN compiles and keeps a kernel for each shape."""
    extra = -len(x) % (1 << max(0, len(x).bit_length() - 5))
    return torch.cat([x, x.new_zeros(extra, x.shape[1])]) if extra else x


def _onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # Any other layout would get oneDNN's slow reference kernel.
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _numpy_product(x: Tensor, weight: Tensor) -> Tensor:
    result = x.new_empty(len(x), len(weight))
    with np.errstate(all="ignore"):  # the trainer reports a loss that is not finite
        np.matmul(x.numpy(force=True), weight.numpy(force=True).T, out=result.numpy())
    return result


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T` without gradients, for shapes that recur."""
    if _suits_numpy(x, weight):
        return _numpy_product(x, weight)
    return _onednn_product(x, weight) if _suits_onednn(x, weight) else x @ weight.T


class _NumPyLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        result = _numpy_product(x, weight)
        return result if bias is None else result.add_(bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        (x, weight), grad, (for_x, _, for_bias) = ctx.saved_tensors, grad.contiguous(), ctx.needs_input_grad
        x_grad = _numpy_product(grad, weight.T) if for_x else None
        return x_grad, _numpy_product(grad.T, x.T), grad.sum(0) if for_bias else None


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        rounded = _rounded(x)
        ctx.save_for_backward(rounded, weight)
        return _onednn_product(rounded, weight, bias)[: len(x)].detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        (x, weight), rounded = ctx.saved_tensors, _rounded(grad)
        # oneDNN copies a transposed first operand, so the narrower one goes first.
        wide_output = len(weight) > x.shape[1]
        weight_grad = _onednn_product(x.T, rounded.T).T if wide_output else _onednn_product(rounded.T, x.T)
        bias_grad = grad.sum(0) if ctx.needs_input_grad[2] else None
        return _onednn_product(rounded, weight.T)[: len(grad)], weight_grad, bias_grad


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.dim() == 2 and _suits_numpy(x, weight):
        return _NumPyLinear.apply(x, weight, bias)
    if x.dim() == 2 and _suits_onednn(x, weight):
        return _OneDNNLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class _Gate(torch.autograd.Function):
    """The stock passes take the sigmoid, which costs as much as five products, once each."""

    @staticmethod
    def forward(ctx: Any, gate: Tensor, value: Tensor) -> Tensor:
        gate, value, share = gate.detach(), value.detach(), gate.sigmoid()
        swish = gate.mul_(share)
        ctx.save_for_backward(swish, torch.lerp(swish, share.new_ones(()), share, out=share).mul_(value))
        return value.mul_(swish)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        swish, slope = ctx.saved_tensors
        return grad * slope, grad * swish


def swish_gate(gate: Tensor, value: Tensor) -> Tensor:
    """`silu(gate) * value`. It may overwrite both."""
    return _Gate.apply(gate, value) if gate.is_cpu and gate.requires_grad and not is_plain() else F.silu(gate) * value


@lru_cache(maxsize=8)
def _masks(dropped: float, dtype: torch.dtype) -> Tensor:
    kept = torch.from_numpy(np.random.default_rng(0).random(2 * _STRETCH, dtype=np.float32) >= dropped)
    return kept.to(dtype).div_(1 - dropped)


class Dropout(nn.Dropout):
    """Its mask is a random stretch of one long mask, which costs nothing to draw or to keep for the backward pass."""

    def forward(self, x: Tensor) -> Tensor:
        return x * self._mask(x) if self._is_fast(x) else super().forward(x)

    def added_to(self, residual: Tensor, x: Tensor) -> Tensor:
        """`residual + dropout(x)` in one pass."""
        return torch.addcmul(residual, x, self._mask(x)) if self._is_fast(x) else residual + super().forward(x)

    def _is_fast(self, x: Tensor) -> bool:
        return self.training and self.p > 0 and x.is_cpu and not is_plain()

    def _mask(self, x: Tensor) -> Tensor:
        masks, size = _masks(self.p, x.dtype), x.numel()
        starts = (seeded_words(size // _STRETCH + 1) % _STRETCH).tolist()
        parts = [masks[start : start + min(_STRETCH, size - done * _STRETCH)] for done, start in enumerate(starts)]
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).view(x.shape)
