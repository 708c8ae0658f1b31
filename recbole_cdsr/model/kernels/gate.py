"""SwiGLU's gate, with one sigmoid for both passes."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_cdsr.model.kernels.choice import is_plain


class _Gate(torch.autograd.Function):
    """The stock passes take the sigmoid, which costs as much as five products, once each."""

    @staticmethod
    def forward(ctx: Any, gate: Tensor, value: Tensor) -> Tensor:
        sigmoid = gate.sigmoid()
        gate = gate.detach()
        value = value.detach()
        swish = gate.mul_(sigmoid)
        # The derivative of swish is swish + sigmoid × (1 − swish).
        derivative = torch.lerp(swish, sigmoid.new_ones(()), sigmoid, out=sigmoid)
        slope = derivative.mul_(value)
        ctx.save_for_backward(swish, slope)
        return value.mul_(swish)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        swish, slope = ctx.saved_tensors
        return grad * slope, grad * swish


def swish_gate(gate: Tensor, value: Tensor) -> Tensor:
    """`silu(gate) * value`. It may overwrite both."""
    if gate.is_cpu and gate.requires_grad and not is_plain():
        return _Gate.apply(gate, value)
    return F.silu(gate) * value
