"""Starting or joining Ray, and what its nodes have room for."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
import ray._private.ray_constants as ray_constants
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.overrides import attribute_set, environment_set
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.model.isolation import generators_restored

Resources = dict[str, float]
# How often a run is started again after its worker or node has died.
RETRIES = 3
_TOKEN = secrets.token_hex(32)
_USERS_HOME = "RECBOLE_CDSR_USERS_HOME"


@contextmanager
def connected(address: str | None, gpu_ids: Sequence[int] | None = None) -> Iterator[None]:
    """Be connected to Ray. One that the caller started is used as it is. One that starts here gets only `gpu_ids`."""
    # Ray and Tune draw from the caller's generators.
    with generators_restored(torch.device("cpu")), ExitStack() as stack:
        if not ray.is_initialized():
            stack.enter_context(environment_set(RAY_USAGE_STATS_ENABLED="0"))
            # Under `uv run`, Ray would upload the whole working folder. It has read the variable for this on import.
            stack.enter_context(attribute_set(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
            if address is None:
                stack.enter_context(_local_ray(gpu_ids))
            else:
                _join(address)
            stack.callback(ray.shutdown)
        yield


@contextmanager
def _local_ray(gpu_ids: Sequence[int] | None) -> Iterator[None]:
    # Ray keeps the first token that a process sees, and would save a new one in each temporary home.
    token = os.environ.get("RAY_AUTH_TOKEN", _TOKEN)
    with (
        tempfile.TemporaryDirectory() as home,
        # In its cluster mode, Ray probes the route to a public address and listens on that interface.
        environment_set(RAY_AUTH_TOKEN=token, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        attribute_set(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        # Without this file in its home, Ray asks the cloud providers' metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with environment_set(**_environment_of_ray(home, gpu_ids)):
            ray.init(address="local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
        yield


def _environment_of_ray(home: str, gpu_ids: Sequence[int] | None) -> dict[str, str]:
    variables = {
        "HOME": home,
        "USERPROFILE": home,
        _USERS_HOME: os.path.expanduser("~"),
        # A worker's imports come before its `return_home`, and need the user's packages and caches.
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"),
    }
    if gpu_ids is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = dict(enumerate(visible.split(","))) if visible is not None else {gpu: str(gpu) for gpu in gpu_ids}
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(names[gpu] for gpu in gpu_ids if gpu in names)
    return variables


def return_home() -> None:
    """On a worker of a local Ray: take the user's home again, where libraries such as wandb keep their login."""
    if home := os.environ.get(_USERS_HOME):
        os.environ.update(HOME=home, USERPROFILE=home)


def wants_gpu(config: LayeredConfig) -> bool:
    return bool(config["use_gpu"] and config["gpu_id"])


def chosen_gpus(configs: Iterable[LayeredConfig]) -> list[int] | None:
    """Those that the runs name in `gpu_id`, or None if one of them takes any."""
    on_gpus = [config.recbole_settings for config in configs if wants_gpu(config)]
    if not on_gpus or any("gpu_id" not in settings.model_fields_set for settings in on_gpus):
        return None
    return sorted({gpu for settings in on_gpus for gpu in settings.gpu_id})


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

    if "GPU" not in ray.cluster_resources():
        return False
    on_a_gpu = ray.remote(num_cpus=0, num_gpus=0.01)(usable)
    return ray.get(on_a_gpu.remote())


def live_nodes() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def nodes_in_words() -> str:
    return "; ".join(f"{node.get('CPU', 0):g} CPUs and {node.get('GPU', 0):g} GPUs" for node in live_nodes())


def room_for(resources: Resources) -> int:
    """How many such workers the nodes hold once they are idle."""
    needed = {kind: amount for kind, amount in resources.items() if amount}
    room = 0
    for node in live_nodes():
        room += min(int(node.get(kind, 0) / amount) for kind, amount in needed.items())
    return room


def beside_the_driver() -> dict[str, Any]:
    """The options of an actor that must outlive any worker."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return {"num_cpus": 0, "scheduling_strategy": here}
