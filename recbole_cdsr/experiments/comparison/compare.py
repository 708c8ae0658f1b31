"""Models × seeds × data sets, from one call to a results table."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.config.configurator import layered
from recbole_cdsr.config.properties import find_yaml
from recbole_cdsr.config.settings import ListOf, Mode, validated
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.evaluation.metrics import per_target
from recbole_cdsr.experiments.cluster import ClusterOptions
from recbole_cdsr.experiments.comparison.execution import train_all
from recbole_cdsr.experiments.comparison.folder import ComparisonFolder
from recbole_cdsr.experiments.comparison.plan import (
    Experiment,
    PlannedRun,
    SettingsFile,
    planned_runs,
    read_files,
    variants_of,
)
from recbole_cdsr.experiments.comparison.studies import check_comparable, existing_runs, gather
from recbole_cdsr.experiments.report.markup import latex, markdown
from recbole_cdsr.experiments.report.page import html_report
from recbole_cdsr.experiments.report.statistics import Study, results_table, transfer_table, worth_table
from recbole_cdsr.experiments.report.tables import results_cells, transfer_cells, worth_cells
from recbole_cdsr.experiments.settings import plain
from recbole_cdsr.model.registry import ModelRef, find_model
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.runs.protocol import protocol_of
from recbole_cdsr.storage import (
    PathLike,
    csv_text,
    read_yaml,
    write_text,
)
from recbole_cdsr.training.run import checked_dataset, new_run_dir

_CELLS = results_cells, transfer_cells, worth_cells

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
    It returns `results`, `transfer` and `signals` (DataFrames), `tables` and `run_dir`.
    """
    asked = {key: settings.pop(key) for key in CompareOptions.model_fields if key in settings}
    options = validated(CompareOptions, plain(asked))
    for column in options.columns or [""]:
        per_target(column, np.ones(1))
    overrides, files = plain(layered(settings)), read_files(config_files)
    references = [name.strip() for name in models.split(",")] if isinstance(models, str) else list(models or [])
    folder = ComparisonFolder(path := Path(run_dir or new_run_dir("compare")))

    if runs is not None:
        if overrides or files or experiment or dataset or seeds is not None or transfer:
            taken = ", ".join(map(option, ("columns", "modes", "run_dir")))
            raise CDSRError(f"{option('runs')} tabulates finished runs as they are. It takes only {taken}.")
        found = existing_runs([runs] if isinstance(runs, str | Path) else runs)  # type: ignore[arg-type]
        studies = gather(found, options.modes, {model.name: model for model in map(find_model, references)})
        with folder.held():
            return _write(studies, options.columns, path)

    if bool(experiment) == bool(references):
        raise CDSRError(f"Give one of {option('models')}, {option('experiment')} and {option('runs')}.")
    given = plain({"datasets": dataset, "seeds": seeds, "transfer": transfer or None})
    described = _experiment(experiment or {"variants": variants_of(references)}, files, given)
    plan = planned_runs(described, overrides, files, folder.stored_settings)
    data = _checked_data(plan, folder)
    with folder.held(plan):
        missing = {path / run.path: run.config for run in plan if not RunFolder(path / run.path).finished}
        if missing:
            logger.info("Training %d of %d runs in %s", len(missing), len({run.path for run in plan}), path)
            train_all(missing, data, options)
        finished = [(run.variant, RunFolder(path / run.path)) for run in plan]
        classes = {run.config["model"]: run.config.model_class for run in plan}
        return _write(gather(finished, options.modes or described.modes, classes), options.columns, path)


def _experiment(source: Any, files: list[SettingsFile], given: Mapping[str, Any]) -> Experiment:
    """What the call names wins. A file of settings may name the data set, and a seed where nothing else does."""
    content = dict(source) if isinstance(source, Mapping) else read_yaml(find_yaml(source, "experiment"))
    in_files = layered(*(file.settings for file in files))
    for layer in ({"datasets": in_files.get("dataset"), "seeds": content.get("seeds", in_files.get("seed"))}, given):
        content |= plain({key: value for key, value in layer.items() if value is not None})
    if "datasets" not in content:
        raise CDSRError(f"Name a data set, as in {option('dataset', 'demo')}.")
    return validated(Experiment, content)


def _checked_data(plan: list[PlannedRun], folder: ComparisonFolder) -> dict[str, Tables]:
    """Each data set, once it is clear that every run can train and that all of them may share a table."""
    data: dict[str, Tables] = {}
    for name in dict.fromkeys(run.config["dataset"] for run in plan):
        protocols, fingerprint = {}, None
        for run in (run for run in plan if run.config["dataset"] == name):
            dataset = checked_dataset(run.config, data.get(name))
            data[name], fingerprint = dataset.tables, fingerprint or dataset.tables.fingerprint()
            protocols[run.variant] = protocol_of(run.config, dataset)
            folder.check_same(run, fingerprint)
        check_comparable(protocols)
        if not dataset.targets("test"):
            raise CDSRError(f"A comparison needs test targets, and this split of {name} has none.")
    return data


def _write(studies: list[Study], columns: list[str], path: Path) -> dict[str, Any]:
    columns = list(dict.fromkeys(columns))
    frames = {
        "results": [results_table(study, columns) for study in studies],
        "transfer": [transfer_table(study, columns[0]) for study in studies],
        "signals": [worth_table(study) for study in studies],
    }
    sections = [
        (study, [cells(study.title, frame) for cells, frame in zip(_CELLS, own, strict=True) if len(frame)])
        for study, *own in zip(studies, *frames.values(), strict=True)
    ]
    tables = [table for _, own in sections for table in own]
    outcome = {name: pd.concat(parts, ignore_index=True) for name, parts in frames.items()}
    for name, frame in outcome.items():
        if len(frame):
            write_text(path / f"{name}.csv", csv_text(frame))
        else:
            (path / f"{name}.csv").unlink(missing_ok=True)
    write_text(path / "results.md", "\n".join(map(markdown, tables)))
    write_text(path / "results.tex", "\n".join(map(latex, tables)))
    write_text(path / "report.html", html_report(sections, columns[0]))
    return {**outcome, "tables": tables, "run_dir": str(path)}
