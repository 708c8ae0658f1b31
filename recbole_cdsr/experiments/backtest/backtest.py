"""Models side by side, each of which ranks a period's events and is then updated on them."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.config.periods import period_length
from recbole_cdsr.config.settings import Natural
from recbole_cdsr.data.dataset import CDSRDataset, attach_relations, relations_fingerprint
from recbole_cdsr.data.splits import SplitEvents, SplitRules
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.datasets.named import open_dataset
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.experiments.backtest.folder import BacktestFolder, ReplayFolder
from recbole_cdsr.experiments.backtest.past import before
from recbole_cdsr.experiments.backtest.progress import Progress
from recbole_cdsr.experiments.backtest.replay import first_config, replay
from recbole_cdsr.experiments.backtest.schedule import Schedule, schedule_of
from recbole_cdsr.experiments.backtest.study import study_of
from recbole_cdsr.experiments.comparison.execution import train_all
from recbole_cdsr.experiments.comparison.plan import Experiment, PlannedRun, planned_runs, read_files, variants_of
from recbole_cdsr.experiments.comparison.request import TableOptions, experiment_of, model_references, take_options
from recbole_cdsr.experiments.comparison.studies import check_comparable
from recbole_cdsr.experiments.comparison.twins import without_needless_twins
from recbole_cdsr.experiments.report.files import write_report
from recbole_cdsr.experiments.settings import plain
from recbole_cdsr.model.growth import carried_over
from recbole_cdsr.model.isolation import new_model
from recbole_cdsr.model.registry import ModelRef, find_model
from recbole_cdsr.runs.protocol import protocol_of
from recbole_cdsr.storage import PathLike
from recbole_cdsr.training.run import checked_dataset, new_run_dir
from recbole_cdsr.training.update import DEFAULT_EPOCHS, check_updatable

_BASELINE = "Trending"
_NO_EXTRAS = {"blend": False, "use_text": False}

logger = logging.getLogger(__name__)


class BacktestOptions(TableOptions):
    update_epochs: Natural = DEFAULT_EPOCHS


def backtest(
    models: str | Sequence[ModelRef] | None = None,
    dataset: str | None = None,
    seeds: int | str | Sequence[int] | None = None,
    *,
    start: Any = None,
    every: Any = None,
    end: Any = None,
    experiment: PathLike | Mapping[str, Any] | None = None,
    transfer: bool = False,
    run_dir: PathLike | None = None,
    config_files: Any = None,
    **settings: Any,
) -> dict[str, Any]:
    """Replay the past: train up to `start`, and then rank and learn one period after another.

    Give `models` or `experiment`. The same call resumes.

    Args:
        models: Models' names, `.py` files or classes. `Trending` is always added.
        dataset: The data set, whose own split is ignored.
        seeds: The seeds to train each model with.
        start: When the first period begins.
        every: A period's length, such as `12h`. The default is `7d`, or the horizon.
        end: Events from this time on are left out.
        experiment: Variants to replay: a dict, a YAML file or the name of a shipped experiment.
        transfer: Also ask whether the other domains help.
        run_dir: The backtest's folder. By default, a new one under `./runs`.
        config_files: YAML files of settings, or names of shipped recipes such as `ABXI-paper`.
        **settings: The options `update_epochs`, `columns`, `cpus_per_trial`, `gpus_per_trial` and `address`. Any other
            is a setting for every model.

    Returns:
        What `compare` does. Also `runs`, each variant's last run for each seed, and the DataFrames `periods`,
        `refreshed` and `refreshed_periods`. The last two are of lists that are made once, at each period's start.
    """
    options, references = take_options(BacktestOptions, settings), model_references(models)
    if bool(experiment) == bool(references):
        raise CDSRError(f"Give one of {option('models')} and {option('experiment')}.")
    if start is None:
        raise CDSRError(f"Say when the first period begins, as in {option('start', '2024-06-01')}.")
    folder, files = BacktestFolder(path := Path(run_dir or new_run_dir("backtest"))), read_files(config_files)
    described = experiment_of(experiment or {"variants": variants_of(references)}, files, dataset, seeds, transfer)
    overrides = plain(layered({"eval_args.split": "none"}, settings))
    plan = planned_runs(_for_replay(described, folder.mode), overrides, files, folder.stored_settings)
    name, config = plan[0].config["dataset"], plan[0].config
    tables = open_dataset(name, Path(config["data_path"]), config.settings)
    plan = without_needless_twins(plan, described, {name: tables})
    for run in plan:
        attach_relations(run.config, tables)
    fingerprint = tables.fingerprint() + max(relations_fingerprint(run.config, tables) for run in plan)
    every = _period_of(every, config["horizon"])
    schedule = schedule_of(tables, start, every, folder.end if end is None else end, options.update_epochs)
    _check_periods(tables, schedule)
    protocol = _shared_protocol(plan, before(tables, schedule.edges[1]), schedule)
    with folder.held_for(plan, schedule, {"dataset": name, "data_fingerprint": fingerprint, **protocol}):
        missing = {path / run.path: run.config for run in plan if not ReplayFolder(path / run.path, schedule).finished}
        if missing:
            counts = len(schedule.ranked), len(missing), len({run.path for run in plan})
            logger.info("Replaying %d periods for %d of %d runs in %s", *counts, path)
            names = {path / run.path: f"{run.variant}, seed {run.config['seed']}" for run in plan}
            progress = Progress(names, schedule)
            train_all(missing, {name: tables}, options, partial(replay, schedule), progress.log_new_steps)
        replays = [(run, ReplayFolder(path / run.path, schedule)) for run in plan]
        runs: dict[str, list[str]] = {}
        for run, own in replays:
            runs.setdefault(run.variant, []).append(str(own.run_after(own.step_count - 1).path))
        study = study_of(replays, tables, schedule)
        return write_report([study], options.columns or described.columns, path) | {"runs": runs}


def _period_of(every: Any, horizon: str | None) -> Any:
    if every is None:
        return horizon or "7d"
    if horizon and period_length(every) != period_length(horizon):
        raise CDSRError(f"With {option('horizon', horizon)}, each period is that long. Leave {option('every')} out.")
    return every


def _for_replay(experiment: Experiment, mode: str) -> Experiment:
    """With the plain trending list, which no shared setting turns into a blend."""
    if len(set(experiment.datasets)) > 1:
        raise CDSRError("A backtest takes one data set.")
    if experiment.modes:
        raise CDSRError(f"A backtest ranks in one mode. In place of modes, give {option('eval_args.mode')}.")
    named = experiment.variants.get(_BASELINE, {"model": _BASELINE})
    if list(named) != ["model"] or find_model(named["model"]) is not find_model(_BASELINE):
        raise CDSRError(f"The row '{_BASELINE}' is the plain trending list. Give your variant another name.")
    variants = experiment.variants | {_BASELINE: {"model": _BASELINE, **_NO_EXTRAS}}
    settings = layered({"eval_args.mode": mode}, experiment.settings)
    return experiment.model_copy(update={"variants": variants, "settings": settings})


def _check_periods(tables: Tables, schedule: Schedule) -> None:
    events, (valid_from, start, *_, end) = SplitEvents(tables, "none", SplitRules(bound_users=False)), schedule.edges
    times, domains = events.sequences.times, events.catalogue.item_domains[events.sequences.items]
    for domain in np.setdiff1d(np.arange(len(tables.domains)), domains[times < start]):
        raise CDSRError(
            f"The domain '{tables.domains[domain]}' has no event before {schedule.moments[1]}, and a model cannot gain "
            f"a domain. Give a later {option('start')}."
        )
    times = times[events.sequences.can_be_target]
    if not ((times >= start) & (times < end)).any():
        raise CDSRError(f"There is nothing to rank: no target is from {schedule.moments[1]} to {schedule.moments[-1]}.")
    if not ((times >= valid_from) & (times < start)).any():
        logger.warning("The period before the start has no target, so no epoch is chosen and no blend is fitted on it.")


def _shared_protocol(plan: list[PlannedRun], past: Tables, schedule: Schedule) -> dict[str, Any]:
    """The rules of ranking, once it is clear that every variant follows them, can train and can be updated."""
    protocols = {}
    for variant, planned in {run.variant: run.config for run in plan}.items():
        if planned["eval_args"]["split"] != "none":
            raise CDSRError(f"A backtest splits at {option('start')}, so it takes no eval_args.split.")
        if not planned.protocol_rules.hides_future_items:
            raise CDSRError("A backtest cannot follow protocol 1, whose candidates include items that are yet to come.")
        config = first_config(planned, schedule)
        protocols[variant] = protocol_of(config, checked_dataset(config, past))
        _check_updatable(config, past)
    check_comparable(protocols)
    protocol = protocols[_BASELINE]
    return {"eval_args.seed" if key == "seed" else key: value for key, value in protocol.items() if key != "split"}


def _check_updatable(config: LayeredConfig, past: Tables) -> None:
    """On an untrained model. It gets no text, whose encoding can take long."""
    if config.model_class.needs_training:
        cheap = layered(config.settings, _NO_EXTRAS, {"use_gpu": False})
        config = LayeredConfig(config.model_class, config["dataset"], cheap)
        dataset = CDSRDataset(config, past)
        check_updatable(model := new_model(config, dataset))
        carried_over(model, config, dataset, dataset.items_to_learned.inverse())
