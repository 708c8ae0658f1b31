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
    """A frozen dataclass of tensors that keeps its original when it is moved."""

    host: Any = None
    _device: torch.device

    @cached_property
    def derived(self) -> dict[Any, Any]:
        return {}

    def to(self, device: torch.device) -> Self:
        if self.host is None and torch.device(device).type == "cpu":
            return self
        original = self if self.host is None else self.host
        if torch.device(device).type == "cpu":
            return original
        copy = _with_fields_moved(original, device)
        vars(copy).update(host=original, _device=device)
        return copy


def moved(value: T, device: torch.device) -> T:
    """With all of its tensors on the device. The host does not wait for the copies."""
    found: Any = value
    if isinstance(value, Tensor):
        pinned = value.pin_memory() if value.is_cpu and torch.device(device).type == "cuda" else value
        found = pinned.to(device, non_blocking=value.is_cpu)
    elif isinstance(value, OnHost):
        found = value.to(device)
    elif isinstance(value, tuple | list):
        found = type(value)(moved(part, device) for part in value)
    elif is_dataclass(value):
        found = _with_fields_moved(value, device)
    return found


def _with_fields_moved(value: Any, device: torch.device) -> Any:
    return replace(value, **{each.name: moved(getattr(value, each.name), device) for each in fields(value)})


def worked_out_once(derive: Derivation) -> Derivation:
    """For a function of a batch or a packing, and of plain values. Its callers share the result, and only read it."""

    @wraps(derive)
    def shared(owner: OnHost, *arguments: Any, **keywords: Any) -> Any:
        key = derive, arguments, tuple(keywords.items())
        if key not in owner.derived:
            on_host = owner.host is None
            found = derive(owner, *arguments, **keywords) if on_host else shared(owner.host, *arguments, **keywords)
            owner.derived[key] = found if on_host else moved(found, owner._device)
        return owner.derived[key]

    return cast(Derivation, shared)
