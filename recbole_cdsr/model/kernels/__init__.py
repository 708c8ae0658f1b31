"""Faster CPU forms of a few stock operations. On any other device each is the stock operation."""

from recbole_cdsr.model.kernels.choice import is_plain, use_kernels
from recbole_cdsr.model.kernels.dropout import Dropout
from recbole_cdsr.model.kernels.gate import swish_gate
from recbole_cdsr.model.kernels.precision import in_full_precision
from recbole_cdsr.model.kernels.products import Linear, linear, product, rounded_up

__all__ = [
    "Dropout",
    "Linear",
    "in_full_precision",
    "is_plain",
    "linear",
    "product",
    "rounded_up",
    "swish_gate",
    "use_kernels",
]
