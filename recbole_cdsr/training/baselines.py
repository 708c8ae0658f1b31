"""How the lists that need no model do on a run's test targets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.sequences import Catalogue
from recbole_cdsr.data.splits import Targets
from recbole_cdsr.evaluation.calibration import Calibration
from recbole_cdsr.evaluation.ranking import Evaluation, by_domain, evaluate_targets, metric_of_ranks
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.model.registry import builtin_model

_MOST_CELLS, _FEWEST_TARGETS = 2**30, 4096
_SHARED = ("eval_args", "protocol", "history", "eval_batch_size", "metrics", "topk", "valid_metric")


def bounded(targets: Targets, catalogue: Catalogue) -> np.ndarray:
    """The indices of all targets or, where ranking them would be slow, of a fixed sample."""
    count = max(_MOST_CELLS // int(catalogue.sizes.max()), _FEWEST_TARGETS)
    return np.sort(np.random.default_rng(0).permutation(len(targets))[:count])


def beside_baselines(
    scorer: Scorer, test: Evaluation, names: Sequence[str] = ("Trending", "Repeat", "Pop")
) -> dict[str, Any]:
    """The figures of the model and of each list, on the same targets."""
    dataset, metric, chosen = scorer.dataset, metric_of_ranks(scorer.config), bounded(test.targets, scorer.catalogue)
    targets, ranks = test.targets.take(chosen), dict[str, np.ndarray]()

    def scorer_of(name: str, state: Any = None) -> Scorer:
        settings = {key: scorer.config.settings[key] for key in _SHARED} | {"use_gpu": False}
        settings |= {key: scorer.config[key] for key in ("USER_ID_FIELD", "ITEM_ID_FIELD")}
        config = LayeredConfig(builtin_model(name), scorer.config["dataset"], settings)
        model = config.model_class(config, dataset.learned)
        model.signal_state = state
        return Scorer(config, dataset, model)

    # A run with signals has chosen the trend's half-life in the same way.
    if scorer.live:
        state = replace(scorer.live.state, signals=(), weights=None)
    else:
        state = Calibration(scorer_of("Trending")).with_trend_half_life()
    if "Repeat" in names and not all(dataset.exclude_seen):
        state = Calibration(scorer_of("Repeat", state)).with_repeat_half_life(state)
    for name in names:
        is_trending = name == "Repeat" and all(dataset.exclude_seen)
        ranks[name] = ranks["Trending"] if is_trending else evaluate_targets(scorer_of(name, state), targets).ranks
    return {
        "metric": metric,
        "targets": len(targets),
        "model": by_domain(metric, test.ranks[chosen], targets, scorer.catalogue),
        "lists": {name: by_domain(metric, own, targets, scorer.catalogue) for name, own in ranks.items()},
    }
