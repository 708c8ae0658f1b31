"""Validation targets with a few hundred rivals each, which stand for their whole domain in the blend's fit."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_cdsr.evaluation.top import top
from recbole_cdsr.evaluation.validation_sample import ValidationSample
from recbole_cdsr.signals.blend import Blend, Case
from recbole_cdsr.signals.weights import Examples

# The best under the default weights, the best by each signal, and uniform ones for the rest.
_BEST_OVERALL, _BEST_BY_SIGNAL, _UNIFORM = 96, 32, 64
_ROWS_PER_BLOCK = 96


def examples_of(sample: ValidationSample, blend: Blend) -> list[list[Examples]]:
    """Of the targets that a blend could find: for each half of the users."""
    dataset, groups = sample.dataset, [list[Examples](), list[Examples]()]
    uniform = torch.from_numpy(np.random.default_rng(0).random((len(sample), _UNIFORM)))
    for part in sample.parts(with_model="model" in blend.signals, sampled=False):
        requests, allowed = part.requests, part.handicap.numpy() == 0
        if dataset.in_time:  # items yet to come must not so much as move the columns
            pool = np.flatnonzero(dataset.exists_after[requests.span] < sample.targets.times.max())
        else:  # an item with no training event may be here only because it is held out, which the fit must not learn
            pool = np.arange(requests.width)
            allowed &= (dataset.popularity[requests.span] > 0) | requests.own_items()
        within_reach = allowed[np.arange(len(requests)), part.batch.columns] & (requests.histories.lengths > 0)
        found, order = [], []
        for rows, case in blend.cases(requests, np.flatnonzero(within_reach)):
            arrays = map(torch.from_numpy, (allowed[rows], pool, part.batch.columns[rows]))
            columns, offsets = _with_rivals(blend, case, uniform[part.batch.indices[rows]], *arrays)
            found.append(Examples(torch.from_numpy(case.facts), case.values(columns), offsets))
            order += part.batch.indices[rows].tolist()
        if found:
            examples = Examples.joined(found)
            for half, group in enumerate(groups):
                places = torch.from_numpy(np.flatnonzero(sample.halves[order] == half))
                group += [examples.take(block) for block in places.split(_ROWS_PER_BLOCK) if len(block)]
    return groups


def _with_rivals(
    blend: Blend, case: Case, uniform: Tensor, allowed: Tensor, pool: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """Each target's column and its rivals' among `pool`, with the log of how many items each stands for."""

    def pooled(scores: Tensor) -> Tensor:
        return scores.gather(1, pool.expand(len(scores), -1)) if len(pool) < scores.shape[1] else scores

    weights = blend.default_weights.of(case.facts)
    left = torch.where(allowed, 0.0, -torch.inf).scatter_(1, targets[:, None], -torch.inf)
    each = [pooled(case.scores(weights, name, left.clone())) for name in blend.signals]
    left, chosen, offsets = pooled(left), list[Tensor](), [torch.zeros(len(targets), 1)]
    overall = sum(each[2:], each[0] + each[1]) if len(each) > 1 else each[0]
    for scores, count in [(overall, _BEST_OVERALL), *((own, _BEST_BY_SIGNAL) for own in each)]:
        for taken in chosen:
            scores.scatter_(1, taken, -torch.inf)
        best = top(scores, count, in_order=False)[1]
        offsets.append(F.pad(left.gather(1, best), (0, count - best.shape[1]), value=-torch.inf))
        chosen.append(F.pad(best, (0, count - best.shape[1])))
        left.scatter_(1, best, -torch.inf)
    chosen.append(drawn := (uniform * len(pool)).long())
    offsets.append(left.gather(1, drawn) + np.log(len(pool) / _UNIFORM))
    return torch.cat([targets[:, None], pool[torch.cat(chosen, dim=1)]], dim=1), torch.cat(offsets, dim=1)
