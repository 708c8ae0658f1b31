"""The validation targets that signals learn from."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.data.dataloader import EvalBatch, EvalDataLoader
from recbole_cdsr.data.splits import Targets, shuffled
from recbole_cdsr.evaluation.ranking import by_domain, metric_of_ranks, ranks_of
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.signals.base import Requests

_MOST_TARGETS, _MOST_CELLS, _MOST_OF_ONE_USER = 8192, 2**30, 200
_LAST_TRAINED = 6


@dataclass(frozen=True)
class Part:
    """Targets of one domain. Adding `handicap` to scores applies the rules for candidates."""

    batch: EvalBatch
    requests: Requests
    handicap: Tensor

    def ranks(self, scores: Tensor, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Of scores [..., rows, width]."""
        scores = scores + self.handicap[rows]
        return ranks_of(scores, torch.from_numpy(self.batch.columns[rows])).numpy()


class ValidationSample:
    """A fixed sample, in which no bot can prevail. Nothing later than the validation period has a say in it."""

    def __init__(self, scorer: Scorer, of_training: bool = False) -> None:
        """The sample `of_training` has each user's last few training events, on which the model is silent."""
        self.scorer, self.dataset, self.metric = scorer, scorer.dataset, metric_of_ranks(scorer.config)
        self.of_training, widest = of_training, int(self.dataset.learned.catalogue.sizes.max())
        targets = self._last_trained() if of_training else self.dataset.targets("valid")
        most = np.clip(_MOST_CELLS // widest, _MOST_TARGETS // 4, _MOST_TARGETS) // (1 + of_training)
        order = shuffled(targets.users, _MOST_OF_ONE_USER, scorer.config["eval_args"]["seed"])
        self.targets = targets.take(np.sort(order[:most]))

    def _last_trained(self) -> Targets:
        train = self.dataset.train
        positions = np.flatnonzero(train.can_be_target)
        rows = train.rows[positions]
        is_late = rows.searchsorted(rows, side="right") - np.arange(len(rows)) <= _LAST_TRAINED
        return Targets("train", train, rows[is_late], positions[is_late], self.dataset.catalogue.item_domains)

    @cached_property
    def halves(self) -> np.ndarray:
        """For each target, 0 or 1 by its user's id."""
        return np.array([zlib.crc32(user.encode()) % 2 for user in self.dataset.user_ids[self.targets.users]])

    def __len__(self) -> int:
        return len(self.targets)

    def parts(self, with_model: bool = False, sampled: bool = True) -> Iterator[Part]:
        """Unless `sampled`, the candidates are the whole domain in any mode."""
        scorer, with_model = self.scorer, with_model and not self.of_training
        whole_domains = with_model and scorer.scores_whole_domains
        for batch in EvalDataLoader(scorer.config, self.dataset, self.targets, True, whole_domains, sampled):
            requests = scorer.requests(batch.histories, batch.domain, batch.times, batch.candidates, with_model)
            yield Part(batch, requests, scorer.handicap(batch.histories, requests))

    def by_domain(self, ranks: np.ndarray) -> dict[str, float]:
        return by_domain(self.metric, ranks, self.targets, self.dataset.catalogue)

    def score(self, ranks: np.ndarray) -> float:
        return float(np.mean([*self.by_domain(ranks).values()]))
