"""One run's epochs on Ray Train's workers. The caller keeps the run folder, and they need no file of it."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Count, Positive, Settings, validated
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.storage import replacing
from recbole_cdsr.training.checkpoint import load_checkpoint
from recbole_cdsr.training.distributed import cluster
from recbole_cdsr.training.distributed.job import Job
from recbole_cdsr.training.distributed.launcher import Launcher, Setback
from recbole_cdsr.training.distributed.member import MemberWork
from recbole_cdsr.training.failures import worker_failure
from recbole_cdsr.training.trainer import CDSRTrainer, EpochRecord

_SECONDS_TO_LEAVE = 10

logger = logging.getLogger(__name__)


class WorkerOptions(Settings):
    workers: Count = 1
    address: str | None = None
    cpus_per_worker: Positive | None = None


@contextmanager
def trainer_on_workers(config: LayeredConfig, given: Mapping[str, Any]) -> Iterator[Callable[..., CDSRTrainer]]:
    """Be connected to a Ray that has room for the workers, and yield what makes their trainer."""
    options = validated(WorkerOptions, given)
    if not config.model_class.needs_training:
        raise CDSRError(f"{config['model']} has no weights to train. Leave out {option(min(given))}.")
    if options.cpus_per_worker and options.cpus_per_worker > 1 and options.cpus_per_worker % 1:
        raise CDSRError("Above 1, cpus_per_worker must be a whole number.")
    starts_ray = options.address is None and not ray.is_initialized()
    gpu_ids = cluster.chosen_gpus([config])
    with cluster.connected(options.address, gpu_ids):
        # A cluster may serve others too.
        cpus = options.cpus_per_worker or (_share_of_this_machine(options.workers) if starts_ray else 1)
        resources = {"CPU": cpus, "GPU": float(cluster.wants_gpu(config) and cluster.has_usable_gpu())}
        _check_room(options.workers, resources, names_gpus=starts_ray and gpu_ids is not None)
        job = Job.of(config, resources)
        launcher = ray.remote(Launcher).options(**cluster.beside_the_driver()).remote()
        yield partial(_CallerTrainer, job=job, count=options.workers, launcher=launcher)


def _share_of_this_machine(workers: int) -> int:
    """In a container, torch counts the host's cores, and Ray those of the quota."""
    cpus = min(torch.get_num_threads(), int(ray.cluster_resources().get("CPU", 0)))
    return max(1, cpus // workers)


def _check_room(workers: int, resources: cluster.Resources, names_gpus: bool) -> None:
    room = cluster.room_for(resources)
    if room >= workers:
        return
    cures = [f"Lower {option('workers')} or {option('cpus_per_worker')}"]
    if resources["GPU"] and names_gpus:
        cures.append(f"name more GPUs in {option('gpu_id')}")
    if resources["GPU"]:
        cures.append(f"give {option('use_gpu', False)}")
    raise CDSRError(
        f"There is no room for {_in_words(workers, resources)}, only for {room}. The nodes have: "
        f"{cluster.nodes_in_words()}. {', or '.join(cures)}."
    )


def _in_words(count: int, resources: cluster.Resources) -> str:
    share = f"{resources['CPU']:g} {'CPUs' if resources['CPU'] > 1 else 'CPU'}"
    if resources["GPU"]:
        share += " and a GPU"
    return f"1 worker with {share}" if count == 1 else f"{count} workers with {share} each"


def _write_through(file: Path, checkpoint: np.ndarray) -> None:
    with replacing(file) as scratch, scratch.open("wb") as opened:
        opened.write(checkpoint.data)
        opened.flush()
        os.fsync(opened.fileno())


class _CallerTrainer(CDSRTrainer):
    """It takes no step. Each epoch's record and checkpoint come from the workers."""

    def __init__(self, config: LayeredConfig, model: Any, job: Job, count: int, launcher: Any) -> None:
        super().__init__(config, model)
        self.job = job
        self.count = count
        self.launcher = launcher

    def fit_weights(self, train_data: Any, valid_data: Any, *arguments: Any, **keywords: Any) -> None:
        self._started: list[ray.ObjectRef] = []
        self._epochs = self._until_done(valid_data.dataset)
        try:
            super().fit_weights(train_data, valid_data, *arguments, **keywords)
        except BaseException:
            # In a Ray that outlives this call, the workers would train on.
            self.launcher.dismiss.remote()
            raise
        finally:
            ray.wait(self._started, num_returns=len(self._started), timeout=_SECONDS_TO_LEAVE)

    @property
    def _checkpoint_file(self) -> Path:
        assert self.saved_model_file
        return Path(self.saved_model_file)

    def _run_epoch(self, *_: Any, **__: Any) -> EpochRecord:
        record = next(self._epochs)
        self.history.append(record)
        if self.is_done:
            state = load_checkpoint(self._checkpoint_file, self.model)
            self.history, self.best_weights = state["history"], state["best_weights"]
        return record

    def _save_checkpoint(self, *_: Any, **__: Any) -> None:
        """It was saved as it came."""

    def _describe(self, record: EpochRecord) -> str:
        exchanges = f"exchanged {record['exchanged_bytes'] / 1e6:,.0f} MB in {record['exchange_seconds']:.1f} s"
        return f"{super()._describe(record)}  {exchanges}"

    def _until_done(self, dataset: CDSRDataset) -> Iterator[EpochRecord]:
        """Each epoch's record. The workers are started again whenever they end early."""
        times_lost = 0  # in this epoch
        while True:
            # The batches are the same for any number, so a cluster that has shrunk can go on.
            count = min(self.count, cluster.room_for(self.job.resources))
            if not count:
                raise CDSRError("No node is left that has room for a worker. The run resumes from its folder.")
            logger.info("Starting %s.", _in_words(count, self.job.resources))
            for record in self._epochs_of_one_start(dataset, count):
                times_lost = 0
                yield record
            outcome = ray.get(self._started[-1]) or Setback("They ended early.")
            if isinstance(outcome, CDSRError):
                raise outcome
            if outcome.found_no_room:
                logger.warning("The cluster is busy, and the workers wait for room.")
                continue
            times_lost += 1
            epoch = len(self.history) + 1
            if times_lost > cluster.RETRIES:
                raise CDSRError(
                    f"A worker was lost {times_lost} times in epoch {epoch}, perhaps for lack of memory. "
                    f"The run resumes from its folder. The last cause: {outcome.cause}"
                )
            logger.warning("A worker was lost. Epoch %d starts again.", epoch)

    def _epochs_of_one_start(self, dataset: CDSRDataset, count: int) -> Iterator[EpochRecord]:
        self._start_workers(dataset, count)
        try:
            while post := ray.get(self.launcher.take.remote()):
                record, checkpoint = post
                if record["epoch"] == len(self.history) + 1:  # a lost worker's last post may come late
                    _write_through(self._checkpoint_file, checkpoint)
                    yield record
        except ray.exceptions.RayError as error:
            raise CDSRError(f"Ray has failed. The run resumes from its folder. {worker_failure(error)}") from None

    def _start_workers(self, dataset: CDSRDataset, count: int) -> None:
        file = self._checkpoint_file
        checkpoint = np.fromfile(file, np.uint8) if file.exists() else None
        work = MemberWork(self.job, dataset.tables, dataset.item_text, dataset.seen_rule, checkpoint, self.launcher)
        self._started.append(self.launcher.run.remote([ray.put(work)], count, self.job.resources))
