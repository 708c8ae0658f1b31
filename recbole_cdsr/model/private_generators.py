"""Random generators for one thread, while another is using those of the process.

Models draw from global generators: `nn.Linear` from torch's, and RecBole's SINE from NumPy's. Here such calls are
diverted for this thread alone, and give the numbers that the global generators would give with the same seed.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from recbole_cdsr.config.overrides import attribute_set

# By library, what stands in for its module in this thread.
_STAND_INS: ContextVar[dict[str, Any] | None] = ContextVar("stand_ins", default=None)
_BUILT_FROM_OTHERS = torch._C.DispatchKey.CompositeExplicitAutograd
_TORCH_FUNCTIONS = ("manual_seed", "get_rng_state", "set_rng_state")
_DIVERTED = (
    ("python", random, [name for name in random.__all__ if hasattr(random.Random, name)]),
    ("numpy", np.random, [name for name in np.random.__all__ if hasattr(np.random.RandomState, name)]),
    ("torch", torch, _TORCH_FUNCTIONS),
    ("torch", torch.random, _TORCH_FUNCTIONS),
    ("cuda", torch.cuda, ("manual_seed", "manual_seed_all")),
)


class _TorchGenerators(TorchDispatchMode):
    """Hands a generator to each random operation that was given none. Torch applies a mode to one thread only."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.manual_seed(seed)

    def manual_seed(self, seed: int) -> torch.Generator:
        self._seed = int(seed)
        self._by_device: dict[torch.device, torch.Generator] = {}
        return self._on(torch.device("cpu"))

    def get_rng_state(self) -> Tensor:
        return self._on(torch.device("cpu")).get_state()

    def set_rng_state(self, state: Tensor) -> None:
        self._on(torch.device("cpu")).set_state(state)

    def _on(self, device: torch.device) -> torch.Generator:
        if device not in self._by_device:
            self._by_device[device] = torch.Generator(device).manual_seed(self._seed)
        return self._by_device[device]

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        has_generator = any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values()))
        if has_generator or torch.Tag.nondeterministic_seeded not in operation.tags:
            return operation(*args, **kwargs)
        if any(argument.name == "generator" for argument in operation._schema.arguments):
            tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
            device = kwargs.get("device") or (tensors[0].device if tensors else torch.device("cpu"))
            return operation(*args, **kwargs | {"generator": self._on(device)})
        if operation.has_kernel_for_dispatch_key(_BUILT_FROM_OTHERS):
            # `randn` takes no generator, but it is `empty` and then `normal_`, which does.
            with self:
                return operation._op_dk(_BUILT_FROM_OTHERS, *args, **kwargs)
        return operation(*args, **kwargs)


class _CudaSeeds:
    """The private generators of GPUs follow `torch.manual_seed`."""

    def manual_seed(self, seed: int) -> None:
        pass

    manual_seed_all = manual_seed


def _diverted(library: str, name: str, usual: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    stand_ins = _STAND_INS.get()
    function = getattr(stand_ins[library], name) if stand_ins else usual
    return function(*args, **kwargs)


def has_private_generators() -> bool:
    return _STAND_INS.get() is not None


@contextmanager
def private_generators(seed: int) -> Iterator[None]:
    """Blocks nest. Only one thread at a time may be in one, since it replaces functions of the libraries."""
    for_torch = _TorchGenerators(seed)
    stand_ins = {
        "python": random.Random(seed),
        "numpy": np.random.RandomState(seed),
        "torch": for_torch,
        "cuda": _CudaSeeds(),
    }
    with for_torch, ExitStack() as undo:
        undo.callback(_STAND_INS.reset, _STAND_INS.set(stand_ins))
        for library, module, names in _DIVERTED:
            for name in names:
                diverted = partial(_diverted, library, name, getattr(module, name))
                undo.enter_context(attribute_set(module, name, diverted))
        yield
