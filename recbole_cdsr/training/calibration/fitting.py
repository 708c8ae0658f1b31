"""The first fit of a run's signals, on its validation targets."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from recbole_cdsr.evaluation.metrics import per_target
from recbole_cdsr.ranking.blend import Blend
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.request import Source
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.training.calibration.examples import count_of, examples_of
from recbole_cdsr.training.calibration.half_lives import FEWEST_TARGETS, with_half_lives
from recbole_cdsr.training.calibration.newton import Fits, Precisions, SoftmaxFit
from recbole_cdsr.training.calibration.sample import FittingSample

AROUND_DEFAULTS = Precisions(weights=3.0, slopes=100.0)
# What training targets alone show must carry over to the others.
WITH_TRAINING_TARGETS = Precisions(weights=0.5, slopes=400.0)
_TRUST_IN_AN_AGEING_MODEL = (0.25, 0.5, 0.75, 1.0)


class _Fitted(NamedTuple):
    with_all: Fits
    without: dict[str, Fits]
    targets: int


def calibrated(pipeline: Pipeline, each_signal: bool = True) -> tuple[SignalState, dict[str, Any]]:
    """The pipeline's state once it is fitted, and any blend's figures for result.json.

    With `each_signal`, those include what each signal adds.
    """
    sample = FittingSample.of_validation(pipeline)
    state, blend = with_half_lives(sample), pipeline.blend
    if not blend:
        return state, {}
    if not sample:
        return replace(state, weights=blend.default_weights), {}

    measured = list(blend.signals) if each_signal and len(blend.signals) > 1 else []
    model_ages = pipeline.dataset.in_time and "model" in blend.signals
    fitted = _fitted(sample, blend, left_out=measured or (["model"] if model_ages else []))
    by_trust = {1.0: fitted.with_all}
    if model_ages and fitted.targets:
        by_trust = {
            trust: fitted.without["model"].towards(fitted.with_all, trust) for trust in _TRUST_IN_AN_AGEING_MODEL
        }

    variants = [*by_trust.values(), *(fitted.without[name] for name in measured)]
    ranks = _cross_validated(sample, blend, pipeline.trending(state.trend_half_life), variants)
    ranks_by_trust, ranks_without = ranks[: len(by_trust)], ranks[len(by_trust) :]
    choice = _first_near_the_best(sample, ranks_by_trust)
    with_all = sample.by_domain(ranks_by_trust[-1])
    worth = {}
    for name, own_ranks in zip(measured, ranks_without, strict=True):
        worth[name] = {domain: with_all[domain] - value for domain, value in sample.by_domain(own_ranks).items()}
    figures = {
        "fitted_on": fitted.targets,
        "metric": sample.metric,
        "cross_validated": sample.by_domain(ranks[choice]),
        "worth": worth,
        "trust_in_model": list(by_trust)[choice],
    }
    return replace(state, weights=variants[choice].on_all), figures


def _fitted(sample: FittingSample, blend: Blend, left_out: list[str]) -> _Fitted:
    """With all signals, and without each of some. Too few targets leave the defaults."""
    halves = examples_of(blend, sample)
    count, precisions = count_of(halves), AROUND_DEFAULTS
    if count < FEWEST_TARGETS:
        defaults = blend.default_weights
        without = {name: Fits.all_alike(defaults.without(blend.columns[name])) for name in left_out}
        return _Fitted(Fits.all_alike(defaults), without, 0)
    if "repeats" in blend.signals and not sample.pipeline.dataset.in_time:
        # One target for each user may always be the same step of a routine, such as the cart before a purchase.
        earlier = examples_of(blend, FittingSample.of_each_users_last_training(sample.pipeline))
        halves = [own + more for own, more in zip(halves, earlier, strict=True)]
        precisions = WITH_TRAINING_TARGETS
    fit = SoftmaxFit(halves, blend.default_weights, precisions)
    with_all = fit.with_halves()
    return _Fitted(with_all, {name: fit.with_halves(without=blend.columns[name]) for name in left_out}, count)


def _cross_validated(sample: FittingSample, blend: Blend, trending: Source, variants: list[Fits]) -> np.ndarray:
    """Each variant's ranks, where a user's targets get the weights that were fitted on the other half of users."""
    ranks = np.empty((len(variants), len(sample)))
    for batch in sample.batches(with_model="model" in blend.signals):
        requests, indices = batch.requests, batch.batch.indices
        new_users = np.flatnonzero(~requests.has_history)
        if len(new_users):
            ranks[:, indices[new_users]] = batch.ranks(trending(requests.take(new_users)).values, new_users)
        for rows, features in blend.features_of(requests, np.flatnonzero(requests.has_history)):
            in_second_half = torch.from_numpy(sample.halves[indices[rows]] == 1)[:, None]
            for own_ranks, fits in zip(ranks, variants, strict=True):
                of_first, of_second = fits.on_first_half.of(features.context), fits.on_second_half.of(features.context)
                weights = torch.where(in_second_half, of_first, of_second)
                own_ranks[indices[rows]] = batch.ranks(features.scores(weights), rows)
    return ranks


def _first_near_the_best(sample: FittingSample, ranks: np.ndarray) -> int:
    """Within one standard error. A model is older at any later request, so it gets no trust beyond that."""
    scores = np.array([sample.score(own) for own in ranks])
    values = per_target(sample.metric, ranks)
    errors = (values - values[scores.argmax()]).std(1) / np.sqrt(len(sample))
    return int(np.argmax(scores >= scores.max() - errors))
