"""Metrics per domain, through RecBole's metric classes."""

import re
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.config import Config
from recbole.evaluator import metrics_dict
from recbole.evaluator.collector import DataStruct

from recbole_cdsr.config.compatibility import restore_numpy_aliases
from recbole_cdsr.config.settings import MAX_TOPK, RANK_METRICS, metric_names
from recbole_cdsr.errors import CDSRError

_FLAGS_PER_CHUNK = 2**22
_COUNT_POSITIVES = ("recall", "ndcg", "map")

DomainMetrics = dict[str, dict[str, Any]]


def _stock(metric: str, k: int = 1) -> Any:
    restore_numpy_aliases()
    return metrics_dict[metric]({"topk": [k], "metric_decimal_place": 15})


@cache
def _value_by_rank(metric: str, k: int) -> np.ndarray:
    """RecBole's value for one target at each rank from 1 to k + 1."""
    stock, places = _stock(metric, k), np.arange(k + 1)
    values = []
    for chunk in np.array_split(places, k * k // _FLAGS_PER_CHUNK + 1):
        positives = [np.ones(len(chunk), dtype=int)] if metric in _COUNT_POSITIVES else []
        values.append(stock.metric_info(chunk[:, None] == places[:k], *positives)[:, -1].astype(float))
    return np.concatenate(values)


def per_target(metric: str, ranks: np.ndarray) -> np.ndarray:
    """Each target's value of `MRR` (uncut) or of a metric such as `NDCG@10`. A rank of infinity is a miss."""
    if metric.lower() == "mrr":
        return 1 / ranks
    name, k = _name_and_cut_off(metric)
    return _value_by_rank(name, k)[np.minimum(ranks, k + 1).astype(int) - 1]


def _name_and_cut_off(metric: str) -> tuple[str, int]:
    match = re.fullmatch(rf"({'|'.join(RANK_METRICS)})@([1-9]\d{{0,8}})", metric, re.IGNORECASE)
    if not match or int(match[2]) > MAX_TOPK:
        raise CDSRError(
            f"'{metric}' is not a mean over targets. Use MRR, or one of {', '.join(RANK_METRICS)} with a cut-off of "
            f"at most {MAX_TOPK:,}, as in Hit@10."
        )
    return match[1].lower(), int(match[2])


def per_list(metric: str, ranks: np.ndarray, lists: np.ndarray | None) -> np.ndarray:
    """[..., lists] values from [..., targets] ranks. Without `lists`, each target has a list of its own."""
    if lists is None:
        return per_target(metric, ranks)
    if ranks.ndim > 1:
        return np.stack([per_list(metric, own, lists) for own in ranks])
    counts = np.bincount(lists)
    if metric.lower() == "mrr":
        return 1 / pd.Series(ranks).groupby(lists).min().to_numpy()
    name, k = _name_and_cut_off(metric)
    values = []
    for first in range(0, len(counts), size := _FLAGS_PER_CHUNK // k + 1):
        own_counts = counts[first : first + size]
        is_hit = (ranks <= k) & (lists >= first) & (lists < first + size)
        hits = np.zeros((len(own_counts), k), dtype=bool)
        hits[lists[is_hit] - first, ranks[is_hit].astype(int) - 1] = True
        positives = [own_counts] if name in _COUNT_POSITIVES else []
        values.append(_stock(name, k).metric_info(hits, *positives)[:, -1].astype(float))
    return np.concatenate([np.empty(0), *values])


def rank_metrics(config: Config, ranks: np.ndarray, lists: np.ndarray | None = None) -> dict[str, float]:
    names = metric_names([metric for metric in config["metrics"] if metric in RANK_METRICS], config["topk"])
    return {name: float(per_list(name, ranks, lists).mean()) for name in names}


def gauc(ranks: np.ndarray, candidates: np.ndarray) -> float | None:
    """The mean share of its rivals that a target is ahead of. A miss is behind them all."""
    counts = candidates + np.isinf(ranks)
    ranks, counts = np.minimum(ranks, counts)[counts > 1], counts[counts > 1]
    return float(_stock("gauc").metric_info(ranks, counts, np.ones(len(ranks)))) if len(ranks) else None


def list_metric(
    config: Config, metric: str, listed: np.ndarray, popularity: np.ndarray, catalogue_size: int
) -> float | None:
    """`listed` counts each item's places among the top k, and `popularity` its training events."""
    if not listed.any():
        return None
    if metric == "TailPercentage":
        return float(listed[_tail(popularity, config["tail_ratio"])].sum() / listed.sum())
    # One list for each place, since a target with few candidates has a shorter one.
    data = DataStruct()
    data.set("rec.items", torch.arange(len(listed)).repeat_interleave(torch.from_numpy(listed))[:, None])
    data.set("data.num_items", catalogue_size)
    data.set("data.count_items", enumerate(popularity.tolist()))
    return float(*_stock(metric.lower()).calculate_metric(data).values())


def _tail(popularity: np.ndarray, ratio: float) -> np.ndarray:
    """RecBole's tail. Its own class searches a Python list for each listed item, which takes hours on a large one."""
    rising = popularity.argsort(kind="stable")[(popularity == 0).sum() :]
    return rising[popularity[rising] <= ratio] if ratio > 1 else rising[: max(int(len(rising) * ratio), 1)]


def mean_over_domains(metrics: DomainMetrics, name: str) -> float:
    values = [value for domain in metrics.values() if (value := domain[name.lower()]) is not None]
    return float(np.mean(values)) if values else 0.0
