"""RecBole's DataLoaders for training windows and for held-out targets."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from recbole.config import Config
from recbole.data.dataloader.abstract_dataloader import AbstractDataLoader

from recbole_cdsr.data.batch import Histories, TrainBatch
from recbole_cdsr.data.candidates import Candidates
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.negatives.evaluation import SampledCandidates
from recbole_cdsr.data.negatives.training import TrainingSampler
from recbole_cdsr.data.sequences import Sequences, ranges
from recbole_cdsr.data.splits import Targets

_AUTO_STEPS, _AUTO_SMALLEST, _AUTO_LARGEST = 28, 16, 256
# No signal looks further back in a history than this.
HISTORY_REACH = 256
_MAX_SCORES = 2**25


def batch_size_for(config: Config, dataset: CDSRDataset, width: int | None = None) -> int:
    """How many histories to score at once, so that their scores, by default of a domain, take bounded memory."""
    widest = int(dataset.catalogue.sizes.max())
    return max(1, min(config["eval_batch_size"], _MAX_SCORES // min(width or widest, widest)))


def negative_count(config: Config) -> int | None:
    """For each held-out target. None where whole domains are ranked."""
    mode = config["eval_args"]["mode"]
    return None if mode == "full" else int(mode.removeprefix("uni"))


def training_sequences(config: Config, dataset: CDSRDataset) -> Sequences:
    return dataset.train.by_domain(dataset.catalogue) if config["history"] == "own_domain" else dataset.train


def windows(sequences: Sequences, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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
    """Targets of one domain."""

    domain: int
    indices: np.ndarray  # among the loader's targets
    histories: Sequences
    times: np.ndarray  # of the requests
    candidates: Candidates
    columns: np.ndarray  # of the targets, among the candidates


class EvalDataLoader(AbstractDataLoader):
    """Each target once, with its history and its candidates."""

    def __init__(
        self,
        config: Config,
        dataset: CDSRDataset,
        targets: Targets,
        by_time: bool = True,
        whole_domains: bool = True,
        sampled: bool = True,
    ) -> None:
        """Signals carry their counts forward, and so are quickest `by_time`. Otherwise histories of like length go
        together, which keeps attention's padded layout small.

        Without `whole_domains`, a batch leaves room for the scores of its candidates alone. Unless `sampled`, those are
        the whole domain in any mode.
        """
        self.targets, catalogue = targets, dataset.catalogue
        self.domains = catalogue.item_domains[targets.items]
        count, seed = negative_count(config) if sampled else None, config["eval_args"]["seed"]
        self.sampled = SampledCandidates(dataset, targets, count, seed) if count else None
        order = np.argsort(targets.times if by_time else targets.history_lengths, kind="stable")
        size = batch_size_for(config, dataset, None if whole_domains else count)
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
        indices = self.groups[index[0]]
        domain = int(self.domains[indices[0]])
        span = self._dataset.catalogue.span(domain)
        histories = self.targets.histories(indices, max(self.config["MAX_ITEM_LIST_LENGTH"], HISTORY_REACH))
        candidates, columns = Candidates(span), self.targets.items[indices] - span.start
        if self.sampled:
            sample = self.sampled(domain, indices, histories)
            candidates, columns = Candidates(span, sample), (sample == columns[:, None]).argmax(1)
        return EvalBatch(domain, indices, histories, self.targets.times[indices], candidates, columns)
