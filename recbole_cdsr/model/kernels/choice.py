"""Which kernels run: the choice of a `with` block, or else that of the environment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, get_args

from recbole_cdsr.errors import unknown

Kernels = Literal["auto", "onednn", "plain"]
_CHOICES = get_args(Kernels)
_CHOSEN: ContextVar[str] = ContextVar("kernels")


def _checked(choice: str) -> str:
    if choice not in _CHOICES:
        raise unknown("kernels", choice, _CHOICES)
    return choice


@contextmanager
def use_kernels(choice: Kernels) -> Iterator[None]:
    """`plain` is stock torch throughout. `onednn` multiplies with that library, and `auto` does where it is faster."""
    outer = _CHOSEN.set(_checked(choice))
    try:
        yield
    finally:
        _CHOSEN.reset(outer)


def chosen_kernels() -> str:
    return _CHOSEN.get(None) or _checked(os.environ.get("RECBOLE_CDSR_KERNELS") or "auto")


def is_plain() -> bool:
    return chosen_kernels() == "plain"
