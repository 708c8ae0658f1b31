"""Keeping a run's signals true to its data, as that grows."""

from dataclasses import replace

from recbole_cdsr.ranking.blend import Blend
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.ranking.weights import Weights
from recbole_cdsr.training.calibration.examples import count_of, examples_of
from recbole_cdsr.training.calibration.fitting import AROUND_DEFAULTS, WITH_TRAINING_TARGETS
from recbole_cdsr.training.calibration.half_lives import FEWEST_TARGETS, with_half_lives
from recbole_cdsr.training.calibration.newton import Precisions, SoftmaxFit
from recbole_cdsr.training.calibration.sample import FittingSample

_AROUND_FITTED = Precisions(weights=90.0, slopes=3000.0)
_ENOUGH_NEW_TARGETS = 2000


def can_keep(old: SignalState | None, derived: SignalState) -> bool:
    """Whether the old state can stay, now that the data gives `derived`. A blend that was never fitted cannot."""
    if old is None or not old.is_like(derived):
        return False
    return not old.signals or (old.weights is not None and old.weights.are_fitted)


def with_nudged_weights(pipeline: Pipeline) -> tuple[SignalState | None, int]:
    """The state with its weights moved a little towards the new targets, and their number. Too few change nothing."""
    state, blend = pipeline.state, pipeline.blend
    if not (state and blend):
        return state, 0
    halves = examples_of(blend, FittingSample.of_validation(pipeline))
    count = count_of(halves)
    if count < FEWEST_TARGETS:
        return state, 0
    return replace(state, weights=SoftmaxFit(halves, blend.weights, _AROUND_FITTED).on_all()), count


def fitted_afresh(pipeline: Pipeline, old: SignalState | None) -> tuple[SignalState, int]:
    """The pipeline's newly derived state once it is fitted, and the number of targets that its blend was fitted on.

    A night has too few new targets for that, and a refit has none. So the latest training targets join them.
    """
    samples, precisions = [FittingSample.of_validation(pipeline)], AROUND_DEFAULTS
    if len(samples[0]) < _ENOUGH_NEW_TARGETS:
        samples.append(FittingSample.of_latest_training(pipeline))
        precisions = WITH_TRAINING_TARGETS
    state, blend = with_half_lives(max(samples, key=len)), pipeline.blend
    if not blend:
        return state, 0
    prior = _defaults_but_for_the_model(blend, old)
    halves = examples_of(blend, *samples)
    count = count_of(halves)
    if count < FEWEST_TARGETS:
        return replace(state, weights=prior), 0
    return replace(state, weights=SoftmaxFit(halves, prior, precisions).on_all()), count


def _defaults_but_for_the_model(blend: Blend, old: SignalState | None) -> Weights:
    """Training targets say nothing of how far to trust the model, so its weights start from the old ones."""
    if not (old and old.weights and "model" in old.signals and "model" in blend.signals):
        return blend.default_weights
    columns = blend.columns["model"]  # they come first in every blend
    middle_context = (old.weights.low + old.weights.high) / 2
    weights = blend.default_weights.matrix[0].copy()
    weights[columns] = middle_context @ old.weights.matrix[:, columns]
    return Weights.constant(weights, len(blend.context.features))
