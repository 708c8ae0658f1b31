"""The first fit of a run's signals, and the figures of how well its blend does."""

from typing import Any

import numpy as np

from recbole_cdsr.evaluation.metrics import per_list
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.training.calibration.cross_validation import cross_validated_ranks
from recbole_cdsr.training.calibration.following import fitted_afresh
from recbole_cdsr.training.calibration.half_lives import with_half_lives
from recbole_cdsr.training.calibration.period_fit import ranker_fit_for
from recbole_cdsr.training.calibration.sample import FittingSample

_LEAST_GAIN = 0.01  # that is worth training a network for
_TRUST_IN_AN_AGEING_MODEL = (0.25, 0.5, 0.75, 1.0)


def calibrated(pipeline: Pipeline, each_signal: bool = True) -> tuple[SignalState, dict[str, Any]]:
    """The pipeline's state once it is fitted, and any blend's figures for result.json.

    With `each_signal`, those include what each signal adds.
    """
    sample = FittingSample.of_validation(pipeline)
    if pipeline.blend and not (sample and pipeline.dataset.held_out_targets("valid")):
        state, count = fitted_afresh(pipeline, None)
        return state, {"fitted_on": count}
    state = with_half_lives(sample)
    if not pipeline.blend:
        return state, {}

    pipeline = pipeline.with_state(state)  # trends propose at the half-life that was chosen
    sample, blend = FittingSample(pipeline, sample.targets), pipeline.blend
    assert blend
    fit = ranker_fit_for(pipeline)
    measured = list(blend.signals) if each_signal and len(blend.signals) > 1 else []
    with_every_signal, *others = fit.with_halves([None, *measured])
    by_trust, without = {1.0: with_every_signal}, dict(zip(measured, others, strict=True))
    if pipeline.dataset.in_time and "model" in blend.signals and fit.target_count:
        no_model = without.get("model") or fit.with_halves(["model"])[0]
        by_trust = {trust: no_model.towards(by_trust[1.0], trust) for trust in _TRUST_IN_AN_AGEING_MODEL}

    ranks = cross_validated_ranks(sample, [*by_trust.values(), *without.values()])
    ranks_by_trust, ranks_without = ranks[: len(by_trust)], dict(zip(without, ranks[len(by_trust) :], strict=True))
    choice = _first_near_the_best(sample, ranks_by_trust)
    trust, with_all = list(by_trust)[choice], sample.by_domain(ranks_by_trust[-1])
    figures = {
        "fitted_on": fit.target_count,
        "metric": sample.metric,
        "cross_validated": sample.by_domain(ranks[choice]),
        "worth": {name: _differences(with_all, sample.by_domain(own)) for name, own in ranks_without.items()},
        "trust_in_model": trust,
    }
    if not state.horizon:
        with_history = int(np.count_nonzero(sample.targets.history_lengths))
        figures["shortlisted"] = fit.validation.shortlisted_targets / max(with_history, 1)
    if "model" in without:
        figures["model_helps"] = _is_clearly_better(sample, ranks[choice], ranks_without["model"])
    return fit.state(trust), figures


def _differences(with_all: dict[str, float], without: dict[str, float]) -> dict[str, float]:
    return {domain: with_all[domain] - value for domain, value in without.items()}


def _is_clearly_better(sample: FittingSample, ranks: np.ndarray, rivals: np.ndarray) -> bool:
    is_beyond_chance = _first_near_the_best(sample, np.stack([rivals, ranks])) > 0
    return is_beyond_chance and sample.score(ranks) > (1 + _LEAST_GAIN) * sample.score(rivals)


def _first_near_the_best(sample: FittingSample, ranks: np.ndarray) -> int:
    """Within one standard error. A model is older at any later request, so it gets no trust beyond that."""
    scores = np.array([sample.score(own) for own in ranks])
    values = per_list(sample.metric, ranks, sample.targets.lists)
    errors = (values - values[scores.argmax()]).std(1) / np.sqrt(values.shape[1])
    return int(np.argmax(scores >= scores.max() - errors))
