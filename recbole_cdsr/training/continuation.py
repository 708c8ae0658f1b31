"""Training a finished model a little further."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.data.batch import TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sequences import offsets_of
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.training.trainer import CDSRTrainer, EpochRecord

_OLD_FOR_EACH_NEW, _SHARE_OF_THE_RATE = 1.0, 0.5
_STEPS, _SMALLEST_BATCH = 8, 16


class _Rehearsal:
    """An epoch has each window with a new target, and a fresh draw of the others, so that they are not forgotten."""

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset, is_unlearned: np.ndarray) -> None:
        self.dataset = dataset
        self.loader = config.model_class.train_loader(config, dataset)
        marks = is_unlearned & dataset.train.can_be_target
        if config["history"] == "own_domain":
            marks = marks[dataset.train.order_by_domain(dataset.catalogue)]
        new_targets_before = offsets_of(marks)
        first_targets, ends = self.loader.starts + 1, self.loader.ends + 1
        has_new = torch.from_numpy(new_targets_before[ends] > new_targets_before[first_targets])
        self.new, self.old = has_new.nonzero()[:, 0], (~has_new).nonzero()[:, 0]
        self.size = len(self.new) + min(len(self.old), round(_OLD_FOR_EACH_NEW * len(self.new)))
        self.step = min(self.loader.step, max(math.ceil(self.size / _STEPS), _SMALLEST_BATCH))

    def __len__(self) -> int:
        return math.ceil(self.size / self.step)

    def __iter__(self) -> Iterator[TrainBatch]:
        windows = torch.cat([self.new, self.old[torch.randperm(len(self.old))]])[: self.size]
        for batch in windows[torch.randperm(self.size)].split(self.step):
            yield self.loader.collate_fn(batch.tolist())


class _FurtherTrainer(CDSRTrainer):
    """A loss that follows a schedule stays as it was at the end of that."""

    def __init__(self, config: LayeredConfig, model: CDSRModel, first_epochs: int) -> None:
        super().__init__(config, model)
        self.first_epochs = first_epochs

    def _start_epoch(self, epoch_idx: int) -> None:
        self.model.start_epoch(self.first_epochs - 1, self.first_epochs)


def train_further(
    config: LayeredConfig, dataset: CDSRDataset, model: CDSRModel, is_unlearned: np.ndarray, epochs: int
) -> list[EpochRecord]:
    """`is_unlearned` marks the training events that the model has not met."""
    if not (epochs and model.needs_training):
        return []
    rehearsal = _Rehearsal(config, dataset, is_unlearned)
    if not len(rehearsal):
        return []
    changes = {
        "epochs": epochs,
        "stop_epoch": None,
        "lr_schedule": "linear",
        "learning_rate": config["learning_rate"] * _SHARE_OF_THE_RATE,
        "seed": (config["seed"] + len(is_unlearned)) % 2**32,  # so that each night rehearses other windows
        "log_wandb": False,
    }
    further = LayeredConfig(config.model_class, config["dataset"], layered(config.settings, changes))
    trainer = _FurtherTrainer(further, model, config["epochs"])
    trainer.fit_weights(rehearsal, None, show_progress=config["show_progress"])
    return trainer.history
