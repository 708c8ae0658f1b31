"""Models × seeds × data sets, from one call to a results table."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.config.settings import ListOf, Mode
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.experiments.comparison.execution import train_all
from recbole_cdsr.experiments.comparison.folder import ComparisonFolder
from recbole_cdsr.experiments.comparison.plan import (
    DEFAULT_COLUMNS,
    Experiment,
    PlannedRun,
    planned_runs,
    read_files,
    variants_of,
)
from recbole_cdsr.experiments.comparison.request import TableOptions, experiment_of, model_references, take_options
from recbole_cdsr.experiments.comparison.reuse import reuse_runs
from recbole_cdsr.experiments.comparison.studies import check_comparable, gather, named_by_settings, runs_under
from recbole_cdsr.experiments.comparison.twins import without_needless_twins
from recbole_cdsr.experiments.report.files import write_report
from recbole_cdsr.experiments.report.statistics import Curve, Study
from recbole_cdsr.experiments.settings import plain
from recbole_cdsr.model.registry import ModelRef, find_model
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.runs.protocol import protocol_of
from recbole_cdsr.storage import PathLike
from recbole_cdsr.training.run import checked_dataset, new_run_dir

logger = logging.getLogger(__name__)


class CompareOptions(TableOptions):
    modes: ListOf[Mode] | None = None
    ours: str | None = None


def compare(
    models: str | Sequence[ModelRef] | None = None,
    dataset: str | Sequence[str] | None = None,
    seeds: int | str | Sequence[int] | None = None,
    *,
    experiment: PathLike | Mapping[str, Any] | None = None,
    runs: PathLike | Sequence[PathLike] | None = None,
    reuse: PathLike | Sequence[PathLike] | None = None,
    transfer: bool = False,
    run_dir: PathLike | None = None,
    config_files: Any = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train models over seeds and data sets, and write the tables and the report.

    Give one of `models`, `experiment` and `runs`. The same call resumes.

    Args:
        models: Models' names, `.py` files or classes.
        dataset: One data set or several. Each gets a table.
        seeds: The seeds to train each model with.
        experiment: Variants to train: a dict, a YAML file or the name of a shipped experiment.
        runs: Folders of finished runs, which are tabulated with no training.
        reuse: Folders of finished runs. One that has a planned run's model, data and settings is copied, and not
            trained again.
        transfer: Also ask whether the other domains help.
        run_dir: The comparison's folder. By default, a new one under `./runs`.
        config_files: YAML files of settings, or names of shipped recipes such as `ABXI-paper`.
        **settings: The options `ours`, `modes`, `columns`, `cpus_per_trial`, `gpus_per_trial` and `address`. Any other
            is a setting for every run.

    Returns:
        `results`, `tables`, `run_dir`, and a DataFrame for each other CSV file, such as `transfer`.
    """
    options, references = take_options(CompareOptions, settings), model_references(models)
    overrides, files = plain(layered(settings)), read_files(config_files)
    folder = ComparisonFolder(path := Path(run_dir or new_run_dir("compare")))

    if runs is not None:
        if overrides or files or experiment or dataset or seeds is not None or transfer or reuse:
            taken = ", ".join(map(option, ("columns", "modes", "ours", "run_dir")))
            raise CDSRError(f"{option('runs')} tabulates finished runs as they are. It takes only {taken}.")
        found = named_by_settings(runs_under(runs))
        _check_ours(options.ours, (name for name, _ in found))
        studies = gather(found, options.modes, {model.name: model for model in map(find_model, references)})
        studies = [replace(study, ours=options.ours) for study in studies]
        with folder.held():
            return write_report(studies, options.columns or DEFAULT_COLUMNS, path)

    if bool(experiment) == bool(references):
        raise CDSRError(f"Give one of {option('models')}, {option('experiment')} and {option('runs')}.")
    described = experiment_of(experiment or {"variants": variants_of(references)}, files, dataset, seeds, transfer)
    whole_plan, offered = planned_runs(described, overrides, files, folder.stored_settings), runs_under(reuse or [])
    _check_ours(options.ours, described.variants, described.curves)
    data, refusals = _checked_data(whole_plan, folder, described)
    plan = [run for run in whole_plan if run.variant not in refusals[run.config["dataset"]]]
    plan = without_needless_twins(plan, described, data)

    def missing() -> dict[Path, LayeredConfig]:
        return {path / run.path: run.config for run in plan if not RunFolder(path / run.path).finished}

    with folder.held(plan):
        reuse_runs(offered, missing(), data)
        if untrained := missing():
            logger.info("Training %d of %d runs in %s", len(untrained), len({run.path for run in plan}), path)
            train_all(untrained, data, options)
        finished = [(run.variant, RunFolder(path / run.path)) for run in plan]
        classes = {run.config["model"]: run.config.model_class for run in plan}
        studies = gather(finished, options.modes or described.modes, classes)
        studies = [_with_gaps(study, refusals[study.dataset], whole_plan) for study in studies]
        studies = [replace(study, ours=options.ours, curves=described.curves) for study in studies]
        return write_report(studies, options.columns or described.columns, path)


def _check_ours(ours: str | None, variants: Iterable[str], curves: Sequence[Curve] = ()) -> None:
    if ours is None:
        return
    names = list(variants)
    rows_of_curves = {curve.name: list(curve.points.values()) for curve in curves}
    if ours not in names and ours in rows_of_curves:
        rows = ", ".join(rows_of_curves[ours])
        raise CDSRError(f"{ours} is a curve, and {option('ours')} takes one row. Its rows are: {rows}.")
    if ours not in names:
        raise unknown(f"variant for {option('ours')}", ours, names)
    points = {variant for curve in curves for variant in curve.points.values()}
    if not set(names) - points - {ours}:
        aside = " The values of a `vary` do not count." if curves else ""
        raise CDSRError(f"{option('ours')} needs another row to set {ours} against.{aside}")


def _with_gaps(study: Study, refusals: dict[str, str], plan: list[PlannedRun]) -> Study:
    reconstructed = {run.variant for run in plan if run.config.model_class.reconstructed}
    return replace(study, left_out=refusals, reconstructed=frozenset(reconstructed))


def _checked_data(
    plan: list[PlannedRun], folder: ComparisonFolder, experiment: Experiment
) -> tuple[dict[str, Tables], dict[str, dict[str, str]]]:
    """Each data set, and why each optional variant cannot train on it. All other runs can, and may share a table."""
    data: dict[str, Tables] = {}
    refusals: dict[str, dict[str, str]] = {run.config["dataset"]: {} for run in plan}
    for name, refused in refusals.items():
        protocols, fingerprint = {}, None
        for run in (run for run in plan if run.config["dataset"] == name and run.variant not in refused):
            try:
                dataset = checked_dataset(run.config, data.get(name))
            except CDSRError as error:
                if not experiment.can_do_without(run.variant):
                    raise
                refused[run.variant] = str(error)
                continue
            data[name], fingerprint = dataset.tables, fingerprint or dataset.tables.fingerprint()
            protocols[run.variant] = protocol_of(run.config, dataset)
            folder.check_same(run, fingerprint, dataset.tables)
        if not protocols:
            raise CDSRError(f"No variant can train on {name}. {next(iter(refused.values()))}")
        check_comparable(protocols)
        if not dataset.targets("test"):
            raise CDSRError(f"A comparison needs test targets, and this split of {name} has none.")
        for variant, reason in refused.items():
            logger.warning("%s is left out on %s. %s", variant, name, reason)
    return data, refusals
