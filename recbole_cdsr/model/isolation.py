"""Borrowing the process's random generators and torch settings, which belong to the caller."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
import torch.utils.deterministic

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.overrides import attribute_set
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.private_generators import has_private_generators, private_generators

# The generators are one for each process, so a thread that trains holds this throughout.
_TURN = threading.RLock()
# Held only briefly, so that torch's settings do not change under a thread that works out of turn.
_SETTINGS = threading.RLock()


@contextmanager
def generators_restored(device: torch.device) -> Iterator[None]:
    """Have the generators to oneself, and put them back afterwards. Blocks nest, and those of other threads wait."""
    if has_private_generators():
        with private_generators(0):
            yield
        return
    gpus = [device] if device.type == "cuda" else []
    with _TURN, torch.random.fork_rng(gpus), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        yield


@contextmanager
def _torch_settings(deterministic: bool) -> Iterator[None]:
    undo = ExitStack()
    try:
        with _SETTINGS:
            undo.enter_context(torch.enable_grad())
            undo.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            # Importing any of RecBole's sequential models turns this on, and it makes a step several times slower.
            undo.enter_context(torch.autograd.set_detect_anomaly(False))
            undo.enter_context(attribute_set(torch.backends.cudnn, "benchmark", False))
            undo.enter_context(attribute_set(torch.backends.cudnn, "deterministic", True))
            undo.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
            if deterministic and not torch.are_deterministic_algorithms_enabled():
                torch.set_deterministic_debug_mode("error")
                undo.enter_context(attribute_set(torch.utils.deterministic, "fill_uninitialized_memory", False))
        yield
    finally:
        with _SETTINGS:
            undo.close()


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Set torch up for repeatable training, and put it and the generators back afterwards.

    Blocks nest, and those of other threads wait.
    """
    # By default, the order in which a CPU sums the gradient of `x[index]` depends on the threads' timing.
    deterministic = device.type == "cpu" and not has_private_generators()
    with generators_restored(device), _torch_settings(deterministic):
        yield


@contextmanager
def isolated_at_once(device: torch.device, seed: int = 0) -> Iterator[None]:
    """As `isolated`, and seeded, for brief work that must not wait for another thread's training to end."""
    if not has_private_generators() and _TURN.acquire(blocking=False):
        try:
            with isolated(device):
                reseed(seed, device)
                yield
        finally:
            _TURN.release()
    else:
        with _SETTINGS, private_generators(seed), _torch_settings(deterministic=False):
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
    with isolated_at_once(config["device"], config["seed"]):
        return config.model_class(config, learned).to(config["device"])
