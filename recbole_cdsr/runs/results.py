"""The metrics and ranks of a trained model, and scoring a saved run again."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.config.configurator import user_settings
from recbole_cdsr.config.settings import INCIDENTAL_SETTINGS, RunSettings, setting_names
from recbole_cdsr.data.targets import Targets
from recbole_cdsr.errors import CDSRError, unknown
from recbole_cdsr.evaluation.expectations import expected_and_observed
from recbole_cdsr.evaluation.ranks import Evaluation, by_domain, evaluate_targets, metric_of_ranks
from recbole_cdsr.model.registry import ModelRef
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.runs.findings import signal_summary
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.runs.horizon import check_whole_lists
from recbole_cdsr.runs.protocol import protocol_of
from recbole_cdsr.storage import PathLike, csv_text, is_unused, write_json, write_text

_OF_SCORING = (
    "eval_args.mode",
    "eval_args.seed",
    "exclude_seen",
    "protocol",
    "cart_completion",
    "metrics",
    "topk",
    "valid_targets",
)
_RESCORING_SETTINGS = (*_OF_SCORING, *INCIDENTAL_SETTINGS)
_MANY_TARGETS = 20
_CAVEATS = {
    "repeated_misses": "repeat an item of their history and count as misses, since exclude_seen is on",
    "unknown_targets": "are items that had no earlier event or launch, or were delisted, and count as misses",
    "without_history": "have no history and are ranked by the fallback for new users",
    "short_of_negatives": "are ranked among all unseen items of their domain, fewer than the negatives asked",
}

logger = logging.getLogger(__name__)


def evaluate_splits(pipeline: Pipeline) -> list[Evaluation]:
    """The validation and test evaluations. A run on all events has neither."""
    check_whole_lists(pipeline.config)
    if pipeline.config["eval_args"]["split"] == "none":
        return []
    evaluations = []
    for targets in map(pipeline.dataset.scored_targets, ("valid", "test")):
        evaluations.append(evaluation := evaluate_targets(pipeline, targets, pipeline.config["show_progress"]))
        for flag, caveat in _CAVEATS.items():
            if count := sum(domain[flag] for domain in evaluation.metrics.values()):
                logger.warning("%s %s targets %s.", f"{count:,}", targets.split, caveat)
        if len(targets) >= _MANY_TARGETS and (counts := np.bincount(targets.users)).max() > len(targets) / 2:
            logger.warning(
                "The user %r makes %s of the %s %s targets, and so decides the metrics. If it is a bot, leave it out.",
                pipeline.dataset.user_ids[counts.argmax()],
                f"{counts.max():,}",
                f"{len(targets):,}",
                targets.split,
            )
    return evaluations


def summary(pipeline: Pipeline, evaluations: list[Evaluation]) -> dict[str, Any]:
    config = pipeline.config
    return {
        "model": config["model"],
        "dataset": config["dataset"],
        "description": pipeline.dataset.tables.manifest.get("description", ""),
        "valid": {},
        "test": {},
        **{evaluation.targets.split: evaluation.metrics for evaluation in evaluations},
        **_valid_sample(pipeline, evaluations),
        **_slices(pipeline, evaluations),
        **_expectations(pipeline, evaluations),
        "protocol": protocol_of(config, pipeline.dataset),
        **signal_summary(pipeline),
    }


def _valid_sample(pipeline: Pipeline, evaluations: list[Evaluation]) -> dict[str, Any]:
    if not evaluations:
        return {}
    used, count = len(evaluations[0].targets), len(pipeline.dataset.held_out_targets("valid"))
    return {} if used == count else {"valid_sample": {"targets": used, "of": count}}


def _slices(pipeline: Pipeline, evaluations: list[Evaluation]) -> dict[str, Any]:
    if not evaluations:
        return {}
    targets, ranks = evaluations[1].targets, evaluations[1].ranks
    return {name: figures_of(pipeline, targets.take(own), ranks[own]) for name, own in slices_of(targets).items()}


def slices_of(targets: Targets) -> dict[str, np.ndarray]:
    """The indices of the kinds of target that have figures of their own, if there are any of the kind."""
    marks = {"newcomers": targets.are_of_newcomers}
    if targets.lists is not None:
        marks |= {"repeats": targets.are_repeats, "first_time": ~targets.are_repeats}
    return {name: np.flatnonzero(marked) for name, marked in marks.items() if marked.any()}


def _expectations(pipeline: Pipeline, evaluations: list[Evaluation]) -> dict[str, Any]:
    if not (pipeline.gives_probabilities and evaluations and evaluations[1].targets):
        return {}
    return {"probabilities": expected_and_observed(pipeline, evaluations[1].targets)}


def figures_of(pipeline: Pipeline, targets: Targets, ranks: np.ndarray) -> dict[str, Any]:
    """The model's figure in each domain that has some of these targets."""
    metric, catalogue = metric_of_ranks(pipeline.config), pipeline.catalogue
    domains, counts = np.unique(targets.domains, return_counts=True)
    return {
        "metric": metric,
        **({"freshness": "live"} if pipeline.dataset.in_time and targets.lists is None else {}),
        "targets": len(targets),
        "targets_by_domain": {
            catalogue.domains[domain]: int(count) for domain, count in zip(domains, counts, strict=True)
        },
        "model": by_domain(metric, ranks, targets, catalogue),
    }


def write_ranks(path: Path, pipeline: Pipeline, evaluations: list[Evaluation]) -> None:
    text = "split,user_id,domain,item_id,rank\n"
    for evaluation in evaluations:
        ranks = pd.Series(np.char.mod("%.0f", evaluation.ranks), dtype="str")
        text += csv_text(pipeline.dataset.describe(evaluation.targets).assign(rank=ranks), header=False)
    write_text(path, text)


def rescoring_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Refuse the settings that a trained model cannot change."""
    for key, value in settings.items():
        is_group = isinstance(value, dict) and key not in _RESCORING_SETTINGS  # exclude_seen may name domains
        for name in [f"{key}.{inner}" for inner in value] if is_group else [key]:
            if name in setting_names(RunSettings) and name not in _RESCORING_SETTINGS:
                raise CDSRError(f"{name} is fixed by training. These can change: {', '.join(_OF_SCORING)}.")
            if name not in _RESCORING_SETTINGS:
                raise unknown("setting for a saved run", name, _RESCORING_SETTINGS)
    # The saved choice may name a cut-off that is no longer asked for.
    return settings | {"valid_metric": "MRR"}


def evaluate(
    run_dir: PathLike,
    *,
    model: ModelRef | None = None,
    output: PathLike | None = None,
    config_files: Any = None,
    **settings: Any,
) -> dict[str, Any]:
    """Score a saved run again.

    Args:
        run_dir: The run's folder, which is not changed.
        model: For a run of your own model, its class or its file.
        output: A new folder for `result.json` and `ranks.csv`.
        config_files: YAML files of settings.
        **settings: Settings of the evaluation, such as `eval_args`, `exclude_seen`, `metrics` and `topk`.

    Returns:
        The figures, as in `result.json`.
    """
    if output is not None and not is_unused(Path(output)):
        raise CDSRError(f"{output} is not empty. Name a new folder.")
    pipeline = RunFolder(run_dir).load(model, rescoring_settings(user_settings(config_files, settings)))
    if not (evaluations := evaluate_splits(pipeline)):
        raise CDSRError(f"The run in {run_dir} trained on all events, so it has none to be tested on.")
    result = summary(pipeline, evaluations)
    if output is not None:
        Path(output).mkdir(parents=True, exist_ok=True)
        write_ranks(Path(output, "ranks.csv"), pipeline, evaluations)
        write_json(Path(output, "result.json"), result)
    return result
