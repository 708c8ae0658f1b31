"""Keeping a part of a model in 32 bits under `precision: bfloat16`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

P = ParamSpec("P")
R = TypeVar("R")


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype == torch.bfloat16:
        return value.float()
    return value


def in_full_precision(function: Callable[P, R]) -> Callable[P, R]:
    """Under `precision: bfloat16`, the function still takes 32-bit tensors and works with them."""

    @wraps(function)
    def exact(*arguments: Any, **keywords: Any) -> R:
        arguments = tuple(_widened(value) for value in arguments)
        keywords = {name: _widened(value) for name, value in keywords.items()}
        device = "cuda" if torch.is_autocast_enabled("cuda") else "cpu"
        with torch.autocast(device, enabled=False):
            return function(*arguments, **keywords)

    return exact
