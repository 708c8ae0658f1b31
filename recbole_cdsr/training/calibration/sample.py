"""The targets that half-lives and weights are fitted on."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.periods import period_targets
from recbole_cdsr.data.targets import Targets, shuffled
from recbole_cdsr.evaluation.batches import EvalBatch, EvalDataLoader
from recbole_cdsr.evaluation.ranks import by_domain, metric_of_ranks, ranks_of
from recbole_cdsr.ingest.times import parse_moment
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.request import Requests

_MOST_TARGETS, _MOST_CELLS, _MOST_OF_ONE_USER = 8192, 2**30, 200
_MOST_TRAINING_REQUESTS, _FEWEST_LATE = 20_000, 2000


@dataclass(frozen=True)
class SampleBatch:
    """Targets of one domain."""

    batch: EvalBatch
    requests: Requests
    mask: Tensor
    """Adding it to scores applies the rules."""

    @property
    def columns(self) -> Tensor:
        return torch.from_numpy(self.batch.columns)

    def ranks(self, scores: Tensor, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Of scores [..., rows, width]."""
        return ranks_of(scores + self.mask[rows], self.columns[rows]).numpy()


class FittingSample:
    """A fixed sample, in which no one user can prevail. No test event has a say in it."""

    def __init__(self, pipeline: Pipeline, targets: Targets) -> None:
        self.pipeline, self.targets, self.metric = pipeline, targets, metric_of_ranks(pipeline.config)

    @staticmethod
    def of_validation(pipeline: Pipeline) -> "FittingSample":
        dataset = pipeline.dataset
        if dataset.horizon:
            end = end_of_known_events(pipeline)
            targets: Targets = period_targets(dataset, "valid", end - dataset.horizon, end, with_outliers=False)
        else:
            targets = dataset.targets("valid", with_outliers=False)
        return FittingSample(pipeline, targets).for_whole_domains()

    @staticmethod
    def of_training(pipeline: Pipeline) -> "FittingSample":
        """The targets of some training requests that are like those to come, with all the lines of their orders."""
        dataset = pipeline.dataset
        targets = dataset.targets_among("train", dataset.train, np.flatnonzero(dataset.train.can_be_target))
        targets = targets.take(np.flatnonzero(targets.history_lengths > 0))
        # A request is known by its history and its domain.
        keys = targets.history_ends * len(dataset.catalogue.domains) + targets.domains
        _, first_lines, request_of_each = np.unique(keys, return_index=True, return_inverse=True)
        requests = targets.take(first_lines)
        if pipeline.counts_held_out_events:
            lateness = requests.times
        else:  # each user's last events are held out
            lateness = requests.positions - dataset.train.offsets[requests.rows + 1]
        late = lateness.argsort(kind="stable")[-max(len(requests) // 2, _FEWEST_LATE) :]
        chosen = late[shuffled(requests.users[late], _MOST_OF_ONE_USER, _seed(pipeline))[:_MOST_TRAINING_REQUESTS]]
        return FittingSample(pipeline, targets.take(np.flatnonzero(np.isin(request_of_each, chosen))))

    def for_whole_domains(self) -> "FittingSample":
        """As many as can be ranked among all items in good time."""
        widest = int(self.pipeline.dataset.learned.catalogue.sizes.max())
        most = int(np.clip(_MOST_CELLS // widest, _MOST_TARGETS // 4, _MOST_TARGETS))
        order = shuffled(self.targets.users, _MOST_OF_ONE_USER, _seed(self.pipeline))
        return FittingSample(self.pipeline, self.targets.take(self.targets.with_whole_lists(np.sort(order[:most]))))

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def model_has_seen_it(self) -> bool:
        """Its scores of these targets would then mislead a fit."""
        return self.targets.split == "train"

    @cached_property
    def halves(self) -> np.ndarray:
        return halves_of(self.pipeline.dataset, self.targets.users)

    def loader(self, sampled: bool = True) -> EvalDataLoader:
        """Unless `sampled`, the candidates are the whole domain in any mode."""
        pipeline = self.pipeline
        whole = bool(pipeline.blend) and pipeline.scores_whole_domains
        return EvalDataLoader(
            pipeline.config, pipeline.dataset, self.targets, scores_whole_domains=whole, sampled=sampled
        )

    def batches(self) -> Iterator[SampleBatch]:
        return map(self.with_rules, self.loader())

    def with_rules(self, batch: EvalBatch) -> SampleBatch:
        requests = batch.requests(self.pipeline)
        return SampleBatch(batch, requests, self.pipeline.rules.mask(requests))

    def by_domain(self, ranks: np.ndarray) -> dict[str, float]:
        return by_domain(self.metric, ranks, self.targets, self.pipeline.catalogue)

    def score(self, ranks: np.ndarray) -> float:
        return float(np.mean([*self.by_domain(ranks).values()]))


def halves_of(dataset: CDSRDataset, users: np.ndarray) -> np.ndarray:
    """0 or 1 for each, by their own id."""
    return np.array([zlib.crc32(user.encode()) % 2 for user in dataset.user_ids[users]])


def end_of_known_events(pipeline: Pipeline) -> int:
    """Of those that a ranker with a horizon may learn from."""
    split = pipeline.config["eval_args"]["split"]
    return parse_moment(split["TS"][1]) if isinstance(split, dict) else pipeline.now


def _seed(pipeline: Pipeline) -> int:
    return int(pipeline.config["eval_args"]["seed"])
