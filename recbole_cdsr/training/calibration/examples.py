"""Targets with a few hundred rivals each, which stand for their whole domain in the blend's fit."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_cdsr.ranking.blend import Blend, Features
from recbole_cdsr.ranking.top import top
from recbole_cdsr.training.calibration.newton import Examples
from recbole_cdsr.training.calibration.sample import FittingSample, SampleBatch

# The best under the default weights, the best by each signal, and uniform ones for the rest.
_BEST_OVERALL, _BEST_BY_SIGNAL, _UNIFORM = 96, 32, 64
_ROWS_PER_BLOCK = 96

Halves = list[list[Examples]]
"""For each half of the users, blocks of examples."""


def examples_of(blend: Blend, *samples: FittingSample) -> Halves:
    """Of the targets that a blend could find."""
    halves: Halves = [[], []]
    for sample in samples:
        draws = torch.from_numpy(np.random.default_rng(0).random((len(sample), _UNIFORM)))
        for batch in sample.batches(with_model="model" in blend.signals, sampled=False):
            parts, indices = _examples_in(batch, sample, blend, draws)
            if not parts:
                continue
            examples = Examples.joined(parts)
            for half, blocks in enumerate(halves):
                rows = torch.from_numpy(np.flatnonzero(sample.halves[indices] == half))
                blocks += [examples.take(block) for block in rows.split(_ROWS_PER_BLOCK) if len(block)]
    return halves


def count_of(halves: Halves) -> int:
    return sum(len(block.context) for blocks in halves for block in blocks)


def _examples_in(
    batch: SampleBatch, sample: FittingSample, blend: Blend, draws: Tensor
) -> tuple[list[Examples], list[int]]:
    """The examples, and the index of each one's target in the sample."""
    pipeline, requests, targets = sample.pipeline, batch.requests, batch.batch.columns
    allowed = batch.mask.numpy() == 0
    if pipeline.counts_held_out_events:  # items yet to come must not so much as move the columns
        pool = np.flatnonzero(pipeline.dataset.exists_after[requests.span] < sample.targets.times.max())
    else:  # an item with no training event may be here only because it is held out, which the fit must not learn
        pool = np.arange(requests.width)
        allowed &= (pipeline.dataset.popularity[requests.span] > 0) | requests.own_items()
    can_be_found = allowed[np.arange(len(requests)), targets] & requests.has_history
    parts, indices = [], []
    for rows, features in blend.features_of(requests, np.flatnonzero(can_be_found)):
        rivals = _Rivals(torch.from_numpy(allowed[rows]), torch.from_numpy(pool), torch.from_numpy(targets[rows]))
        columns, log_counts = rivals.chosen(blend, features, draws[batch.batch.indices[rows]])
        parts.append(Examples(torch.from_numpy(features.context), features.at(columns), log_counts))
        indices += batch.batch.indices[rows].tolist()
    return parts, indices


class _Rivals:
    """They come from the columns in `pool` that are `allowed`."""

    def __init__(self, allowed: Tensor, pool: Tensor, targets: Tensor) -> None:
        self._pool, self._targets = pool, targets[:, None]
        self._mask = torch.where(allowed, 0.0, -torch.inf).scatter_(1, self._targets, -torch.inf)

    def chosen(self, blend: Blend, features: Features, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Each target's column and then its rivals', with the log of how many items each stands for."""
        weights = blend.default_weights.of(features.context)
        by_signal = [self._in_pool(features.scores(weights, name, self._mask.clone())) for name in blend.signals]
        overall = sum(by_signal[1:], by_signal[0])
        rounds = [(overall, _BEST_OVERALL), *((scores, _BEST_BY_SIGNAL) for scores in by_signal)]

        not_taken = self._in_pool(self._mask)
        places: list[Tensor] = []
        log_counts = [torch.zeros(len(self._targets), 1)]
        for scores, count in rounds:
            for taken in places:
                scores.scatter_(1, taken, -torch.inf)
            best = top(scores, count, in_order=False)[1]
            padding = (0, count - best.shape[1])
            log_counts.append(F.pad(not_taken.gather(1, best), padding, value=-torch.inf))
            places.append(F.pad(best, padding))
            not_taken.scatter_(1, best, -torch.inf)

        uniform = (draws * len(self._pool)).long()
        places.append(uniform)
        log_counts.append(not_taken.gather(1, uniform) + np.log(len(self._pool) / _UNIFORM))
        columns = torch.cat([self._targets, self._pool[torch.cat(places, dim=1)]], dim=1)
        return columns, torch.cat(log_counts, dim=1)

    def _in_pool(self, scores: Tensor) -> Tensor:
        if len(self._pool) == scores.shape[1]:
            return scores
        return scores.gather(1, self._pool.expand(len(scores), -1))
