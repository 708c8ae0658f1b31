"""What a horizon changes in a run's settings, and what it needs of the data."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.layers import layered
from recbole_cdsr.config.periods import period_length
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.periods import scored_period
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.datasets.strays import last_time_in
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.times import are_calendar_times, parse_moment
from recbole_cdsr.ranking.clock import Clock

_METRICS = ["Precision", "Recall", "NDCG", "MAP", "ItemCoverage"]
_FEWEST_PERIODS = 3
_DAY, _HOUR = pd.Timedelta(days=1), pd.Timedelta(hours=1)

logger = logging.getLogger(__name__)


def horizon_defaults(
    settings: Mapping[str, Any], given: Mapping[str, Any], is_simple_list: bool, tables: Callable[[], Tables]
) -> dict[str, Any]:
    """A layer just below what the user has `given`. `settings` has that and the data set's protocol."""
    length = period_length(settings.get("horizon"))
    if length is None:
        return {}
    defaults: dict[str, Any] = {"blend": not is_simple_list, "eval_args.mode": "full"}
    if not given.keys() & {"metrics", "topk"}:
        defaults |= {"metrics": _METRICS, "topk": [10], "valid_metric": "NDCG@10"}
    if not isinstance(_split_in(settings), dict) and _split_in(given) is None:
        defaults["eval_args.split"] = {"TS": _last_two_periods(tables(), length)}
    return layered(defaults)


def _split_in(settings: Mapping[str, Any]) -> Any:
    eval_args = settings.get("eval_args")
    return eval_args.get("split") if isinstance(eval_args, dict) else None


def _last_two_periods(tables: Tables, length: pd.Timedelta) -> list[str]:
    """Their starts. They end where the log's last whole day ends, or for a short horizon its last whole period."""
    end = pd.Timestamp(last_time_in(tables)).floor(min(length, _DAY))
    return [(end - count * length).isoformat() for count in (2, 1)]


def check_horizon(dataset: CDSRDataset) -> None:
    horizon, eval_args = dataset.horizon, dataset.config["eval_args"]
    if horizon is None:
        return
    asked, times, split = option("horizon", dataset.config["horizon"]), dataset.train.times, eval_args["split"]
    if not are_calendar_times(np.array([dataset.last_time])) or (len(times) and Clock.of(times) is None):
        raise CDSRError(f"{asked} needs a calendar, and this data set's times are counters or have too few values.")
    check_whole_lists(dataset.config)
    if not (isinstance(split, dict) or split == "none"):
        raise CDSRError(f"{asked} needs a split in time. Leave eval_args.split out, or give it two dates.")
    span = dataset.last_training_time - int(times.min()) if len(times) else 0
    if span < _FEWEST_PERIODS * horizon:
        raise CDSRError(
            f"{asked} needs {_FEWEST_PERIODS} past periods to learn from, and the training events cover "
            f"{span / horizon:.1f}. Give a shorter horizon, or a longer log."
        )
    if isinstance(split, dict):
        _check_held_out_periods(dataset, split, horizon, asked)


def check_whole_lists(config: LayeredConfig) -> None:
    if config["horizon"] and config["eval_args"]["mode"] != "full":
        raise CDSRError(
            f"{option('horizon', config['horizon'])} scores whole lists, and so takes no sampled eval_args.mode."
        )


def _check_held_out_periods(dataset: CDSRDataset, split: dict[str, Any], horizon: int, asked: str) -> None:
    # A day is an hour shorter when the clocks change.
    if scored_period(split, "valid", horizon)[0] + min(_HOUR.value, horizon // 24) < parse_moment(split["TS"][0]):
        raise CDSRError(f"{asked} needs a whole period for validation. Put the dates of the split that far apart.")
    start, end = scored_period(split, "test", horizon)
    if start <= dataset.last_time < end - min(_DAY.value, horizon // 4):
        share = (dataset.last_time - start) / horizon
        logger.warning("The log ends %s of the way through the test period, which lowers its figures.", f"{share:.0%}")
