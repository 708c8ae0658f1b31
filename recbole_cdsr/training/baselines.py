"""How the lists that need no model do on a run's test targets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.sequences import Catalogue
from recbole_cdsr.data.targets import Targets
from recbole_cdsr.evaluation.ranks import Evaluation, by_domain, evaluate_targets, metric_of_ranks
from recbole_cdsr.model.registry import builtin_model
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.training.calibration.half_lives import with_repeat_half_life, with_trend_half_life
from recbole_cdsr.training.calibration.sample import FittingSample

_MOST_CELLS, _FEWEST_TARGETS = 2**30, 4096
_SHARED = ("eval_args", "protocol", "history", "eval_batch_size", "metrics", "topk", "valid_metric")


def bounded(targets: Targets, catalogue: Catalogue) -> np.ndarray:
    """The indices of all targets or, where ranking them would be slow, of a fixed sample."""
    count = max(_MOST_CELLS // int(catalogue.sizes.max()), _FEWEST_TARGETS)
    return np.sort(np.random.default_rng(0).permutation(len(targets))[:count])


def beside_baselines(
    pipeline: Pipeline, test: Evaluation, names: Sequence[str] = ("Trending", "Repeat", "Pop")
) -> dict[str, Any]:
    """The figures of the model and of each list, on the same targets."""
    metric, catalogue = metric_of_ranks(pipeline.config), pipeline.catalogue
    chosen = bounded(test.targets, catalogue)
    targets, trending = test.targets.take(chosen), _trending_beside(pipeline)
    ranks: dict[str, np.ndarray] = {}
    for name in names:
        if name == "Repeat" and all(pipeline.dataset.exclude_seen):
            ranks[name] = ranks["Trending"]
        else:
            ranks[name] = evaluate_targets(_list_beside(trending, name), targets).ranks
    return {
        "metric": metric,
        "targets": len(targets),
        "model": by_domain(metric, test.ranks[chosen], targets, catalogue),
        "lists": {name: by_domain(metric, own, targets, catalogue) for name, own in ranks.items()},
    }


def _trending_beside(pipeline: Pipeline) -> Pipeline:
    if pipeline.state:  # it has chosen the trend's half-life in the same way
        return _with_model(pipeline, "Trending", replace(pipeline.state, signals=(), weights=None))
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
