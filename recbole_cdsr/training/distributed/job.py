"""Sending a run to Ray's workers."""

import pickle
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import ray
import torch

from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.errors import ON_COMMAND_LINE, CDSRError
from recbole_cdsr.model.registry import find_model, portable
from recbole_cdsr.training.distributed.cluster import Resources, return_home, wants_gpu


@dataclass(frozen=True)
class Job:
    """A run's complete settings in a form that a worker can use with no file of the driver's."""

    model: bytes  # pickled here, so that a module that a worker lacks fails in `start` and not inside Ray
    dataset: str
    settings: dict[str, Any]
    resources: Resources
    wants_gpu: bool
    on_command_line: bool

    @staticmethod
    def of(config: LayeredConfig, resources: Resources) -> "Job":
        model = _pickled(portable(config.model_class))
        return Job(model, config["dataset"], config.settings, resources, wants_gpu(config), ON_COMMAND_LINE.get())

    def start(self, changes: dict[str, Any]) -> LayeredConfig:
        """On the worker: keep to its share of the machine, and build its config."""
        return_home()
        torch.set_num_threads(max(1, int(self.resources["CPU"])))
        ON_COMMAND_LINE.set(self.on_command_line)
        placed = {"use_gpu": self.wants_gpu and self.resources["GPU"] > 0, "show_progress": False}
        model_class = find_model(pickle.loads(self.model))
        return LayeredConfig(model_class, self.dataset, layered(self.settings, changes, placed))


def _pickled(model: str | type) -> bytes:
    """A user's class goes with the code of its file."""
    with ExitStack() as stack:
        if isinstance(model, type) and model.__module__ not in ray.cloudpickle.list_registry_pickle_by_value():
            module = sys.modules[model.__module__]
            ray.cloudpickle.register_pickle_by_value(module)
            stack.callback(ray.cloudpickle.unregister_pickle_by_value, module)
        try:
            return ray.cloudpickle.dumps(model)
        except (TypeError, pickle.PicklingError) as error:
            raise CDSRError(
                f"Your model's class cannot be sent to Ray's workers: {error}. Make that object in its __init__."
            ) from None
