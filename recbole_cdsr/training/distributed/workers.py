"""One run's epochs on Ray Train's workers. The caller keeps the run folder, and they need no file of it."""

import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ray
import ray.train
import torch
from ray.train.collective import broadcast_from_rank_zero
from torch.distributed import FileStore, Store

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Count, Positive, Settings, validated
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.evaluation.recbole_loader import HeldOutDataLoader
from recbole_cdsr.model.isolation import new_model
from recbole_cdsr.storage import replacing
from recbole_cdsr.training.checkpoint import load_checkpoint
from recbole_cdsr.training.distributed import cluster
from recbole_cdsr.training.distributed.launcher import Launcher, Setback
from recbole_cdsr.training.distributed.shares import MemberTrainer
from recbole_cdsr.training.distributed.team import LostWorker, Team, joined, meeting_by_network
from recbole_cdsr.training.failures import worker_failure
from recbole_cdsr.training.memory import refuse_unless_it_fits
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
    # A cluster may serve others too.
    is_ours = options.address is None and not ray.is_initialized()
    cpus = options.cpus_per_worker or (max(1, torch.get_num_threads() // options.workers) if is_ours else 1)
    if cpus > 1 and cpus % 1:
        raise CDSRError("Above 1, cpus_per_worker must be a whole number.")
    with cluster.connected(options.address):
        resources = {"CPU": cpus, "GPU": float(config["use_gpu"] and cluster.has_usable_gpu())}
        if (room := cluster.room_for(resources)) < options.workers:
            on_cpus = f", or give {option('use_gpu', False)}" if resources["GPU"] else ""
            raise CDSRError(
                f"There is no room for {_in_words(options.workers, resources)}, only for {room}. The nodes have: "
                f"{cluster.nodes_in_words()}. Lower {option('workers')} or {option('cpus_per_worker')}{on_cpus}."
            )
        job = cluster.Job.of(config, resources)
        launcher = ray.remote(Launcher).options(**cluster.beside_the_driver()).remote()
        yield partial(_CallerTrainer, job=job, count=options.workers, launcher=launcher)


def _in_words(count: int, resources: cluster.Resources) -> str:
    cpus, gpu = resources["CPU"], " and a GPU" * bool(resources["GPU"])
    return f"{count} worker{'s' * (count != 1)} with {cpus:g} CPU{'s' * (cpus > 1)}{gpu}{' each' * (count != 1)}"


class _CallerTrainer(CDSRTrainer):
    """It takes no step. Each epoch's record and checkpoint come from the workers."""

    def __init__(self, config: LayeredConfig, model: Any, job: cluster.Job, count: int, launcher: Any) -> None:
        super().__init__(config, model)
        self.job, self.count, self.launcher = job, count, launcher

    def fit_weights(self, train_data: Any, valid_data: Any, *arguments: Any, **keywords: Any) -> None:
        self._started: list[ray.ObjectRef] = []
        self._epochs = self._until_done(valid_data.dataset)
        try:
            super().fit_weights(train_data, valid_data, *arguments, **keywords)
        except BaseException:  # or in a Ray that outlives this call, they would train on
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
        losses = 0
        while True:
            # The batches are the same for any number, so a cluster that has shrunk can go on.
            if not (count := min(self.count, cluster.room_for(self.job.resources))):
                raise CDSRError("No node is left that has room for a worker. The run resumes from its folder.")
            logger.info("Starting %s.", _in_words(count, self.job.resources))
            for record in self._epochs_of_one_start(dataset, count):
                losses = 0
                yield record
            outcome = ray.get(self._started[-1]) or Setback("They ended early.")
            if isinstance(outcome, CDSRError):
                raise outcome
            if outcome.found_no_room:
                logger.warning("The cluster is busy, and the workers wait for room.")
            elif (losses := losses + 1) <= cluster.RETRIES:
                logger.warning("A worker was lost. Epoch %d starts again.", len(self.history) + 1)
            else:
                raise CDSRError(
                    f"A worker was lost {losses} times in epoch {len(self.history) + 1}, perhaps for lack of memory. "
                    f"The run resumes from its folder. The last cause: {outcome.cause}"
                )

    def _epochs_of_one_start(self, dataset: CDSRDataset, count: int) -> Iterator[EpochRecord]:
        launcher, file = self.launcher, self._checkpoint_file
        data = dataset.tables, dataset.item_text, dataset.exclude_seen
        work = ray.put(_Work(self.job, *data, np.fromfile(file, np.uint8) if file.exists() else None, launcher))
        self._started.append(launcher.run.remote([work], count, self.job.resources))
        try:
            while post := ray.get(launcher.take.remote()):
                record, checkpoint = post
                if record["epoch"] == len(self.history) + 1:  # a lost worker's last post may come late
                    with replacing(file) as scratch, scratch.open("wb") as opened:
                        opened.write(checkpoint)
                        opened.flush()
                        os.fsync(opened.fileno())
                    yield record
        except ray.exceptions.RayError as error:
            raise CDSRError(f"Ray has failed. The run resumes from its folder. {worker_failure(error)}") from None


@dataclass(frozen=True)
class _Work:
    """What each worker does. Those of one node share the arrays, in Ray's store."""

    job: cluster.Job
    tables: Tables
    text: ItemText | None
    exclude_seen: list[bool]
    checkpoint: np.ndarray | None
    launcher: Any

    def __call__(self) -> None:
        threading.Thread(target=self._leave_if_dismissed, daemon=True).start()
        context = ray.train.get_context()
        place = context.get_world_rank(), context.get_world_size(), ray.util.get_node_ip_address()
        # Workers are killed when another is lost, so their files lie in the working folder that Ray gives them.
        scratch = Path(tempfile.mkdtemp(dir=os.getcwd()))
        try:
            if (on_this_node := context.get_local_world_size()) == context.get_world_size():
                # A meeting by network would ask the DNS for the name of even a loopback address.
                store: Store = FileStore(broadcast_from_rank_zero(str(scratch / "meeting")), on_this_node)
            else:
                store = meeting_by_network(*place, broadcast_from_rank_zero)
            self._train(joined(store, *place, self.job.resources["GPU"] > 0), on_this_node, scratch / "checkpoint.pt")
        except (CDSRError, LostWorker):
            raise
        except Exception as error:
            raise CDSRError(f"A worker failed. {worker_failure(error)}") from None

    def _leave_if_dismissed(self) -> None:
        """At once, since the worker's own thread may be waiting for the others."""
        ray.get(self.launcher.dismissed.remote())
        os._exit(1)

    def _train(self, team: Team, on_this_node: int, file: Path) -> None:
        config = self.job.start({"log_wandb": False})
        dataset = CDSRDataset(config, self.tables)
        dataset.item_text, dataset.exclude_seen = self.text, self.exclude_seen
        refuse_unless_it_fits(config, dataset, copies=on_this_node)
        team.gathered(None)  # none takes its memory before all have looked
        trainer = MemberTrainer(config, new_model(config, dataset), team)
        trainer.share_out(train_data := config.model_class.train_loader(config, dataset.learned))
        if self.checkpoint is not None:
            self.checkpoint.tofile(file)
            trainer.resume_checkpoint(file)
            file.unlink()

        def post(record: EpochRecord) -> None:
            checkpoint = np.fromfile(file, np.uint8)
            file.unlink()
            ray.get(self.launcher.post.remote((record, checkpoint)))

        trainer.saved_model_file, trainer.after_epoch = (file, post) if team.rank == 0 else (None, None)
        trainer.fit_weights(train_data, HeldOutDataLoader(config, dataset, "valid"), verbose=False)
