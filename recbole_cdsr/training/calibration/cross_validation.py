"""The ranks of validation targets under rankers that were not fitted on their users."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.evaluation.ranks import ranks_of
from recbole_cdsr.ranking.blend import Blend, Group
from recbole_cdsr.ranking.ranker import Ranker
from recbole_cdsr.ranking.rules import BARRED, Filters
from recbole_cdsr.training.calibration.descent import between
from recbole_cdsr.training.calibration.examples import Examples
from recbole_cdsr.training.calibration.sample import FittingSample, SampleBatch
from recbole_cdsr.training.calibration.threads import for_each_domain


@dataclass(frozen=True)
class Fits:
    """A ranker for each half of the users, fitted on that half's validation targets."""

    on_halves: tuple[Ranker, Ranker]
    left_out: int | None = None
    """The number of a signal that neither proposes nor counts."""

    @staticmethod
    def of(fit: Callable[[Examples], Ranker], examples: Examples, left_out: int | None = None) -> "Fits":
        first, second = (examples.take(examples.halves == half) for half in (0, 1))
        return Fits((fit(first), fit(second)), left_out)

    def towards(self, other: "Fits", share: float) -> "Fits":
        first, second = (between(*pair, share) for pair in zip(self.on_halves, other.on_halves, strict=True))
        return Fits((first, second))


def cross_validated_ranks(sample: FittingSample, variants: list[Fits]) -> np.ndarray:
    """[variants, targets], where each half of the users is scored by the other half's ranker."""
    ranks, loader = np.empty((len(variants), len(sample))), sample.loader()

    def rank(domain: int) -> None:
        for batch in loader.of_domain(domain):
            ranks[:, batch.indices] = _ranks_of_a_batch(sample, sample.with_rules(batch), variants)

    for_each_domain(sample.pipeline, rank)
    return ranks


def _ranks_of_a_batch(sample: FittingSample, batch: SampleBatch, variants: list[Fits]) -> np.ndarray:
    blend, first_lines = sample.pipeline.blend, batch.batch.first_lines
    assert blend
    # These stay for a request without a history, and order the items that are on no shortlist.
    others = sample.pipeline.source(batch.requests).values.float().cpu() + batch.mask
    ranks = np.tile(ranks_of(others, batch.columns).numpy(), (len(variants), 1))
    for group in blend.groups(batch.requests.take(first_lines)):
        lines, rows = batch.batch.lines_of(group.rows)
        halves, items = sample.halves[batch.batch.indices[first_lines[group.rows]]], group.requests.candidates.sample
        if items is None:
            found = _ranks_by_shortlists(blend, group, variants, halves, rows, others[lines], batch.columns[lines])
        else:
            found = batch.ranks(_scores(blend, group, items, variants, halves)[:, rows], lines)
        ranks[:, lines] = found
    return ranks


def _ranks_by_shortlists(
    blend: Blend,
    group: Group,
    variants: list[Fits],
    halves: np.ndarray,
    rows: np.ndarray,
    others: Tensor,
    targets: Tensor,
) -> np.ndarray:
    """`rows` has each target's request in the group, and `others` its scores of the whole domain."""
    shortlist = blend.shortlist(group, Filters())
    scores = _scores(blend, group, shortlist.items, variants, halves)[:, rows]
    kept = [shortlist.is_candidate & (shortlist.sole_proposers != fits.left_out) for fits in variants]
    is_candidate = torch.from_numpy(np.array(kept)[:, rows])
    scores.masked_fill_(~is_candidate, BARRED)
    items = torch.from_numpy(shortlist.items[rows])
    of_targets = scores.masked_fill(items != targets[:, None], BARRED).amax(2, keepdim=True)
    on_the_shortlist = (scores >= of_targets).sum(2)

    is_passed = others.gather(1, items) < others.gather(1, targets[:, None])
    after_the_shortlist = ranks_of(others, targets) + (is_passed & is_candidate).sum(2)
    return torch.where(of_targets[..., 0] > BARRED, on_the_shortlist, after_the_shortlist).numpy()


def _scores(blend: Blend, group: Group, items: np.ndarray, variants: list[Fits], halves: np.ndarray) -> Tensor:
    """[variants, B, K]"""
    of_items, of_requests = blend.features(group, items)
    scores = torch.empty(len(variants), *items.shape)
    for half in (0, 1):
        rows = np.flatnonzero(halves == half)
        features = of_items[:, rows].astype(float), of_requests[rows]
        for own_scores, fits in zip(scores, variants, strict=True):
            own_scores[rows] = fits.on_halves[1 - half](*features)
    return scores
