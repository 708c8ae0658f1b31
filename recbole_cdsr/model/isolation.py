"""Borrowing the process's random generators and torch settings, which belong to the caller."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
import torch.utils.deterministic

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.base import CDSRModel

_TURN = threading.RLock()


def _set(undo: ExitStack, owner: Any, name: str, value: bool) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Set torch up for repeatable training, and put it and the generators back afterwards.

    Blocks nest. Those of other threads wait, since the generators are one for each process.
    """
    gpus = [device] if device.type == "cuda" else []
    with _TURN, torch.random.fork_rng(gpus), torch.enable_grad(), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        # Importing any of RecBole's sequential models turns this on, and it makes a step several times slower.
        undo.enter_context(torch.autograd.set_detect_anomaly(False))
        _set(undo, torch.backends.cudnn, "benchmark", False)
        _set(undo, torch.backends.cudnn, "deterministic", True)
        # By default, the order in which the gradient of `x[index]` is summed depends on the threads' timing.
        if device.type == "cpu" and not torch.are_deterministic_algorithms_enabled():
            undo.callback(torch.set_deterministic_debug_mode, "default")
            torch.set_deterministic_debug_mode("error")
            _set(undo, torch.utils.deterministic, "fill_uninitialized_memory", False)
        yield


def reseed(seed: int, device: torch.device) -> None:
    """Seed the generators that `isolated` puts back. RecBole's `init_seed` also seeds those of other devices."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def new_model(config: LayeredConfig, dataset: CDSRDataset) -> CDSRModel:
    """The model with the starting weights of its seed, on its device."""
    return new_model_on(config, dataset.learned)


def new_model_on(config: LayeredConfig, learned: CDSRDataset) -> CDSRModel:
    with isolated(config["device"]):
        reseed(config["seed"], config["device"])
        return config.model_class(config, learned).to(config["device"])
