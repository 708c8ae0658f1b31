"""Fitting a ranker from nothing, in two steps.

Signals look only at the past, so they are fitted on many training targets. A model has trained on those very targets,
so it is silent there. It gets its weights in the second step, on validation targets.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ranking.context import OF_THE_MODEL
from recbole_cdsr.ranking.horizon import OF_A_SHORTLIST, summary_of
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.ranker import NO_BOUND, Ranker
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.training.calibration.cross_validation import Fits
from recbole_cdsr.training.calibration.descent import Schedule, descended, with_hidden_units
from recbole_cdsr.training.calibration.examples import Examples, examples_of
from recbole_cdsr.training.calibration.half_lives import FEWEST_TARGETS
from recbole_cdsr.training.calibration.periods import PeriodExamples, period_examples
from recbole_cdsr.training.calibration.sample import FittingSample

ON_TRAINING = Schedule(epochs=6, fewest_steps=40, learning_rate=0.01, pull=30)
ON_VALIDATION = Schedule(epochs=2, fewest_steps=8, learning_rate=0.003, pull=2000)
_WITHOUT_A_SIGNAL = Schedule(epochs=1, fewest_steps=10, learning_rate=0.01, pull=30)
_ON_REQUESTS = Schedule(epochs=4, fewest_steps=60, learning_rate=0.01, pull=100)
_ROWS_AT_ONCE = 256
_SCORE, _UNTRIED_WEIGHT = "model.standard_score", 0.3


class RankerFit:
    """With too few targets, every ranker that it gives has the default weights."""

    def __init__(self, pipeline: Pipeline, earlier: Ranker | None = None) -> None:
        """The model starts with the weight that an `earlier` ranker gave it."""
        assert pipeline.blend and pipeline.state
        self._blend, self._state = pipeline.blend, pipeline.state
        self._of_the_model = self._loose = self._blend.marks_of("model")
        if self._state.horizon:
            self._training, self.validation = period_examples(pipeline)
            # An untried weight would inflate the probabilities. The constant lets them follow the latest period.
            self._model_weight, self._loose = 0.0, self._loose.copy()
            self._loose[len(self._blend.ranker.item_features)] = True
        else:
            self._training = examples_of(FittingSample.of_training(pipeline))
            self.validation = examples_of(FittingSample.of_validation(pipeline))
            self._model_weight = _weight_of_the_model(earlier)
        count = self._training.target_count + self.validation.target_count
        self.target_count = count if count >= FEWEST_TARGETS else 0
        if self._state.horizon and not self.target_count:
            raise CDSRError(
                f"{option('horizon', pipeline.config['horizon'])} needs {FEWEST_TARGETS} targets of returning users in "
                f"past periods to learn probabilities from, and this log has {count}."
            )
        self._first_step = self._blend.ranker
        if self.target_count:
            start = _start_for(self._blend.ranker, [each for each in (self._training, self.validation) if len(each)])
            self._first_step = descended(start, self._training, ON_TRAINING, silent=self._of_the_model)

    def state(self, ranker: Ranker | None = None) -> SignalState:
        """With this ranker, or else with the one that is fitted on all examples."""
        ranker, horizon = ranker or self._second_step(self._first_step, None, self.validation), self._state.horizon
        if horizon:
            horizon = replace(horizon, any_item=_of_any_item(ranker, self._training, self.validation))
        return replace(self._state, ranker=ranker, horizon=horizon)

    def with_halves(self, without: str | None = None) -> Fits:
        """A fit `without` a signal goes on from the first step's weights, which is far quicker than a new one."""
        if without is None:
            return Fits.of(partial(self._second_step, self._first_step, None), self.validation)
        silent, number = self._blend.marks_of(without), list(self._blend.signals).index(without)
        start = self._first_step
        if self.target_count and without != "model":
            start = descended(start, self._training.without(number), _WITHOUT_A_SIGNAL, silent | self._of_the_model)
        return Fits.of(partial(self._second_step, start, silent), self.validation.without(number), number)

    def _second_step(self, start: Ranker, silent: np.ndarray | None, examples: Examples) -> Ranker:
        if not self.target_count:
            return descended(start, examples.take(slice(0)), ON_VALIDATION, silent)
        start = _with_the_model(start, self._model_weight)
        return descended(start, examples, ON_VALIDATION, silent, loose=self._loose)


def _start_for(defaults: Ranker, examples: list[Examples]) -> Ranker:
    start = with_hidden_units(defaults, examples)
    if isinstance(examples[0], PeriodExamples):  # the defaults are no log-odds
        start.weights[0] = 0
        start.weights[0, len(start.item_features)] = examples[0].log_odds
    return start


def _of_any_item(ranker: Ranker, training: Examples, validation: Examples) -> Ranker:
    """Each request is an example with one place, whose features sum up the ranker's scores of the shortlist."""
    parts = []
    for examples in (each for each in (training, validation) if len(each)):
        assert isinstance(examples, PeriodExamples)
        for rows in torch.arange(len(examples)).split(_ROWS_AT_ONCE):
            few = examples.take(rows)
            scores = ranker(few.of_items.permute(2, 0, 1).numpy(), few.of_requests.numpy())
            summary = summary_of(scores.masked_fill_(few.stands_for == 0, -torch.inf))[:, None]
            weights, chosen = few.stands_for.amax(1, keepdim=True), few.is_active[:, None].float()
            parts.append(replace(few, of_items=summary, stands_for=weights, chosen=chosen))
    requests = PeriodExamples.joined(parts)
    defaults = Ranker.linear(dict.fromkeys(OF_A_SHORTLIST, 0.0), list(ranker.request_features), 1)
    of_the_model = np.isin([*OF_A_SHORTLIST, *ranker.request_features], OF_THE_MODEL)
    return descended(_start_for(defaults, [requests]), requests, _ON_REQUESTS, silent=of_the_model)


def _with_the_model(ranker: Ranker, weight: float) -> Ranker:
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
