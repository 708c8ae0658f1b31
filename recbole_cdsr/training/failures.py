"""The cause of a failure in a line, for the command line and for workers, whose tracebacks nobody sees."""

import errno
import re
from typing import Literal

from recbole_cdsr.errors import CDSRError

# torch reports a failed allocation as a RuntimeError, in words that depend on the device and the system.
_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED")


def exhausted_memory(error: BaseException) -> Literal["GPU", "machine"] | None:
    """Whose memory ran out, if that is what the error says."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return "machine"
    if isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error)):
        return "GPU" if re.search("CUDA|CUBLAS", str(error)) else "machine"
    return None


def exhaustion(error: BaseException | None) -> str | None:
    """What ran out, if that is behind the error."""
    if error is None or isinstance(error, CDSRError):
        return None
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        file = getattr(error, "filename", None)
        disk = f"The disk of {file}" if file else "The disk"
        return f"{disk} is full. Free some space, and run the command again."
    if owner := exhausted_memory(error):
        return (
            f"The {owner} ran out of memory. Free some, or use less: "
            "a model needs less with a lower train_batch_size, eval_batch_size or embedding_size."
        )
    return exhaustion(error.__cause__ or error.__context__)


def missing_module(traceback: str) -> str | None:
    found = re.search(r"ModuleNotFoundError: No module named (\S+)", traceback)
    cure = "Install it on every node, or put its folder in their PYTHONPATH."
    return f"A Ray worker cannot import {found[1]}. {cure}" if found else None


def worker_failure(error: BaseException) -> str:
    error = getattr(error, "cause", None) or error  # Ray wraps what a worker raised
    if isinstance(error, CDSRError):
        return str(error)
    text = f"{type(error).__name__}: {str(error).strip()}"
    return missing_module(text) or exhaustion(error) or text.splitlines()[0]
