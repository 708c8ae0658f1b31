"""Finished replays as one study, over the targets of all periods."""

import logging
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.periods import period_targets
from recbole_cdsr.data.splits import SplitEvents, SplitInTime, SplitRules
from recbole_cdsr.datasets.atomic import TEST, TRAIN, VALID, Tables
from recbole_cdsr.experiments.backtest.folder import ReplayFolder
from recbole_cdsr.experiments.backtest.schedule import Schedule
from recbole_cdsr.experiments.comparison.plan import PlannedRun
from recbole_cdsr.experiments.comparison.studies import target_facts
from recbole_cdsr.experiments.report.statistics import Study

logger = logging.getLogger(__name__)


class _Period(NamedTuple):
    facts: pd.DataFrame
    lists: np.ndarray | None


def _period(tables: Tables, schedule: Schedule, period: int, config: LayeredConfig) -> _Period:
    """An item's age is in seconds, and NaN where the item is not yet a candidate."""
    edges = schedule.edges[period : period + 2]
    roles = np.array([TRAIN, VALID, TEST])[np.searchsorted(edges, tables.events["time"], side="right")]
    events = SplitEvents(tables, SplitInTime(roles), SplitRules.of(config.settings))
    targets = period_targets(events, "valid", edges[0], edges[1]) if config["horizon"] else events.targets("valid")
    facts = target_facts(events, targets).assign(period=period - 1)
    if targets.lists is None:
        ages = targets.times - events.exists_after[targets.items]
        facts["item_age"] = np.where(ages > 0, ages / 1e9, np.nan)
    return _Period(facts, targets.lists)


def _lists_of(periods: list[_Period]) -> np.ndarray | None:
    """Numbered through all periods."""
    firsts = np.cumsum([0, *(len(period.facts) for period in periods)])
    numbered = [own.lists + first for own, first in zip(periods, firsts, strict=False) if own.lists is not None]
    return np.concatenate(numbered) if numbered else None


def study_of(replays: list[tuple[PlannedRun, ReplayFolder]], tables: Tables, schedule: Schedule) -> Study:
    ranks, refreshed_ranks, results = defaultdict(list), defaultdict(list), defaultdict(list)
    for run, folder in replays:
        stored = pd.concat(map(folder.ranks, schedule.ranked))
        ranks[run.variant].append(stored["rank"].to_numpy())
        refreshed_ranks[run.variant].append(stored["refreshed_rank"].to_numpy())
        seconds = list(chain.from_iterable(step["epoch_seconds"] for step in folder.steps))
        results[run.variant].append(folder.steps[0] | {"epoch_seconds": seconds})
    first = replays[0][1].first_result
    periods = [_period(tables, schedule, period, replays[0][0].config) for period in schedule.ranked]
    live = Study(
        first["dataset"],
        first["description"],
        first["protocol"],
        tables.domains,
        pd.concat([period.facts for period in periods], ignore_index=True),
        {variant: np.stack(own) for variant, own in ranks.items()},
        dict(results),
        seedless=frozenset(run.variant for run, _ in replays if not run.config.model_class.depends_on_seed),
        edges=schedule.moments[1:],
        reconstructed=frozenset(run.variant for run, _ in replays if run.config.model_class.reconstructed),
        valid_metrics={run.variant: run.config.run_settings.valid_metric for run, _ in replays},
        lists=_lists_of(periods),
    )
    if live.lists is not None:  # its lists are refreshed once a period anyway
        return live
    return replace(
        live, refreshed=_refreshed(live, {variant: np.stack(own) for variant, own in refreshed_ranks.items()})
    )


def _refreshed(live: Study, ranks: dict[str, np.ndarray]) -> Study | None:
    """Of the periods from which on every replay has these ranks. One from before release 0.6 began without them."""
    periods = live.targets["period"].to_numpy()
    is_lacking = np.isnan(np.concatenate([*ranks.values()])).any(0)
    first = int(periods[is_lacking].max(initial=-1)) + 1
    kept = periods >= first
    if not kept.any():
        logger.info("Some rows were replayed without figures for refreshed lists. A new folder will have them.")
        return None
    return replace(
        live,
        targets=live.targets[kept].assign(period=periods[kept] - first),
        ranks={variant: own[:, kept] for variant, own in ranks.items()},
        edges=live.edges[first:],
    )
