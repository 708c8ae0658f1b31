"""The cause of a failure in a line, for the command line and for workers, whose tracebacks nobody sees."""

import errno
import re

from recbole_cdsr.errors import CDSRError

# torch reports a failed allocation as a RuntimeError, in words that depend on the device and the system.
_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED")


def exhaustion(error: BaseException | None) -> str | None:
    """What ran out, if that is behind the error."""
    if error is None or isinstance(error, CDSRError):
        return None
    code, text = getattr(error, "errno", None), str(error) if isinstance(error, RuntimeError) else ""
    if code in (errno.ENOSPC, errno.EDQUOT):
        file = getattr(error, "filename", None)
        return f"The disk{f' of {file}' if file else ''} is full. Free some space, and run the command again."
    if isinstance(error, MemoryError) or code == errno.ENOMEM or _NO_MEMORY.search(text):
        return (
            f"The {'GPU' if re.search('CUDA|CUBLAS', text) else 'machine'} ran out of memory. Free some, or use less: "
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
