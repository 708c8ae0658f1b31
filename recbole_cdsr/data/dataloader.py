"""RecBole's DataLoaders for training windows and for held-out targets."""

import math
import zlib
from dataclasses import dataclass, replace

import numpy as np
import torch
from recbole.config import Config
from recbole.data.dataloader.abstract_dataloader import AbstractDataLoader

from recbole_cdsr.data.batch import Histories, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sampling import TrainingSampler, evaluation_negatives
from recbole_cdsr.data.sequences import Sequences, ranges
from recbole_cdsr.data.splits import Targets
from recbole_cdsr.datasets.atomic import SPLITS

_AUTO_STEPS, _AUTO_SMALLEST, _AUTO_LARGEST = 28, 16, 256
# No signal looks further back in a history than this.
HISTORY_REACH = 256
_MAX_SCORES = 2**25
_MAX_CACHED_NEGATIVES = 2**26


def batch_size_for(config: Config, dataset: CDSRDataset) -> int:
    """How many histories to score at once, so that their scores take bounded memory."""
    return max(1, min(config["eval_batch_size"], _MAX_SCORES // int(dataset.catalogue.sizes.max())))


def uses_signals(config: Config) -> bool:
    return bool(config["blend"] or config.model_class.live_list)


def training_sequences(config: Config, dataset: CDSRDataset) -> Sequences:
    return dataset.train.by_domain(dataset.catalogue) if config["history"] == "own_domain" else dataset.train


def _windows(sequences: Sequences, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each window's sequence, its first input and its last target.

    They are cut from the end, so that the newest window is a full one, as it is in evaluation.
    """
    latest_target = np.maximum.accumulate(np.where(sequences.can_be_target, np.arange(len(sequences.items)), -1))
    rows = np.flatnonzero(sequences.lengths)
    starts, found = sequences.offsets[rows + 1] - 1, [np.empty((3, 0), dtype=np.int64)]
    while len(rows):
        ends = latest_target[starts]
        rows, ends = (array[ends > sequences.offsets[rows]] for array in (rows, ends))
        starts = np.maximum(ends - limit, sequences.offsets[rows])
        found.append(np.stack([rows, starts, ends]))
    rows, starts, ends = np.concatenate(found, axis=1)
    order = rows.argsort(kind="stable")
    return rows[order], starts[order], ends[order]


class TrainDataLoader(AbstractDataLoader):
    """A row is a window of at most MAX_ITEM_LIST_LENGTH inputs, each with the next target as its own."""

    def __init__(self, config: Config, dataset: CDSRDataset) -> None:
        self.sequences = training_sequences(config, dataset)
        self.rows, self.starts, self.ends = _windows(self.sequences, config["MAX_ITEM_LIST_LENGTH"])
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
        if self.sequences.is_target is not None:
            chosen = np.flatnonzero(self.sequences.is_target[events])
            events = events[chosen[chosen.searchsorted(np.arange(len(events)))]]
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


@dataclass(frozen=True)
class EvalBatch:
    """Targets of one domain. Items are numbered within the domain, as the columns of a model's scores are."""

    domain: int
    indices: np.ndarray  # among the loader's targets
    histories: Sequences
    times: np.ndarray  # of the requests
    columns: np.ndarray
    negatives: np.ndarray | None  # [targets, count], filled up with the target where the domain has too few


class EvalDataLoader(AbstractDataLoader):
    """Each target once, with its history and, in a sampled mode, its fixed negatives."""

    def __init__(self, config: Config, dataset: CDSRDataset, targets: Targets) -> None:
        self.targets, catalogue = targets, dataset.catalogue
        self.domains = catalogue.item_domains[targets.items]
        mode = config["eval_args"]["mode"]
        self.negative_count = None if mode == "full" else int(mode.removeprefix("uni"))
        self.cached: dict[int, EvalBatch] = {}
        # Histories of like length go together, which keeps attention's padded layout small.
        # Signals gain more from the order of time, in which they carry their counts forward.
        keys = targets.times if uses_signals(config) else targets.history_lengths
        order, size = np.argsort(keys, kind="stable"), batch_size_for(config, dataset)
        self.groups = [
            members[start : start + size]
            for domain in range(len(catalogue.domains))
            for members in [order[self.domains[order] == domain]]
            for start in range(0, len(members), size)
        ]
        self.sample_size = len(self.groups)
        super().__init__(config, dataset, None)

    def _init_batch_size_and_step(self) -> None:
        self.step = 1  # an index stands for a whole group

    def collate_fn(self, index: list[int]) -> EvalBatch:
        if index[0] in self.cached:
            return self.cached[index[0]]
        indices = self.groups[index[0]]
        domain = int(self.domains[indices[0]])
        histories = self.targets.histories(indices, max(self.config["MAX_ITEM_LIST_LENGTH"], HISTORY_REACH))
        columns = self.targets.items[indices] - self._dataset.catalogue.bounds[domain]
        batch = EvalBatch(domain, indices, histories, self.targets.times[indices], columns, None)
        if self.negative_count is None:
            return batch
        batch = replace(batch, negatives=self._negatives(batch, self.negative_count))
        if len(self.targets) * self.negative_count + self.targets.history_lengths.sum() <= _MAX_CACHED_NEGATIVES:
            self.cached[index[0]] = batch
        return batch

    def _negatives(self, batch: EvalBatch, count: int) -> np.ndarray:
        dataset, targets = self._dataset, self.targets
        span = dataset.catalogue.span(batch.domain)
        seen = batch.histories.of_target_types().in_domain(dataset.catalogue, batch.domain)
        # The candidates of a request are the first so many columns of `order`.
        order = np.arange(span.stop - span.start)
        sizes, keys = np.full(len(batch.indices), len(order)), targets.rows[batch.indices]
        if dataset.in_time:
            order = dataset.exists_after[span].argsort(kind="stable")
            sizes = dataset.exists_after[span][order].searchsorted(batch.times)
            # A user's row would depend on who joins later.
            keys = np.array([zlib.crc32(user.encode()) for user in dataset.user_ids[batch.histories.users]])
        places = order.argsort()
        seen_places = np.split(places[seen.items - span.start], seen.offsets[1:-1])
        negatives = np.repeat(batch.columns.astype(np.int32)[:, None], min(count, len(order)), axis=1)
        shared_key = [self.config["eval_args"]["seed"], SPLITS.index(targets.split)]
        for row, target in enumerate(batch.indices):
            avoided = np.append(seen_places[row], places[batch.columns[row]])
            key = [*shared_key, keys[row], targets.history_lengths[target]]
            drawn = evaluation_negatives(sizes[row], avoided[avoided < sizes[row]], count, key)
            negatives[row, : len(drawn)] = order[drawn]
        return negatives
