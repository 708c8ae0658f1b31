"""Keeping a run's signals true to its data, as that grows."""

from dataclasses import replace

from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.training.calibration.descent import Schedule, descended
from recbole_cdsr.training.calibration.examples import examples_of
from recbole_cdsr.training.calibration.half_lives import FEWEST_TARGETS, with_half_lives
from recbole_cdsr.training.calibration.period_fit import ranker_fit_for
from recbole_cdsr.training.calibration.sample import FittingSample

_ON_NEW_TARGETS = Schedule(epochs=2, fewest_steps=8, learning_rate=0.003, pull=4000)
_ENOUGH_NEW_TARGETS = 2000


def can_keep(old: SignalState | None, derived: SignalState) -> bool:
    """Whether the old state can stay, now that the data gives `derived`."""
    return old is not None and old.is_like(derived) and _can_go_on(old)


def _can_go_on(state: SignalState) -> bool:
    """A ranker that was never fitted cannot, nor can one of an earlier release, which has no shortlist.

    Nor can one with a horizon: a night's events are no whole period, and it must keep up with the latest ones.
    """
    ranker = state.ranker
    return not state.signals or bool(ranker and ranker.is_fitted and ranker.shortlist and not state.horizon)


def with_nudged_weights(pipeline: Pipeline) -> tuple[SignalState | None, int]:
    """The state with its weights moved a little towards the new targets, and their number. Too few change nothing."""
    state, blend = pipeline.state, pipeline.blend
    if not (state and blend):
        return state, 0
    if not _can_go_on(state):
        unfitted = replace(state, ranker=None)
        return _with_a_new_ranker(pipeline.with_state(unfitted), state)
    examples = examples_of(FittingSample.of_validation(pipeline))
    if examples.target_count < FEWEST_TARGETS:
        return state, 0
    ranker = descended(blend.ranker, examples, _ON_NEW_TARGETS, loose=blend.marks_of("model"))
    return replace(state, ranker=ranker), examples.target_count


def fitted_afresh(pipeline: Pipeline, old: SignalState | None) -> tuple[SignalState, int]:
    """The pipeline's newly derived state once it is fitted, and the number of targets that its ranker was fitted on.

    A night has too few new targets to choose half-lives on, and a refit has none. Training targets then serve.
    """
    sample = FittingSample.of_validation(pipeline)
    if len(sample) < _ENOUGH_NEW_TARGETS and not pipeline.dataset.horizon:
        sample = max(sample, FittingSample.of_training(pipeline).for_whole_domains(), key=len)
    state = with_half_lives(sample)
    return _with_a_new_ranker(pipeline.with_state(state), old) if pipeline.blend else (state, 0)


def _with_a_new_ranker(pipeline: Pipeline, old: SignalState | None) -> tuple[SignalState, int]:
    fit = ranker_fit_for(pipeline, old.ranker if old else None)
    return fit.state(), fit.target_count
