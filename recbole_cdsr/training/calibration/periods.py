"""The examples of a ranker with a horizon: lists made at the starts of past periods, for idle users too."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_cdsr.data.periods import period_targets
from recbole_cdsr.datasets.sorting import find
from recbole_cdsr.ranking.blend import Group
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.training.calibration.examples import Examples, places_of
from recbole_cdsr.training.calibration.sample import end_of_known_events, halves_of
from recbole_cdsr.training.calibration.threads import for_each_domain

_MOST_PERIODS, _MOST_UNSEEN_PERIODS = 12, 2
_LEAST_SHARE_OF_A_PERIOD = 0.9
# Of users with a target in the period. Half as many idle ones stand for all the others.
_MOST_REQUESTS, _MOST_UNSEEN_REQUESTS = 14_000, 5000
_REQUESTS_AT_ONCE = 512
_WEIGHT_OF_ORDER = 8


@dataclass(frozen=True)
class PeriodExamples(Examples):
    """A place stands for as many users as its request does."""

    is_active: Tensor
    """[N] whether the user takes anything in the domain, on the shortlist or not."""

    has_levels: ClassVar[bool] = True

    def loss(self, scores: Tensor) -> Tensor:
        """Each place's binary cross-entropy, plus a softmax's in which a short list counts as much as a long one."""
        of_places = F.binary_cross_entropy_with_logits(scores, self.chosen, self.stands_for, reduction="sum")
        list_weights = self.stands_for.amax(1, keepdim=True) / self.chosen.sum(1, keepdim=True).clamp(min=1)
        return of_places - _WEIGHT_OF_ORDER * (self.log_shares(scores) * self.chosen * list_weights).sum()

    @property
    def log_odds(self) -> float:
        """Of any one candidate."""
        return float(((self.chosen * self.stands_for).sum() / self.stands_for.sum()).logit(1e-9))


def period_examples(pipeline: Pipeline) -> tuple[PeriodExamples, int]:
    """With the number of the first ones, which are of periods that the model has trained on. It is silent there."""
    seen, unseen = _starts_of_periods(pipeline)
    of_seen = _examples(pipeline, seen, _MOST_REQUESTS, with_model=False)
    of_unseen = _examples(pipeline, unseen, _MOST_UNSEEN_REQUESTS, with_model=True)
    return PeriodExamples.joined(of_seen + of_unseen), sum(map(len, of_seen))


def _starts_of_periods(pipeline: Pipeline) -> tuple[np.ndarray, np.ndarray]:
    horizon, clock, end = pipeline.dataset.horizon, pipeline.clock, end_of_known_events(pipeline)
    assert horizon and clock
    unseen_from = min(int(pipeline.first_moments_after(np.array(pipeline.trained_on.until))), end)
    unseen_count = min(int((end - unseen_from) / horizon + 1 - _LEAST_SHARE_OF_A_PERIOD), _MOST_UNSEEN_PERIODS)
    first_unseen = max(end - unseen_count * horizon, unseen_from)
    # The first third of the log serves as history alone.
    seen_count = int(np.clip(clock.span * clock.step * 2 / 3 // horizon, 2, _MOST_PERIODS))
    return first_unseen + horizon * np.arange(-seen_count, 0), first_unseen + horizon * np.arange(unseen_count)


def _examples(pipeline: Pipeline, starts: np.ndarray, most: int, with_model: bool) -> list[Examples]:
    most_of_each = most // max(len(starts) * len(pipeline.catalogue.domains), 1) + 2
    parts: list[Examples] = []
    for start in starts.tolist():
        for of_domain in for_each_domain(pipeline, _Period(pipeline, start, most_of_each, with_model).examples):
            parts += of_domain
    return parts


class _Period:
    def __init__(self, pipeline: Pipeline, start: int, most: int, with_model: bool) -> None:
        """Each domain gives so many active users at `most`."""
        dataset, sequences = pipeline.dataset, pipeline.dataset.sequences
        assert dataset.horizon
        self._pipeline, self._start, self._most, self._with_model = pipeline, start, most, with_model
        end = min(start + dataset.horizon, end_of_known_events(pipeline))
        self._targets, self._history_ends = period_targets(dataset, "train", start, end), sequences.ends_before(start)
        self._is_known = self._history_ends > sequences.offsets[:-1]
        self._is_known[sequences.rows[dataset.outliers.by_outlier]] = False
        self._pairs = np.sort(self._targets.rows * dataset.item_num + self._targets.items)

    def examples(self, domain: int) -> list[Examples]:
        pipeline, sequences, targets = self._pipeline, self._pipeline.dataset.sequences, self._targets
        assert pipeline.blend
        is_active = np.zeros(len(sequences), dtype=bool)
        is_active[targets.rows[targets.domains == domain]] = True
        random = np.random.default_rng([domain, abs(self._start)])
        weights = _drawn(self._is_known & is_active, self._most, random)
        weights += _drawn(self._is_known & ~is_active, self._most // 2, random)
        drawn, parts = np.flatnonzero(weights), []
        for first in range(0, len(drawn), _REQUESTS_AT_ONCE):
            rows = drawn[first : first + _REQUESTS_AT_ONCE]
            histories = sequences.cut(rows, sequences.offsets[rows], self._history_ends[rows])
            requests = pipeline.requests(histories, domain, np.full(len(rows), self._start))
            for group in pipeline.blend.groups(requests, self._with_model):
                own = rows[group.rows]
                parts.append(_of_group(pipeline, group, own, self._pairs, weights[own], is_active[own]))
        return parts


def _drawn(marked: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    """For up to so many of the marked rows, the number of rows that each stands for. The others have 0."""
    rows, weights = np.flatnonzero(marked), np.zeros(len(marked), dtype=np.float32)
    chosen = random.choice(rows, min(most, len(rows)), replace=False)
    weights[chosen] = len(rows) / max(len(chosen), 1)
    return weights


def _of_group(
    pipeline: Pipeline, group: Group, rows: np.ndarray, pairs: np.ndarray, weights: np.ndarray, is_active: np.ndarray
) -> Examples:
    """`pairs` has row × the number of item ids + item id for each target, rising."""
    assert pipeline.blend
    places = places_of(pipeline.blend, group)
    chosen = np.zeros(places.items.shape, dtype=np.float32)
    wanted = rows[:, None] * pipeline.dataset.item_num + places.items + group.requests.span.start
    chosen.ravel()[find(pairs, wanted.ravel())[0]] = 1
    chosen *= places.stands_for
    places = replace(places, stands_for=places.stands_for * weights[:, None])
    halves = halves_of(pipeline.dataset, group.requests.user_ids)
    return PeriodExamples(*[*places.with_features(pipeline.blend, group, chosen, halves), torch.from_numpy(is_active)])
