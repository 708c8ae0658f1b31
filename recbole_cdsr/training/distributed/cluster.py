"""Starting or joining Ray, and sending a run to its workers."""

import logging
import os
import pickle
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
import ray._private.ray_constants as ray_constants
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.errors import ON_COMMAND_LINE, CDSRError, option
from recbole_cdsr.model.isolation import isolated
from recbole_cdsr.model.registry import find_model, portable

Resources = dict[str, float]
# How often a run is started again after its worker or node has died.
RETRIES = 3
_TOKEN = secrets.token_hex(32)


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Be connected to Ray. A Ray that the caller started is used as it is."""
    # Ray and Tune draw from the caller's generators.
    with isolated(torch.device("cpu")), ExitStack() as stack:
        if not ray.is_initialized():
            stack.enter_context(patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"))
            if address is None:
                stack.enter_context(_local_ray())
            else:
                _join(address)
            stack.callback(ray.shutdown)
        yield


@contextmanager
def _local_ray() -> Iterator[None]:
    # Ray keeps the first token that a process sees, and would save a new one in each temporary home.
    token = os.environ.get("RAY_AUTH_TOKEN", _TOKEN)
    with (
        tempfile.TemporaryDirectory() as home,
        # In its cluster mode, Ray probes the route to a public address and listens on that interface.
        patch.dict(os.environ, RAY_AUTH_TOKEN=token, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        # Without this file in its home, Ray asks the cloud providers' metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        # Workers still find the user's packages and caches, such as the list of fonts that is slow to make.
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        kept = {"PYTHONUSERBASE": site.getuserbase(), "XDG_CACHE_HOME": caches}
        with patch.dict(os.environ, kept, HOME=home, USERPROFILE=home):
            ray.init(address="local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
        yield


def _join(address: str) -> None:
    if "://" in address:
        raise CDSRError(
            f"Run this on a node of the cluster, with {option('address', 'HOST:PORT')} or {option('address', 'auto')}."
        )
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise CDSRError(f"Cannot join the Ray cluster at {address}: {error}") from None


def has_usable_gpu() -> bool:
    """Ray also lists GPUs that torch cannot use, such as Apple's or one beside a CPU build. Only their node knows."""

    def usable() -> bool:
        import torch

        return torch.cuda.is_available()

    return "GPU" in ray.cluster_resources() and ray.get(ray.remote(num_cpus=0, num_gpus=0.01)(usable).remote())


def live_nodes() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def nodes_in_words() -> str:
    return "; ".join(f"{node.get('CPU', 0):g} CPUs and {node.get('GPU', 0):g} GPUs" for node in live_nodes())


def room_for(resources: Resources) -> int:
    """How many such workers the nodes hold once they are idle."""
    return sum(
        min(int(node.get(kind, 0) / amount) for kind, amount in resources.items() if amount) for node in live_nodes()
    )


def beside_the_driver() -> dict[str, Any]:
    """The options of an actor that must outlive any worker."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return {"num_cpus": 0, "scheduling_strategy": here}


@dataclass(frozen=True)
class Job:
    """A run's complete settings in a form that a worker can use with no file of the driver's."""

    model: bytes  # pickled here, so that a module that a worker lacks fails in `start` and not inside Ray
    dataset: str
    settings: dict[str, Any]
    resources: Resources
    on_command_line: bool

    @staticmethod
    def of(config: LayeredConfig, resources: Resources) -> "Job":
        model = _pickled(portable(config.model_class))
        return Job(model, config["dataset"], config.settings, resources, ON_COMMAND_LINE.get())

    def start(self, changes: dict[str, Any]) -> LayeredConfig:
        """On the worker: keep to its share of the machine, and build its config."""
        torch.set_num_threads(max(1, int(self.resources["CPU"])))
        ON_COMMAND_LINE.set(self.on_command_line)
        placed = {"use_gpu": self.resources["GPU"] > 0, "show_progress": False}
        return LayeredConfig(
            find_model(pickle.loads(self.model)), self.dataset, layered(self.settings, changes, placed)
        )


def _pickled(model: str | type) -> bytes:
    """A user's class goes with the code of its file."""
    with ExitStack() as stack:
        if isinstance(model, type) and model.__module__ not in ray.cloudpickle.list_registry_pickle_by_value():
            ray.cloudpickle.register_pickle_by_value(module := sys.modules[model.__module__])
            stack.callback(ray.cloudpickle.unregister_pickle_by_value, module)
        try:
            return ray.cloudpickle.dumps(model)
        except (TypeError, pickle.PicklingError) as error:
            raise CDSRError(
                f"Your model's class cannot be sent to Ray's workers: {error}. Make that object in its __init__."
            ) from None
