"""Fitting a ranker whose scores are the log-odds that an item is taken within a period.

One period says little about the next: it may hold a sale, or a quiet week. So the signals and the level of the
probabilities are fitted on all periods together. The periods that are new to the model give only the model's weights.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ranking.context import OF_THE_MODEL
from recbole_cdsr.ranking.horizon import OF_A_SHORTLIST, summary_of
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.ranker import Ranker
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.training.calibration.descent import Schedule, between, descended, with_hidden_units
from recbole_cdsr.training.calibration.examples import Examples
from recbole_cdsr.training.calibration.half_lives import FEWEST_TARGETS
from recbole_cdsr.training.calibration.periods import PeriodExamples, period_examples
from recbole_cdsr.training.calibration.ranker_fit import ON_TRAINING, ON_VALIDATION, RankerFit, with_the_model

_ON_REQUESTS = Schedule(epochs=4, fewest_steps=60, learning_rate=0.01, pull=100)
_ROWS_AT_ONCE, _STEPS_TO_A_LEVEL = 256, 4


def ranker_fit_for(pipeline: Pipeline, earlier: Ranker | None = None) -> RankerFit:
    return PeriodFit(pipeline) if pipeline.dataset.horizon else RankerFit.of_next_items(pipeline, earlier)


class PeriodFit(RankerFit):
    """`with_halves` leaves the validation periods out of the first step, so that its figures are fair."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._all, seen_count = period_examples(pipeline)
        training, validation = self._all.take(slice(seen_count)), self._all.take(slice(seen_count, None))
        super().__init__(pipeline, training, validation, model_weight=0.0)
        if not self.target_count:
            raise CDSRError(
                f"{option('horizon', pipeline.config['horizon'])} needs {FEWEST_TARGETS} targets of returning users in "
                f"past periods to learn probabilities from, and this log has {self._all.target_count}."
            )

    def state(self, trust: float = 1.0) -> SignalState:
        assert self._state.horizon
        of_signals = descended(self._start(), self._all, ON_TRAINING, silent=self._of_the_model)
        ranker = of_signals
        if self._of_the_model.any() and self.validation.target_count:
            ranker = between(of_signals, self._second_step(of_signals, None, self.validation), trust)
            ranker = _at_the_level_of(of_signals, ranker, self.validation)
        horizon = replace(self._state.horizon, any_item=_of_any_item(of_signals, self._all))
        return replace(self._state, ranker=ranker, horizon=horizon)

    def _start(self) -> Ranker:
        return _at_the_mean_odds(super()._start(), self._all)

    def _second_step(self, start: Ranker, silent: np.ndarray | None, examples: Examples) -> Ranker:
        """The constant moves too, or the model's weights would have to make up for how busy the period was."""
        constant = len(start.item_features)
        moving = self._of_the_model.copy()
        moving[constant:] = False
        moving[constant] = True
        start = with_the_model(start, self._model_weight)
        fixed = np.tile(~moving, (len(start.weights), 1))
        fixed[1:, constant] = True  # the hidden units' biases
        return descended(start, examples, ON_VALIDATION, silent, loose=moving, fixed=fixed)


def _at_the_mean_odds(start: Ranker, examples: PeriodExamples) -> Ranker:
    """The default weights give no log-odds. So a fit starts with one probability for all candidates."""
    weights = start.weights.copy()
    weights[0] = 0
    weights[0, len(start.item_features)] = examples.log_odds
    return replace(start, weights=weights)


def _at_the_level_of(reference: Ranker, ranker: Ranker, examples: Examples) -> Ranker:
    """With its constant moved, until it expects as many of the examples' items to be taken as the `reference` does."""
    expected = (_scores(reference, examples).sigmoid() * examples.stands_for).sum()
    scores, shift = _scores(ranker, examples), 0.0
    for _ in range(_STEPS_TO_A_LEVEL):
        shift += float(expected.log() - ((scores + shift).sigmoid() * examples.stands_for).sum().log())
    weights, constant = ranker.weights.copy(), len(ranker.item_features)
    weights[0, constant] += shift * ranker.scale[constant]
    return replace(ranker, weights=weights)


def _scores(ranker: Ranker, examples: Examples) -> Tensor:
    """[N, K] with minus infinity in the empty places."""
    blocks = zip(examples.of_items.split(_ROWS_AT_ONCE), examples.of_requests.split(_ROWS_AT_ONCE), strict=True)
    scores = [ranker(of_items.permute(2, 0, 1).numpy(), of_requests.numpy()) for of_items, of_requests in blocks]
    return torch.cat(scores).masked_fill_(examples.stands_for == 0, -torch.inf)


def _of_any_item(ranker: Ranker, examples: PeriodExamples) -> Ranker:
    """Each request is an example with one place, whose features sum up the ranker's scores of the shortlist."""
    requests = replace(
        examples,
        of_items=summary_of(_scores(ranker, examples))[:, None],
        stands_for=examples.stands_for.amax(1, keepdim=True),
        chosen=examples.is_active[:, None].float(),
    )
    defaults = Ranker.linear(dict.fromkeys(OF_A_SHORTLIST, 0.0), list(ranker.request_features), 1)
    start = _at_the_mean_odds(with_hidden_units(defaults, [requests]), requests)
    of_the_model = np.isin([*OF_A_SHORTLIST, *ranker.request_features], OF_THE_MODEL)
    return descended(start, requests, _ON_REQUESTS, silent=of_the_model)
