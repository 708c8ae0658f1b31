"""Index arithmetic stays on the CPU. On a GPU, each size that it finds would make the host wait for the device."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import cached_property, wraps
from typing import Any, Self, TypeVar, cast

import torch
from torch import Tensor

T = TypeVar("T")
Derivation = TypeVar("Derivation", bound=Callable[..., Any])


class OnHost:
    """A frozen dataclass of tensors. A copy on another device keeps the original, from which it derives its indices."""

    host: Any = None
    """In such a copy, the original."""
    _device: torch.device

    @cached_property
    def derived(self) -> dict[Any, Any]:
        """The results of the functions that are `worked_out_once`."""
        return {}

    def to(self, device: torch.device) -> Self:
        original = self if self.host is None else self.host
        if torch.device(device).type == "cpu":
            return original
        copy = _with_fields_moved(original, device)
        vars(copy).update(host=original, _device=device)  # a frozen dataclass refuses assignment
        return copy


def moved(value: T, device: torch.device) -> T:
    """With all of its tensors on the device. The host does not wait for the copies."""
    if isinstance(value, Tensor):
        return cast(T, _tensor_moved(value, device))
    if isinstance(value, OnHost):
        return cast(T, value.to(device))
    if isinstance(value, tuple | list):
        return cast(T, type(value)(moved(part, device) for part in value))
    if is_dataclass(value):
        return _with_fields_moved(value, device)
    return value


def _tensor_moved(tensor: Tensor, device: torch.device) -> Tensor:
    if tensor.is_cpu and torch.device(device).type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=tensor.is_cpu)


def _with_fields_moved(value: Any, device: torch.device) -> Any:
    return replace(value, **{each.name: moved(getattr(value, each.name), device) for each in fields(value)})


def worked_out_once(derive: Derivation) -> Derivation:
    """For a function of a batch or a packing, and of plain values. Its callers share the result, and only read it."""

    @wraps(derive)
    def shared(owner: OnHost, *arguments: Any, **keywords: Any) -> Any:
        key = derive, arguments, tuple(keywords.items())
        if key not in owner.derived:
            if owner.host is None:
                owner.derived[key] = derive(owner, *arguments, **keywords)
            else:
                on_host = shared(owner.host, *arguments, **keywords)
                owner.derived[key] = moved(on_host, owner._device)
        return owner.derived[key]

    return cast(Derivation, shared)
