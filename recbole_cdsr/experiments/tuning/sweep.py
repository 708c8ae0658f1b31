"""A sweep over a model's settings, chosen on validation data."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import Field

from recbole_cdsr.config.configurator import LayeredConfig, layered, user_settings
from recbole_cdsr.config.properties import PROPERTIES, find_yaml
from recbole_cdsr.config.settings import Count, validated
from recbole_cdsr.data.dataset import relations_fingerprint
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.experiments.cluster import ClusterOptions, ray_session
from recbole_cdsr.experiments.settings import continued, model_entry, plain
from recbole_cdsr.experiments.tuning.folder import SweepFolder, Trial
from recbole_cdsr.experiments.tuning.space import MAX_TRIALS, Point, Space
from recbole_cdsr.experiments.tuning.trials import run_trials
from recbole_cdsr.model.registry import ModelRef, find_model
from recbole_cdsr.runs.configuration import named_in
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.storage import PathLike, csv_text, exclusive, read_yaml, write_text, write_yaml
from recbole_cdsr.training.distributed.cluster import chosen_gpus, wants_gpu
from recbole_cdsr.training.distributed.job import Job
from recbole_cdsr.training.run import checked_dataset, finish_from_weights, new_run_dir

_DEFAULT_SAMPLES = 16

logger = logging.getLogger(__name__)


class TuneOptions(ClusterOptions):
    search: Literal["grid", "random", "optuna"] | None = None
    num_samples: Annotated[Count, Field(le=MAX_TRIALS)] | None = None
    scheduler: Literal["asha", "off"] = "asha"
    grace_epochs: Count | None = None
    max_concurrent_trials: Count | None = None


def tune(
    model: ModelRef | None = None,
    dataset: str | None = None,
    space: PathLike | Mapping[str, Any] | None = None,
    config_files: Any = None,
    **settings: Any,
) -> dict[str, Any]:
    """Search a model's settings on validation data, and test the winner.

    A `run_dir` that holds a sweep resumes it from what it stored.

    Args:
        model: A model's name, a `.py` file or a class.
        dataset: A named data set, or one of your own.
        space: What to search: a dict, a YAML file or the name of a shipped space. By default, the model's own.
        config_files: YAML files of settings, or names of shipped recipes such as `ABXI-paper`.
        **settings: The options `run_dir`, `search`, `num_samples`, `scheduler`, `grace_epochs`,
            `max_concurrent_trials`, `cpus_per_trial`, `gpus_per_trial` and `address`. Any other is a setting for every
            trial.

    Returns:
        `trials`, which is a DataFrame, and `best`, `result` and `run_dir`.
    """
    asked = plain({key: settings.pop(key) for key in TuneOptions.model_fields if key in settings})
    given = plain(user_settings(config_files, settings))
    run_dir = given.pop("run_dir", None)
    begun, stored = SweepFolder(Path(str(run_dir))).stored() if run_dir else ({}, {})
    reference, name = named_in(given, "model", model), named_in(given, "dataset", dataset)
    model_class = find_model(reference)
    folder = SweepFolder(Path(str(run_dir or new_run_dir("tune", model_class.name, name))))
    folder.check_same({"model": model_class.name, "dataset": name})
    options = validated(TuneOptions, _options_of(begun) | asked)
    config, kept = continued(model_class, name, stored, given)
    entries = _space_entries(config, begun.get("space") if space is None else space, fixed=settings)
    searched = Space(entries)
    search, plan = _plan(searched, options, config["seed"])
    for changes in [*searched.corners(), *(map(searched.settings, plan) if isinstance(plan, list) else [])]:
        LayeredConfig(model_class, name, layered(config.settings, changes))

    # A model written for RecBole may have no value for a searched setting but the space's.
    data = checked_dataset(LayeredConfig(model_class, name, layered(config.settings, next(searched.corners()))), None)
    if not data.targets("valid"):
        raise CDSRError("A sweep needs validation targets, and this split has none.")
    count = plan if isinstance(plan, int) else len(plan)
    grace = (options.grace_epochs or max(1, config["epochs"] // 3)) if options.scheduler == "asha" else None
    fingerprint = data.tables.fingerprint() + relations_fingerprint(config, data.tables)
    description = {"model": config["model"], "dataset": name, "data_fingerprint": fingerprint}
    description |= {"space": entries, "search": search, "trials": count, "grace_epochs": grace, **config.settings}

    with exclusive(folder.path):
        folder.start(description)
        best = RunFolder(folder.path / "best")
        if not best.started:
            folder.forget_failures()
        if len(folder.trials) < count:
            logger.info(
                "Running %d of %d trials (%s search) in %s", count - len(folder.trials), count, search, folder.path
            )
            with ray_session(options, wants_gpu(config), chosen_gpus([config])) as resources:
                run_trials(
                    Job.of(config, resources), data.tables, searched, folder, plan, grace, options.max_concurrent_trials
                )
        trials = _table(folder.trials)
        write_text(folder.path / "trials.csv", csv_text(trials))
        if len(folder.trials) < count:
            raise CDSRError(f"The sweep ended after {len(folder.trials)} of {count} trials. Run it again to resume.")
        if (winner := folder.winner) is None:
            cause = next(trial["error"] for trial in folder.trials if trial["error"])
            raise CDSRError(f"No trial finished. The first failure: {cause}")
        typed = {key: config.settings.get(key, value) for key, value in given.items() if isinstance(value, str)}
        chosen = layered(kept, given, typed, winner["settings"])
        write_yaml(folder.path / "best.yaml", {"model": model_entry(reference), "dataset": name, **chosen})
        if not best.finished:
            gpu = config.recbole_settings.model_dump(include={"gpu_id"}, exclude_unset=True)  # not among the settings
            winning = LayeredConfig(model_class, name, layered(config.settings, gpu, winner["settings"]))
            finish_from_weights(winning, data.tables, best, folder.weights(winner, model_class), winner["history"])
            folder.weights_file(winner).unlink()
    return {"trials": trials, "best": winner["settings"], "result": best.result, "run_dir": str(folder.path)}


def _options_of(begun: Mapping[str, Any]) -> dict[str, Any]:
    """The options that give a stored sweep's plan, whatever their defaults have become."""
    if not begun:
        return {}
    return {
        "search": begun["search"],
        "num_samples": None if begun["search"] == "grid" else begun["trials"],
        "scheduler": "asha" if begun["grace_epochs"] else "off",
        "grace_epochs": begun["grace_epochs"],
    }


def _space_entries(config: LayeredConfig, space: PathLike | Mapping[str, Any] | None, fixed: Mapping[str, Any]) -> dict:
    if space is None:
        space = config["model"] if (PROPERTIES / "space" / f"{config['model']}.yaml").exists() else "default"
    entries = plain(dict(space) if isinstance(space, Mapping) else read_yaml(find_yaml(space, "space")))
    for key in entries.keys() & fixed.keys():
        logger.info("%s is set to %s, so it is not searched.", key, fixed[key])
    return {key: entry for key, entry in entries.items() if key not in fixed}


def _plan(space: Space, options: TuneOptions, seed: int) -> tuple[str, list[Point] | int]:
    search = options.search or ("grid" if space.is_grid and not options.num_samples else "random")
    if search == "grid":
        if options.num_samples:
            raise CDSRError(
                f"A grid runs every point once. Leave out num_samples, or use {option('search', 'random')}."
            )
        return search, space.grid()
    count = options.num_samples or _DEFAULT_SAMPLES
    return search, count if search == "optuna" else space.sample(count, seed)


def _table(trials: list[Trial]) -> pd.DataFrame:
    rows = [
        {
            "trial": trial["trial"],
            "status": trial["status"],
            **{
                key: str(value) if isinstance(value, list | dict) else value for key, value in trial["settings"].items()
            },
            "valid_score": trial["score"],
            "epochs_run": len(trial["history"]),
            "seconds": round(sum(record["seconds"] for record in trial["history"])),
            "error": trial["error"],
        }
        for trial in trials
    ]
    return (
        pd.DataFrame(rows).sort_values("valid_score", ascending=False, kind="stable", ignore_index=True)
        if rows
        else pd.DataFrame()
    )
