"""Refusing a run that cannot fit in memory, and explaining one that did not."""

import torch


def is_out_of_memory(error: BaseException) -> bool:
    # Torch's allocator for the CPU raises a plain RuntimeError.
    on_cpu = isinstance(error, RuntimeError) and any(
        sign in str(error) for sign in ("DefaultCPUAllocator", "bad_alloc")
    )
    return on_cpu or isinstance(error, MemoryError | torch.OutOfMemoryError)
