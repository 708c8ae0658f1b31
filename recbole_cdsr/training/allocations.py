"""Counting the memory that tensors take, which torch does not do on a CPU."""

import math
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Allocations(TorchDispatchMode):
    """Within it, the bytes of the tensors that this thread makes: those that are `live`, and their `peak`.

    Above the `limit` it raises a MemoryError.

    >>> with Allocations() as allocations:
    ...     kept = torch.zeros(100) + 1
    >>> allocations.live, allocations.peak
    (400, 800)
    """

    def __init__(self, limit: float = math.inf) -> None:
        super().__init__()
        self.live = 0
        self.peak = 0
        self._limit = limit
        self._known: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        # A view of an older tensor takes no memory. One that `from_numpy` has just made passes through `lift_fresh`.
        if operation is not torch.ops.aten.lift_fresh.default:
            self._known.update(_storages((arguments, keywords)))
        result = operation(*arguments, **(keywords or {}))
        for storage in _storages(result):
            if storage not in self._known:
                self._count(storage)
        return result

    def _count(self, storage: torch.UntypedStorage) -> None:
        self._known.add(storage)
        weakref.finalize(storage, self._release, storage.nbytes())
        self.live += storage.nbytes()
        self.peak = max(self.peak, self.live)
        if self.live > self._limit:
            raise MemoryError

    def _release(self, size: int) -> None:
        self.live -= size


def _storages(values: Any) -> list[torch.UntypedStorage]:
    tensors = [value for value in tree_leaves(values) if isinstance(value, Tensor)]
    return [tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided]
