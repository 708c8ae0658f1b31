"""What each of Ray Train's workers does: meet the others, train with them, and post the epochs."""

import os
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ray
import ray.train
from ray.train.collective import broadcast_from_rank_zero
from torch.distributed import FileStore, Store

from recbole_cdsr.data.dataset import CDSRDataset, SeenRule
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.evaluation.recbole_loader import HeldOutDataLoader
from recbole_cdsr.model.isolation import new_model
from recbole_cdsr.training.distributed.job import Job
from recbole_cdsr.training.distributed.shares import MemberTrainer
from recbole_cdsr.training.distributed.team import LostWorker, Team, joined, meeting_by_network
from recbole_cdsr.training.failures import worker_failure
from recbole_cdsr.training.memory import refuse_unless_it_fits
from recbole_cdsr.training.trainer import EpochRecord


@dataclass(frozen=True)
class MemberWork:
    """The workers of one node share the arrays, in Ray's store."""

    job: Job
    tables: Tables
    text: ItemText | None
    seen_rule: SeenRule
    checkpoint: np.ndarray | None
    launcher: Any

    def __call__(self) -> None:
        threading.Thread(target=self._leave_if_dismissed, daemon=True).start()
        on_this_node = ray.train.get_context().get_local_world_size()
        # Workers are killed when another is lost, so their files lie in the working folder that Ray gives them.
        scratch = Path(tempfile.mkdtemp(dir=os.getcwd()))
        try:
            self._train(self._meet(scratch / "meeting"), on_this_node, scratch / "checkpoint.pt")
        except (CDSRError, LostWorker):
            raise
        except Exception as error:
            raise CDSRError(f"A worker failed. {worker_failure(error)}") from None

    def _meet(self, file: Path) -> Team:
        context = ray.train.get_context()
        rank, size = context.get_world_rank(), context.get_world_size()
        address = ray.util.get_node_ip_address()
        if context.get_local_world_size() == size:
            # A meeting by network would ask the DNS for the name of even a loopback address.
            store: Store = FileStore(broadcast_from_rank_zero(str(file)), size)
        else:
            store = meeting_by_network(rank, size, address, broadcast_from_rank_zero)
        return joined(store, rank, size, address, on_gpu=self.job.resources["GPU"] > 0)

    def _leave_if_dismissed(self) -> None:
        """At once, since the worker's own thread may be waiting for the others."""
        ray.get(self.launcher.dismissed.remote())
        os._exit(1)

    def _train(self, team: Team, on_this_node: int, file: Path) -> None:
        config = self.job.start({"log_wandb": False})
        dataset = CDSRDataset(config, self.tables, item_text=self.text, seen_rule=self.seen_rule)
        refuse_unless_it_fits(config, dataset, copies=on_this_node)
        team.gathered(None)  # none takes its memory before all have looked
        trainer = MemberTrainer(config, new_model(config, dataset), team)
        train_data = config.model_class.train_loader(config, dataset.learned)
        trainer.share_out(train_data)
        if self.checkpoint is not None:
            self.checkpoint.tofile(file)
            trainer.resume_checkpoint(file)
            file.unlink()

        def post(record: EpochRecord) -> None:
            checkpoint = np.fromfile(file, np.uint8)
            file.unlink()
            ray.get(self.launcher.post.remote((record, checkpoint)))

        if team.rank == 0:
            trainer.saved_model_file = file
            trainer.after_epoch = post
        else:
            trainer.saved_model_file = None  # resuming has set it
        trainer.fit_weights(train_data, HeldOutDataLoader(config, dataset, "valid"), verbose=False)
