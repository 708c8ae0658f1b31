"""RecBole's DataLoader for training windows."""

import math

import numpy as np
import torch
from recbole.config import Config
from recbole.data.dataloader.abstract_dataloader import AbstractDataLoader

from recbole_cdsr.data.batch import Histories, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.negatives.training import TrainingSampler
from recbole_cdsr.data.sequences import Sequences, ranges

_AUTO_STEPS, _AUTO_SMALLEST, _AUTO_LARGEST = 28, 16, 256
_MAX_SCORES = 2**25


def batch_size_for(config: Config, dataset: CDSRDataset, width: int | None = None) -> int:
    """How many histories to score at once, so that their scores, by default of a domain, take bounded memory."""
    widest = int(dataset.catalogue.sizes.max())
    return max(1, min(config["eval_batch_size"], _MAX_SCORES // min(width or widest, widest)))


def training_sequences(config: Config, dataset: CDSRDataset) -> Sequences:
    return dataset.train.by_domain(dataset.catalogue) if config["history"] == "own_domain" else dataset.train


def windows(sequences: Sequences, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each window's sequence, its first input and its last target.

    They are cut from the end, so that the newest window is a full one, as it is in evaluation. With a limit of 3, the
    sequence a b c d e has the inputs b c d for the targets c d e, and the input a for the target b.
    """
    latest_target = np.maximum.accumulate(np.where(sequences.can_be_target, np.arange(len(sequences.items)), -1))
    rows = np.flatnonzero(sequences.lengths)
    starts = sequences.offsets[rows + 1] - 1
    found = [np.empty((3, 0), dtype=np.int64)]
    while len(rows):  # each round cuts one more window from every sequence that has one left
        ends = latest_target[starts]
        has_input = ends > sequences.offsets[rows]
        rows, ends = rows[has_input], ends[has_input]
        starts = np.maximum(ends - limit, sequences.offsets[rows])
        found.append(np.stack([rows, starts, ends]))
    rows, starts, ends = np.concatenate(found, axis=1)
    order = rows.argsort(kind="stable")
    return rows[order], starts[order], ends[order]


class TrainDataLoader(AbstractDataLoader):
    """A row is a window of at most MAX_ITEM_LIST_LENGTH inputs, each with the next target as its own."""

    def __init__(self, config: Config, dataset: CDSRDataset) -> None:
        self.sequences = training_sequences(config, dataset)
        self.rows, self.starts, self.ends = windows(self.sequences, config["MAX_ITEM_LIST_LENGTH"])
        self.sample_size = len(self.rows)
        super().__init__(config, dataset, TrainingSampler(dataset.train, dataset.catalogue), shuffle=True)

    def _init_batch_size_and_step(self) -> None:
        self.step = self.config["train_batch_size"]
        if self.step == "auto":
            self.step = min(max(math.ceil(self.sample_size / _AUTO_STEPS), _AUTO_SMALLEST), _AUTO_LARGEST)
        self.set_batch_size(self.step)

    def collate_fn(self, indices: list[int]) -> TrainBatch:
        catalogue, starts, ends = self._dataset.catalogue, self.starts[indices], self.ends[indices]
        inputs = Histories.of(self.sequences.cut(self.rows[indices], starts, ends), catalogue)
        events = ranges(starts + 1, ends + 1)
        if self.sequences.is_target is not None:  # pass over the views, to the next purchase
            of_target_types = np.flatnonzero(self.sequences.is_target[events])
            events = events[of_target_types[of_target_types.searchsorted(np.arange(len(events)))]]
        targets = self.sequences.items[events]
        return TrainBatch(
            inputs.items,
            inputs.domains,
            inputs.times,
            inputs.lengths,
            inputs.users,
            torch.from_numpy(targets),
            torch.from_numpy(catalogue.item_domains[targets]),
            self._sampler,
            types=inputs.types,
        )
