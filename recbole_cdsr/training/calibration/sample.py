"""The targets that half-lives and weights are fitted on."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.targets import Targets, shuffled
from recbole_cdsr.evaluation.batches import EvalBatch, EvalDataLoader
from recbole_cdsr.evaluation.ranks import by_domain, metric_of_ranks, ranks_of
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.request import Requests

_MOST_TARGETS, _MOST_CELLS, _MOST_OF_ONE_USER = 8192, 2**30, 200
_LAST_OF_EACH_USER = 6
_LATEST_SHARE, _FEWEST_LATEST = 0.25, 2000


@dataclass(frozen=True)
class SampleBatch:
    """Targets of one domain."""

    batch: EvalBatch
    requests: Requests
    mask: Tensor
    """Adding it to scores applies the rules."""

    def ranks(self, scores: Tensor, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Of scores [..., rows, width]."""
        return ranks_of(scores + self.mask[rows], torch.from_numpy(self.batch.columns[rows])).numpy()


class FittingSample:
    """A fixed sample, in which no one user can prevail. No test event has a say in it."""

    def __init__(self, pipeline: Pipeline, targets: Targets) -> None:
        self.pipeline, self.metric = pipeline, metric_of_ranks(pipeline.config)
        # The model has trained on these targets, so its scores of them would mislead the fit.
        self._model_is_silent = targets.split == "train"
        widest = int(pipeline.dataset.learned.catalogue.sizes.max())
        most = np.clip(_MOST_CELLS // widest, _MOST_TARGETS // 4, _MOST_TARGETS)
        if self._model_is_silent:
            most //= 2
        order = shuffled(targets.users, _MOST_OF_ONE_USER, pipeline.config["eval_args"]["seed"])
        self.targets = targets.take(np.sort(order[:most]))

    @staticmethod
    def of_validation(pipeline: Pipeline) -> "FittingSample":
        return FittingSample(pipeline, pipeline.dataset.targets("valid", with_outliers=False))

    @staticmethod
    def of_each_users_last_training(pipeline: Pipeline) -> "FittingSample":
        targets = _training_targets(pipeline.dataset)
        from_end = targets.rows.searchsorted(targets.rows, side="right") - np.arange(len(targets))
        return FittingSample(pipeline, targets.take(np.flatnonzero(from_end <= _LAST_OF_EACH_USER)))

    @staticmethod
    def of_latest_training(pipeline: Pipeline) -> "FittingSample":
        """From the end of the training period, which is most like what comes next."""
        targets = _training_targets(pipeline.dataset)
        count = max(int(len(targets) * _LATEST_SHARE), _FEWEST_LATEST)
        latest = targets.times.argsort(kind="stable")[-count:]
        return FittingSample(pipeline, targets.take(np.sort(latest)))

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def halves(self) -> np.ndarray:
        """For each target, 0 or 1 by its user's id."""
        user_ids = self.pipeline.dataset.user_ids[self.targets.users]
        return np.array([zlib.crc32(user.encode()) % 2 for user in user_ids])

    def batches(self, with_model: bool = False, sampled: bool = True) -> Iterator[SampleBatch]:
        """Unless `sampled`, the candidates are the whole domain in any mode."""
        pipeline = self.pipeline
        with_model = with_model and not self._model_is_silent
        loader = EvalDataLoader(
            pipeline.config,
            pipeline.dataset,
            self.targets,
            scores_whole_domains=with_model and pipeline.scores_whole_domains,
            sampled=sampled,
        )
        for batch in loader:
            requests = batch.requests(pipeline)
            if with_model and pipeline.blend:
                requests = pipeline.blend.with_model_scores(requests)
            yield SampleBatch(batch, requests, pipeline.rules.mask(requests))

    def by_domain(self, ranks: np.ndarray) -> dict[str, float]:
        return by_domain(self.metric, ranks, self.targets, self.pipeline.catalogue)

    def score(self, ranks: np.ndarray) -> float:
        return float(np.mean([*self.by_domain(ranks).values()]))


def _training_targets(dataset: CDSRDataset) -> Targets:
    return dataset.targets_among("train", dataset.train, np.flatnonzero(dataset.train.can_be_target))
