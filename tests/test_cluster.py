"""What the package asks of Ray. A stand-in takes the place of its start."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import ray
import torch
from ray._private import worker

from recbole_cdsr import CDSRConfig
from recbole_cdsr.config.overrides import environment_set
from recbole_cdsr.training.distributed import cluster, workers
from recbole_cdsr.training.distributed.job import Job


@pytest.fixture(autouse=True)
def starts(monkeypatch):
    """The environment of each start, and the runtime environment that Ray's own hook gives it."""
    found = []

    def init(**options):
        runtime = worker._maybe_modify_runtime_env(options.get("runtime_env"), False)
        found.append(SimpleNamespace(environment=dict(os.environ), runtime=runtime))

    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    return found


def config_with(**settings):
    return CDSRConfig("SASRec", "demo", None, settings)


@pytest.mark.parametrize("address", [None, "auto"])
def test_nothing_is_uploaded_under_uv_run(address, starts, monkeypatch):
    uv = SimpleNamespace(cmdline=lambda: ["uv", "run", sys.executable])
    monkeypatch.setattr(psutil.Process, "parents", lambda _: [uv])
    with cluster.connected(address):
        assert not starts[0].runtime
    ray.init()  # the caller's own
    assert starts[1].runtime["working_dir"] == os.getcwd()


def test_only_the_generators_are_borrowed():
    state, environment = torch.get_rng_state(), dict(os.environ)
    with cluster.connected(None):
        assert not torch.are_deterministic_algorithms_enabled() and not torch.backends.cudnn.deterministic
        torch.rand(1)
    assert torch.get_rng_state().equal(state) and os.environ == environment


@pytest.mark.parametrize(
    ("visible", "gpu_id", "expected"), [(None, [1], "1"), ("4,GPU-a,7", [1, 2], "GPU-a,7"), ("4,5", None, "4,5")]
)
def test_a_local_ray_has_only_the_named_gpus(visible, gpu_id, expected, starts, monkeypatch):
    config = config_with(**{"gpu_id": gpu_id} if gpu_id else {}, use_gpu=False)
    config.final_config_dict["use_gpu"] = True  # whatever GPUs this machine has
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with cluster.connected(None, cluster.chosen_gpus([config])):
        assert starts[0].environment["CUDA_VISIBLE_DEVICES"] == expected
        assert os.environ.get("CUDA_VISIBLE_DEVICES") == visible


@pytest.mark.parametrize(("settings", "expected"), [({}, True), ({"use_gpu": False}, False), ({"gpu_id": ""}, False)])
def test_a_worker_that_has_a_gpu_uses_it_only_if_the_run_may(settings, expected):
    assert Job.of(config_with(**settings), {"CPU": 1, "GPU": 1}).start({})["use_gpu"] is expected


def test_rays_own_processes_get_an_empty_home_and_a_job_gets_the_users(starts):
    home = Path.home()
    with cluster.connected(None), environment_set(**starts[0].environment):
        assert os.listdir(Path.home()) == ["ray_bootstrap_config.yaml"]
        Job.of(config_with(), {"CPU": 1, "GPU": 0}).start({})
        assert Path.home() == home


@pytest.mark.parametrize(("threads", "quota", "share"), [(64, 4, 2), (64, 3, 1), (4, 64, 2)])
def test_workers_divide_a_containers_quota(threads, quota, share, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": float(quota)})
    assert workers._share_of_this_machine(2) == share
