"""Matrix products through oneDNN, where that is faster than torch's own."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_cdsr.model.kernels.choice import chosen_kernels

# torch.mm goes to MKL, which leaves AVX-512 unused on AMD processors. oneDNN uses it on any.
_ONEDNN_PAYS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_FEWEST_MULTIPLICATIONS = 10**7
_LEADING_BITS = 5


def _may_use_onednn(x: Tensor) -> bool:
    kernels = chosen_kernels()
    if kernels == "plain" or (kernels == "auto" and not _ONEDNN_PAYS):
        return False
    return x.is_cpu and x.dtype == torch.float32 and len(x) > 0 and not torch.is_autocast_enabled("cpu")


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    if not _may_use_onednn(x):
        return False
    return chosen_kernels() == "onednn" or len(x) * weight.numel() >= _FEWEST_MULTIPLICATIONS


def rounded_up(x: Tensor) -> Tensor:
    """For a caller that multiplies `x` several times."""
    return _rounded(x) if x.shape[0] > 2**_LEADING_BITS and _may_use_onednn(x) else x


def _rounded(x: Tensor) -> Tensor:
    """Zero rows added to reach one of a few heights, since oneDNN compiles and keeps a kernel for each shape.

    >>> [len(_rounded(torch.ones(rows, 1))) for rows in (31, 33, 1000, 1025)]
    [31, 34, 1024, 1088]
    """
    multiple = 2 ** max(0, len(x).bit_length() - _LEADING_BITS)
    extra = -len(x) % multiple
    if not extra:
        return x
    return torch.cat([x, x.new_zeros(extra, x.shape[1])])


def _onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # Any other layout would get oneDNN's slow reference kernel.
    if not weight.T.is_contiguous():
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T` without gradients, for shapes that recur."""
    if _suits_onednn(x, weight):
        return _onednn_product(x, weight)
    return x @ weight.T


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        rounded_x = _rounded(x)
        ctx.save_for_backward(rounded_x, weight)
        return _onednn_product(rounded_x, weight, bias)[: len(x)].detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        rounded_x, weight = ctx.saved_tensors
        rounded_grad = _rounded(grad)
        # oneDNN copies a transposed first operand, so the narrower one goes first.
        outputs, inputs = weight.shape
        if inputs < outputs:
            weight_grad = _onednn_product(rounded_x.T, rounded_grad.T).T
        else:
            weight_grad = _onednn_product(rounded_grad.T, rounded_x.T)
        bias_grad = grad.sum(0) if ctx.needs_input_grad[2] else None
        x_grad = _onednn_product(rounded_grad, weight.T)[: len(grad)]
        return x_grad, weight_grad, bias_grad


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.dim() == 2 and _suits_onednn(x, weight):
        return _OneDNNLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
