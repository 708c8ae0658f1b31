"""One variant's way through a backtest: train, and then rank and learn each period."""

import shutil
import time
from pathlib import Path

import pandas as pd

from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.config.settings import INCIDENTAL_SETTINGS
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.experiments.backtest.folder import ReplayFolder
from recbole_cdsr.experiments.backtest.past import before, grown
from recbole_cdsr.experiments.backtest.schedule import Schedule
from recbole_cdsr.storage import exclusive
from recbole_cdsr.training.run import run
from recbole_cdsr.training.update import DEFAULT_EPOCHS, RankedPeriod, continue_run, updated_config


def first_config(config: LayeredConfig, schedule: Schedule) -> LayeredConfig:
    split = {"eval_args.split": {"TS": schedule.moments[:2]}}
    return LayeredConfig(config.model_class, config["dataset"], layered(config.settings, split))


def replay(schedule: Schedule, config: LayeredConfig, tables: Tables, path: Path) -> None:
    """Take the steps that the folder lacks."""
    with exclusive(path):
        folder = ReplayFolder(path, schedule)
        folder.start(config)
        if not folder.steps:
            _train(folder, schedule, config, tables)
        _keep_latest_run(folder)
        while not folder.finished:
            _update(folder, schedule, config, tables)
            _keep_latest_run(folder)


def _keep_latest_run(folder: ReplayFolder) -> None:
    for path in folder.leftovers():
        shutil.rmtree(path)


def _train(folder: ReplayFolder, schedule: Schedule, config: LayeredConfig, tables: Tables) -> None:
    began, first = time.perf_counter(), folder.run_after(0)
    if not first.finished:
        run(first_config(config, schedule), before(tables, schedule.edges[1]), first.path)
    folder.add_step(first.result | {"seconds": time.perf_counter() - began})


def _update(folder: ReplayFolder, schedule: Schedule, config: LayeredConfig, tables: Tables) -> None:
    began, step = time.perf_counter(), len(folder.steps)
    source, is_ranked = folder.run_after(step - 1), step > 1
    old = source.load(config.model_class, {k: v for k, v in config.settings.items() if k in INCIDENTAL_SETTINGS})
    # The validation period is stored already. An update trains on it, since it was held out.
    since, is_last = schedule.edges[max(step - 1, 1)], step == folder.step_count - 1
    data = grown(tables, old.dataset.tables, since, schedule.edges[step], with_all_listed=is_last)
    epochs = schedule.update_epochs if is_ranked else schedule.update_epochs or DEFAULT_EPOCHS
    path = folder.run_after(step).path
    result, ranked = continue_run(source, old, data, updated_config(old, source.settings), path, epochs, since)
    assert ranked
    record = {
        "counts": data.counts,
        "blend_fitted_on": result["update"].get("blend_fitted_on"),
        "epoch_seconds": result["epoch_seconds"],
        "seconds": time.perf_counter() - began,
    }
    folder.add_step(record, _ranked_events(data.tables, ranked) if is_ranked else None)


def _ranked_events(tables: Tables, ranked: RankedPeriod) -> pd.DataFrame:
    targets = ranked.targets
    items = tables.items.take(targets.items - 1)
    columns = {
        "user_id": tables.users.take(targets.users - 1),
        "domain": pd.Index(tables.domains).take(items["domain"]),
        "item_id": items["item_id"].array,
        "timestamp": pd.to_datetime(targets.times, unit="ns", utc=True),
        "rank": ranked.live_ranks,
        "refreshed_rank": ranked.refreshed_ranks,
    }
    return pd.DataFrame(columns)
