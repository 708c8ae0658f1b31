"""Measuring the memory that a run takes, in a process that may have made other runs before."""

import ctypes
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module

import psutil
import torch

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.model.kernels.dropout import Dropout

_SAMPLE_SECONDS = 0.01


def _resident_bytes(process: psutil.Process) -> int:
    """Without the libraries' code, which is read in as it is first used. Only Linux tells it apart."""
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def _return_freed_memory() -> None:
    """glibc keeps what an earlier run has freed, and this one would use it unseen."""
    if psutil.LINUX and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def _warm_up(config: LayeredConfig) -> None:
    """Make what a process makes only once, which would otherwise count 150 MB against its first run alone."""
    import_module("torch._dynamo")  # every optimiser does
    for name, rate in config.model_settings:
        if name.endswith("dropout_prob"):
            Dropout(rate)(torch.zeros(1, device=config["device"]))


def _highest_until(done: threading.Event, process: psutil.Process) -> int:
    """It is sampled, since the system's own peak is that of the process's whole life."""
    highest = 0
    while not done.wait(_SAMPLE_SECONDS):
        highest = max(highest, _resident_bytes(process))
    return max(highest, _resident_bytes(process))


@contextmanager
def peak_memory(config: LayeredConfig) -> Iterator[dict[str, int]]:
    """After the block, the dict has the most bytes that it added to the process, under result.json's keys."""
    if config.model_class.needs_training:
        _warm_up(config)
    device = config["device"]
    if device.type == "cuda":
        gpu_before = torch.cuda.memory_allocated(device)
        torch.cuda.init()  # or there are no statistics to reset
        torch.cuda.reset_peak_memory_stats(device)
    _return_freed_memory()
    process = psutil.Process()
    before = _resident_bytes(process)
    figures: dict[str, int] = {}
    done = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        highest = thread.submit(_highest_until, done, process)
        try:
            yield figures
        finally:
            done.set()
    figures["peak_memory_bytes"] = max(0, highest.result() - before)
    if device.type == "cuda":
        figures["peak_gpu_memory_bytes"] = torch.cuda.max_memory_allocated(device) - gpu_before
