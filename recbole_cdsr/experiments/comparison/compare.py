"""Models × seeds × data sets, from one call to a results table."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.config.configurator import user_settings
from recbole_cdsr.config.properties import find_yaml
from recbole_cdsr.config.settings import ListOf, Mode, validated
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.experiments.cluster import ClusterOptions
from recbole_cdsr.experiments.comparison.execution import train_all
from recbole_cdsr.experiments.comparison.plan import Experiment, PlannedRun, planned_runs, variants_of
from recbole_cdsr.experiments.comparison.studies import check_comparable, existing_runs, gather
from recbole_cdsr.experiments.report.page import html_report
from recbole_cdsr.experiments.report.statistics import Study, per_target, results_table, transfer_table
from recbole_cdsr.experiments.report.tables import latex, markdown, results_cells, transfer_cells
from recbole_cdsr.model.registry import ModelRef, find_model
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.runs.migrations import FORMAT_VERSION
from recbole_cdsr.runs.results import protocol_of
from recbole_cdsr.storage import (
    PathLike,
    csv_text,
    exclusive,
    is_unused,
    read_yaml,
    stored_version,
    write_json,
    write_text,
)
from recbole_cdsr.training.run import checked_dataset, new_run_dir

_MANIFEST = "comparison.json"

logger = logging.getLogger(__name__)


class CompareOptions(ClusterOptions):
    columns: ListOf[str] = ["MRR", "Hit@10", "NDCG@10"]  # noqa: RUF012
    modes: ListOf[Mode] | None = None


def compare(
    models: str | Sequence[ModelRef] | None = None,
    dataset: str | Sequence[str] | None = None,
    seeds: int | str | Sequence[int] | None = None,
    *,
    experiment: PathLike | Mapping[str, Any] | None = None,
    runs: PathLike | Sequence[PathLike] | None = None,
    transfer: bool = False,
    run_dir: PathLike | None = None,
    config_files: Any = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train `models` or an `experiment`'s variants, or take existing `runs`, and write the tables and the report.

    `settings` are the comparison's options (CompareOptions) and settings for every run. The same call resumes.
    It returns `results` and `transfer` (DataFrames), `tables` and `run_dir`.
    """
    options = validated(
        CompareOptions, {key: settings.pop(key) for key in CompareOptions.model_fields if key in settings}
    )
    for column in options.columns or [""]:
        per_target(column, np.ones(1))
    overrides = user_settings(config_files, settings)
    references = [name.strip() for name in models.split(",")] if isinstance(models, str) else list(models or [])
    path = Path(run_dir or new_run_dir("compare"))
    begun_as = stored_version(path / _MANIFEST, FORMAT_VERSION)
    if begun_as is None and not is_unused(path):
        raise CDSRError(f"{path} is not empty and is not a comparison. Use another run_dir.")

    if runs is not None:
        if overrides or experiment or dataset or seeds is not None or transfer:
            raise CDSRError(
                "--runs tabulates finished runs as they are. It takes only --columns, --modes and --run_dir."
            )
        found = existing_runs([runs] if isinstance(runs, str | Path) else runs)  # type: ignore[arg-type]
        studies = gather(found, options.modes, {model.name: model for model in map(find_model, references)})
        with _begun(path):
            return _write(studies, options.columns, path)

    described = _experiment(experiment, references, dataset or overrides.get("dataset"), seeds, transfer)
    shared = {key: value for key, value in overrides.items() if key not in ("model", "dataset")}
    plan = planned_runs(described, shared, begun_as)
    data = _checked_data(plan, path)
    with _begun(path):
        missing = {path / run.path: run.config for run in plan if not RunFolder(path / run.path).finished}
        if missing:
            logger.info("Training %d of %d runs in %s", len(missing), len({run.path for run in plan}), path)
            train_all(missing, data, options)
        finished = [(run.variant, RunFolder(path / run.path)) for run in plan]
        classes = {run.config["model"]: run.config.model_class for run in plan}
        return _write(gather(finished, options.modes or described.modes, classes), options.columns, path)


@contextmanager
def _begun(path: Path) -> Iterator[None]:
    """Hold the folder. It keeps the version that it was begun with, so that added runs match the earlier ones."""
    with exclusive(path):
        if not (path / _MANIFEST).exists():
            write_json(path / _MANIFEST, {"format_version": FORMAT_VERSION})
        yield


def _experiment(source: Any, models: list[Any], dataset: Any, seeds: Any, transfer: bool) -> Experiment:
    if bool(source) == bool(models):
        raise CDSRError("Give one of --models, --experiment and --runs.")
    if models:
        content = {"variants": variants_of(models)}
    else:
        content = dict(source) if isinstance(source, Mapping) else read_yaml(find_yaml(source, "experiment"))
    given = {"datasets": dataset, "seeds": seeds, "transfer": transfer or None}
    content |= {key: value for key, value in given.items() if value is not None}
    if "datasets" not in content:
        raise CDSRError("Name a data set, as in --dataset=demo.")
    return validated(Experiment, content)


def _checked_data(plan: list[PlannedRun], path: Path) -> dict[str, Tables]:
    """Each data set, once it is clear that every run can train and that all of them may share a table."""
    data: dict[str, Tables] = {}
    for name in dict.fromkeys(run.config["dataset"] for run in plan):
        protocols, fingerprint = {}, None
        for run in (run for run in plan if run.config["dataset"] == name):
            dataset = checked_dataset(run.config, data.get(name))
            data[name], fingerprint = dataset.tables, fingerprint or dataset.tables.fingerprint()
            protocols[run.variant] = protocol_of(run.config, dataset)
            if (folder := RunFolder(path / run.path)).started:
                folder.check_same(run.config, fingerprint)
        check_comparable(protocols)
        if not dataset.targets("test"):
            raise CDSRError(f"A comparison needs test targets, and this split of {name} has none.")
    return data


def _write(studies: list[Study], columns: list[str], path: Path) -> dict[str, Any]:
    columns = list(dict.fromkeys(columns))
    results = [results_table(study, columns) for study in studies]
    gains = [transfer_table(study, columns[0]) for study in studies]
    sections = [
        (study, [results_cells(study.title, result), *([transfer_cells(study.title, gain)] if len(gain) else [])])
        for study, result, gain in zip(studies, results, gains, strict=True)
    ]
    tables = [table for _, own in sections for table in own]
    outcome = {"results": pd.concat(results, ignore_index=True), "transfer": pd.concat(gains, ignore_index=True)}
    for name, frame in outcome.items():
        if len(frame):
            write_text(path / f"{name}.csv", csv_text(frame))
        else:
            (path / f"{name}.csv").unlink(missing_ok=True)
    write_text(path / "results.md", "\n".join(map(markdown, tables)))
    write_text(path / "results.tex", "\n".join(map(latex, tables)))
    write_text(path / "report.html", html_report(sections, columns[0]))
    return {**outcome, "tables": tables, "run_dir": str(path)}
