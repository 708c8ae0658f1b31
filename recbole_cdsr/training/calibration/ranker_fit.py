"""Fitting a ranker from nothing, in two steps.

Signals look only at the past, so they are fitted on many training targets. A model has trained on those very targets,
so it is silent there. It gets its weights in the second step, on validation targets.
"""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.ranker import NO_BOUND, Ranker
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.training.calibration.cross_validation import Fits
from recbole_cdsr.training.calibration.descent import Schedule, between, descended, with_hidden_units
from recbole_cdsr.training.calibration.examples import Examples, examples_of
from recbole_cdsr.training.calibration.half_lives import FEWEST_TARGETS
from recbole_cdsr.training.calibration.sample import FittingSample
from recbole_cdsr.training.calibration.threads import side_by_side

ON_TRAINING = Schedule(epochs=6, fewest_steps=40, learning_rate=0.01, pull=30)
ON_VALIDATION = Schedule(epochs=2, fewest_steps=8, learning_rate=0.003, pull=2000)
_WITHOUT_A_SIGNAL = Schedule(epochs=1, fewest_steps=10, learning_rate=0.01, pull=30)
_SCORE, _UNTRIED_WEIGHT = "model.standard_score", 0.3


class RankerFit:
    """With too few targets, every ranker that it gives has the default weights."""

    def __init__(self, pipeline: Pipeline, training: Examples, validation: Examples, model_weight: float) -> None:
        """The second step starts with `model_weight` on the model's standard score."""
        assert pipeline.blend and pipeline.state
        self._blend, self._state = pipeline.blend, pipeline.state
        self._training, self.validation, self._model_weight = training, validation, model_weight
        self._of_the_model = self._blend.marks_of("model")
        count = training.target_count + validation.target_count
        self.target_count = count if count >= FEWEST_TARGETS else 0

    @staticmethod
    def of_next_items(pipeline: Pipeline, earlier: Ranker | None) -> "RankerFit":
        """The model starts with the weight that an `earlier` ranker gave it."""
        training = examples_of(FittingSample.of_training(pipeline))
        validation = examples_of(FittingSample.of_validation(pipeline))
        return RankerFit(pipeline, training, validation, _weight_of_the_model(earlier))

    def state(self, trust: float = 1.0) -> SignalState:
        """With the ranker that is fitted on all examples. The model keeps this share of its weight."""
        ranker = self._second_step(self._first_step, None, self.validation)
        if trust < 1:
            without_it = self.validation.without(list(self._blend.signals).index("model"))
            ranker = between(self._second_step(self._first_step, self._of_the_model, without_it), ranker, trust)
        return replace(self._state, ranker=ranker)

    def with_halves(self, left_out: list[str | None]) -> list[Fits]:
        """Without each of these signals in turn. None leaves none out."""
        return side_by_side(partial(self._with_halves, self._first_step), left_out)

    def _with_halves(self, start: Ranker, without: str | None) -> Fits:
        """A fit `without` a signal goes on from the first step's weights, which is far quicker than a new one."""
        if without is None:
            return Fits.of(partial(self._second_step, start, None), self.validation)
        silent, number = self._blend.marks_of(without), list(self._blend.signals).index(without)
        if self.target_count and without != "model":
            start = descended(start, self._training.without(number), _WITHOUT_A_SIGNAL, silent | self._of_the_model)
        return Fits.of(partial(self._second_step, start, silent), self.validation.without(number), number)

    @cached_property
    def _first_step(self) -> Ranker:
        if not self.target_count:
            return self._blend.ranker
        return descended(self._start(), self._training, ON_TRAINING, silent=self._of_the_model)

    def _start(self) -> Ranker:
        return with_hidden_units(self._blend.ranker, [each for each in (self._training, self.validation) if len(each)])

    def _second_step(self, start: Ranker, silent: np.ndarray | None, examples: Examples) -> Ranker:
        if not self.target_count:
            return descended(start, examples.take(slice(0)), ON_VALIDATION, silent)
        start = with_the_model(start, self._model_weight)
        return descended(start, examples, ON_VALIDATION, silent, loose=self._of_the_model)


def with_the_model(ranker: Ranker, weight: float) -> Ranker:
    if _SCORE not in ranker.item_features:
        return ranker
    feature = ranker.item_features.index(_SCORE)
    weights, low, high = ranker.weights.copy(), ranker.low.copy(), ranker.high.copy()
    weights[0, feature] = weight * ranker.scale[feature]
    low[feature], high[feature] = -NO_BOUND, NO_BOUND  # the first step has seen no value but 0
    return replace(ranker, weights=weights, low=low, high=high)


def _weight_of_the_model(ranker: Ranker | None) -> float:
    """What a standard score of 2 adds to an average item in a middling request, for each unit."""
    if not (ranker and ranker.is_fitted and _SCORE in ranker.item_features):
        return _UNTRIED_WEIGHT
    count = len(ranker.item_features)
    two_items = np.tile(ranker.mean[:count, None, None], 2)
    two_items[ranker.item_features.index(_SCORE)] = [0, 2]
    scores = ranker(two_items, (ranker.low[None, count:] + ranker.high[None, count:]) / 2)
    return float(scores[0, 1] - scores[0, 0]) / 2
