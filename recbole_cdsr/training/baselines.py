"""How the lists that need no model do on a run's test targets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.sequences import Catalogue
from recbole_cdsr.data.targets import Targets
from recbole_cdsr.evaluation.ranks import Evaluation, by_domain, evaluate_targets
from recbole_cdsr.evaluation.refreshed import daily_refreshes, refreshed_ranks
from recbole_cdsr.model.registry import builtin_model
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.runs.results import figures_of, slices_of
from recbole_cdsr.training.calibration.half_lives import with_repeat_half_life, with_trend_half_life
from recbole_cdsr.training.calibration.sample import FittingSample

_MOST_CELLS, _FEWEST_TARGETS = 2**30, 4096
_SHARED = ("eval_args", "protocol", "history", "horizon", "eval_batch_size", "metrics", "topk", "valid_metric")


def bounded(targets: Targets, catalogue: Catalogue) -> np.ndarray:
    """The indices of all targets or, where ranking them would be slow, of a fixed sample."""
    count = max(_MOST_CELLS // int(catalogue.sizes.max()), _FEWEST_TARGETS)
    return targets.with_whole_lists(np.sort(np.random.default_rng(0).permutation(len(targets))[:count]))


def beside_baselines(
    pipeline: Pipeline,
    test: Evaluation,
    first_served: int | None,
    names: Sequence[str] = ("Trending", "Repeat", "Pop"),
) -> dict[str, Any]:
    """The figures of the model and of each list on the same targets, and on some kinds of them, such as `newcomers`.

    In a time split, the run is `first_served` at some moment. Lists that are `refreshed` daily from then on have
    figures too.
    """
    chosen = bounded(test.targets, pipeline.catalogue)
    targets, ranks = test.targets.take(chosen), test.ranks[chosen]
    lists = _lists_beside(pipeline, names)
    live = {name: evaluate_targets(each, targets).ranks for name, each in lists.items()}
    found = _figures(pipeline, names, targets, ranks, live)

    refreshes = None if first_served is None else daily_refreshes(pipeline.dataset, targets.times, first_served)
    if refreshes is not None:
        of_model = refreshed_ranks(pipeline, targets, ranks, refreshes)
        of_lists = {name: refreshed_ranks(each, targets, live[name], refreshes) for name, each in lists.items()}
        found["refreshed"] = _figures(pipeline, names, targets, of_model, of_lists) | {"freshness": "daily"}

    for kind, own in slices_of(targets).items():
        of_lists = {name: of_list[own] for name, of_list in live.items()}
        found[kind] = _figures(pipeline, names, targets.take(own), ranks[own], of_lists)
    return found


def _figures(
    pipeline: Pipeline, names: Sequence[str], targets: Targets, of_model: np.ndarray, of_lists: dict[str, np.ndarray]
) -> dict[str, Any]:
    """From ranks. A list that has none of its own is Trending."""
    found = figures_of(pipeline, targets, of_model)
    ranks = {name: of_lists.get(name, of_lists["Trending"]) for name in names}
    found["lists"] = {name: by_domain(found["metric"], own, targets, pipeline.catalogue) for name, own in ranks.items()}
    return found


def _lists_beside(pipeline: Pipeline, names: Sequence[str]) -> dict[str, Pipeline]:
    """But for Repeat where no seen item is a candidate, since it is Trending there."""
    if all(pipeline.dataset.exclude_seen):
        names = [name for name in names if name != "Repeat"]
    trending = _trending_beside(pipeline)
    return {name: _list_beside(trending, name) for name in names}


def _trending_beside(pipeline: Pipeline) -> Pipeline:
    if pipeline.state:  # it has chosen the trend's half-life in the same way
        return _with_model(pipeline, "Trending", replace(pipeline.state, signals=(), ranker=None))
    state = SignalState.derived(pipeline.dataset, blend=False, with_model=False)
    unfitted = _with_model(pipeline, "Trending", state)
    return unfitted.with_state(with_trend_half_life(state, FittingSample.of_validation(unfitted)))


def _list_beside(trending: Pipeline, name: str) -> Pipeline:
    assert trending.state
    if name == "Trending":
        return trending
    if name == "Repeat":
        return _with_model(trending, name, with_repeat_half_life(trending.state, FittingSample.of_validation(trending)))
    return _with_model(trending, name, None)


def _with_model(pipeline: Pipeline, name: str, state: SignalState | None) -> Pipeline:
    """A pipeline for the same requests."""
    settings = {key: pipeline.config.settings[key] for key in _SHARED} | {"use_gpu": False}
    settings |= {key: pipeline.config[key] for key in ("USER_ID_FIELD", "ITEM_ID_FIELD")}
    config = LayeredConfig(builtin_model(name), pipeline.config["dataset"], settings)
    model = config.model_class(config, pipeline.dataset.learned)
    return Pipeline(config, pipeline.dataset, model, state, index=pipeline.index)
