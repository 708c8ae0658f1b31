"""Batches in the form that models written for RecBole take: one padded row for each target."""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from recbole.config import Config
from recbole.data.dataloader.abstract_dataloader import AbstractDataLoader
from recbole.data.interaction import Interaction
from recbole.data.transform import InverseItemSequence
from recbole.utils import InputType, ModelType

from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.dataloader import training_sequences
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.negatives.training import TrainingSampler
from recbole_cdsr.datasets.atomic import NANOSECONDS

_AUTO_STEPS, _AUTO_SMALLEST, _AUTO_LARGEST = 64, 16, 2048

Negatives = Literal["none", "pairs", "labels"]
"""A negative stands beside its target, or in a row of its own with the label 0."""


def usual_negatives(config: Config) -> Negatives:
    if config["loss_type"] == "CE":
        return "none"
    pairwise = config["MODEL_TYPE"] == ModelType.SEQUENTIAL or config["MODEL_INPUT_TYPE"] == InputType.PAIRWISE
    return "pairs" if pairwise else "labels"


def example_batch_size(config: Config, dataset: CDSRDataset) -> int:
    if config["train_batch_size"] != "auto":
        return int(config["train_batch_size"])
    counts = training_sequences(config, dataset).of_target_types().lengths
    if config["MODEL_TYPE"] == ModelType.SEQUENTIAL:  # a first event has no history, and so is no example
        counts = np.maximum(counts - 1, 0)
    return int(np.clip(counts.sum() // _AUTO_STEPS, _AUTO_SMALLEST, _AUTO_LARGEST))


def _padded(histories: Histories, config: Config) -> dict[str, torch.Tensor]:
    """RecBole's fields of a history. Its lists are filled up with zeros to MAX_ITEM_LIST_LENGTH."""
    tokens, real = histories.packing.padded()
    missing = config["MAX_ITEM_LIST_LENGTH"] - real.shape[1]

    def as_lists(column: torch.Tensor) -> torch.Tensor:
        return F.pad(column[tokens] * real, (0, missing))

    return {
        config["USER_ID_FIELD"]: histories.users,
        config["ITEM_LIST_LENGTH_FIELD"]: histories.lengths,
        config["ITEM_ID_FIELD"] + config["LIST_SUFFIX"]: as_lists(histories.items),
        config["TIME_FIELD"] + config["LIST_SUFFIX"]: as_lists(histories.times / NANOSECONDS),
    }


def requests(histories: Histories, config: Config, dataset: CDSRDataset) -> Interaction:
    """Histories to be scored. The padding id stands where RecBole would show the target."""
    batch = Interaction({config["ITEM_ID_FIELD"]: torch.zeros_like(histories.users), **_padded(histories, config)})
    # This transform shapes a model's input. The others only make training harder.
    if config["transform"] == "inverse_itemseq":
        return InverseItemSequence(config)(dataset, batch)
    return batch


class ExampleDataLoader(AbstractDataLoader):
    """A sequential model gets each event that has a history, and any other model each event."""

    def __init__(self, config: Config, dataset: CDSRDataset, negatives: Negatives) -> None:
        self.sequences = training_sequences(config, dataset)
        self.negatives = negatives
        self.rows = self.sequences.rows
        self.events = np.flatnonzero(self.sequences.can_be_target)
        if config["MODEL_TYPE"] == ModelType.SEQUENTIAL:
            first_events = self.sequences.offsets[self.rows[self.events]]
            self.events = self.events[self.events > first_events]
        self.sample_size = len(self.events)
        super().__init__(config, dataset, TrainingSampler(dataset.train, dataset.catalogue), shuffle=True)

    def _init_batch_size_and_step(self) -> None:
        self.step = example_batch_size(self.config, self._dataset)
        self.set_batch_size(self.step)

    def collate_fn(self, indices: list[int]) -> Interaction:
        dataset = self._dataset
        events = self.events[indices]
        rows = self.rows[events]
        items = self.sequences.items[events]
        users = self.sequences.users[rows]
        fields = {dataset.uid_field: torch.from_numpy(users), dataset.iid_field: torch.from_numpy(items)}
        if self.is_sequential:
            starts = np.maximum(self.sequences.offsets[rows], events - self.config["MAX_ITEM_LIST_LENGTH"])
            histories = Histories.of(self.sequences.cut(rows, starts, events), dataset.catalogue)
            fields |= _padded(histories, self.config)
        batch = Interaction(fields)
        if self.negatives != "none":
            count = self.config["train_neg_sample_args"]["sample_num"]
            drawn = self._sampler.sample(users, dataset.catalogue.item_domains[items], count)
            batch = self._with_negatives(batch, torch.from_numpy(drawn.T.flatten()), count)
        return self.transform(dataset, batch)

    def _with_negatives(self, batch: Interaction, negatives: torch.Tensor, count: int) -> Interaction:
        item_field = self._dataset.iid_field
        if self.negatives == "pairs":
            batch = batch.repeat(count)
            batch[self.config["NEG_PREFIX"] + item_field] = negatives
            return batch
        positives = len(batch)
        batch = batch.repeat(1 + count)
        batch[item_field][positives:] = negatives
        batch[self.config["LABEL_FIELD"]] = (torch.arange(len(batch)) < positives).float()
        return batch
