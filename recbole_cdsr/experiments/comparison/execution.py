"""Training the runs of a comparison or a backtest as Ray tasks."""

import logging
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import ray

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.experiments.cluster import ClusterOptions, ray_session
from recbole_cdsr.staging import staged_folder
from recbole_cdsr.training.distributed.cluster import RETRIES, chosen_gpus, wants_gpu
from recbole_cdsr.training.distributed.job import Job
from recbole_cdsr.training.failures import worker_failure
from recbole_cdsr.training.run import run

_SECONDS_BETWEEN_LOOKS = 2

logger = logging.getLogger(__name__)

# A failure in words, the files of a run made on another node, or nothing for a run made in place.
Outcome = str | dict[str, bytes]
Work = Callable[[LayeredConfig, Tables, Path], object]


def _train(work: Work, job: Job, tables: Tables, path: Path, driver_node: str) -> Outcome:
    try:
        if ray.get_runtime_context().get_node_id() == driver_node:
            work(job.start({}), tables, path)
            return {}
        with tempfile.TemporaryDirectory() as scratch:
            work(job.start({}), tables, Path(scratch))
            return packed(Path(scratch))
    except Exception as error:
        return worker_failure(error)


def packed(path: Path) -> dict[str, bytes]:
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in path.rglob("*") if file.is_file()}


def unpack(files: dict[str, bytes], path: Path) -> None:
    marker = "replay.json" if "replay.json" in files else "result.json"
    # What is replaced is at most an interrupted start of this same run.
    with staged_folder(path, marker, replace=True) as scratch:
        for name, content in files.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_bytes(content)


def train_all(
    runs: Mapping[Path, LayeredConfig],
    data: Mapping[str, Tables],
    options: ClusterOptions,
    work: Work = run,
    watch: Callable[[], None] = lambda: None,
) -> None:
    """Train each run into its folder, and call `watch` now and then. A run that fails does not stop the others."""
    failures = []
    with ray_session(options, any(map(wants_gpu, runs.values())), chosen_gpus(runs.values())) as resources:
        task = ray.remote(num_cpus=resources["CPU"], num_gpus=resources["GPU"], max_retries=RETRIES)(_train)
        shared, here = {name: ray.put(tables) for name, tables in data.items()}, ray.get_runtime_context().get_node_id()
        pending = {
            task.remote(work, Job.of(config, resources), shared[config["dataset"]], path.resolve(), here): path
            for path, config in runs.items()
        }
        while pending:
            ready, _ = ray.wait(list(pending), timeout=_SECONDS_BETWEEN_LOOKS)
            watch()
            if not ready:
                continue
            path = pending.pop(ready[0])
            try:
                outcome = ray.get(ready[0])
            except ray.exceptions.RayError as error:
                outcome = worker_failure(error)
            if isinstance(outcome, str):
                failures.append(f"{path}: {outcome}")
            elif outcome:
                unpack(outcome, path)
            ending = "failed" if isinstance(outcome, str) else "finished"
            logger.info("Run %d/%d %s: %s", len(runs) - len(pending), len(runs), ending, path)
    if failures:
        raise CDSRError(f"{len(failures)} of {len(runs)} runs failed, and the others are kept.\n" + "\n".join(failures))
