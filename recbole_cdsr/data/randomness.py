"""Random bits for the CPU, several times faster than torch draws them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch

_OWN: ContextVar[np.random.SFC64] = ContextVar("own_randomness")


def new_seed() -> int:
    return int(torch.randint(2**62, ()))


@contextmanager
def own_randomness(seed: int) -> Iterator[None]:
    """Within it, this thread's words follow the seed, whatever other threads draw meanwhile."""
    outer = _OWN.set(np.random.SFC64(seed))
    try:
        yield
    finally:
        _OWN.reset(outer)


def seeded_words(count: int) -> np.ndarray:
    """Random 64-bit words. They follow torch's seed, unless the thread has its `own_randomness`."""
    generator = _OWN.get(None)
    if generator is None:
        generator = np.random.SFC64(new_seed())
    return generator.random_raw(count)


def uniform_like(x: torch.Tensor) -> torch.Tensor:
    """`torch.rand_like`, from `seeded_words` on a CPU."""
    if not x.is_cpu:
        return torch.rand_like(x)
    generator = torch.Generator().manual_seed(int(seeded_words(1)[0]))
    return torch.rand(x.shape, dtype=x.dtype, generator=generator)
