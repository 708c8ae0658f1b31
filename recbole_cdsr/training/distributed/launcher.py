"""The actor that runs Ray Train for a caller, and passes on what the workers post. It does not import torch.

In the caller's own process, `fit` would block it and take over Ctrl-C.
"""

import asyncio
import os
import tempfile
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.train.v2.api.exceptions import ControllerError, WorkerGroupError

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.training.failures import missing_module

_ENVIRONMENT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process for warnings that the workers would not act on
}


@dataclass(frozen=True)
class Setback:
    """Why the workers ended early, where another start may do better."""

    cause: str
    found_no_room: bool = False


class _Trainer(DataParallelTrainer):
    """TorchTrainer's workers would meet at a port that is open on every interface, with no token."""

    def _create_default_callbacks(self) -> list[Any]:
        needless = (
            PlacementGroupCleanerCallback,  # it polls a dashboard, wherever RAY_ADDRESS points, and never ends without
            DatasetsCallback,  # it starts a process for Ray Data, of which the workers read nothing
        )
        callbacks = super()._create_default_callbacks()
        return [callback for callback in callbacks if not isinstance(callback, needless)]


def _fit(work: ray.ObjectRef, count: int, resources: dict[str, float]) -> Setback | CDSRError | None:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    scaling = ScalingConfig(num_workers=count, use_gpu=resources["GPU"] > 0, resources_per_worker=resources)
    # The caller starts again, since it has the checkpoint and may have to take fewer workers.
    no_retries = FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0)
    with tempfile.TemporaryDirectory() as scratch:
        options: Any = RunConfig(storage_path=scratch, failure_config=no_retries)
        try:
            _Trainer(lambda: ray.get(work)(), scaling_config=scaling, run_config=options).fit()
        except (WorkerGroupError, ControllerError) as error:
            return _outcome_of(error)
    return None


def _outcome_of(error: WorkerGroupError | ControllerError) -> Setback | CDSRError:
    causes = [*error.worker_failures.values()] if isinstance(error, WorkerGroupError) else [error.controller_failure]
    if missing := missing_module(str(error)):
        return CDSRError(missing)
    for cause in causes:
        if isinstance(cause, CDSRError):
            return cause
    first_line = str(causes[0]).strip().partition("\n")[0]
    return Setback(first_line, found_no_room=isinstance(causes[0], WorkerGroupStartupTimeoutError))


class Launcher:
    """The first worker posts each epoch, and the caller takes it. After `dismiss`, the workers end."""

    def __init__(self) -> None:
        self._posts: asyncio.Queue[Any] = asyncio.Queue(maxsize=1)  # so that checkpoints cannot pile up
        self._dismissal = asyncio.Event()

    async def run(self, work: list[ray.ObjectRef], count: int, resources: dict[str, float]) -> Any:
        """Call a function on each worker. It comes in a list, or Ray would unpickle it here. The last post is None."""
        try:
            return await asyncio.to_thread(_fit, work[0], count, resources)
        finally:
            await self.post(None)

    async def post(self, message: Any) -> None:
        if not self._dismissal.is_set():
            await self._posts.put(message)

    async def take(self) -> Any:
        return await self._posts.get()

    async def dismiss(self) -> None:
        self._dismissal.set()
        while not self._posts.empty():
            self._posts.get_nowait()

    async def dismissed(self) -> None:
        await self._dismissal.wait()
