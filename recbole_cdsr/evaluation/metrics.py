"""Metrics per domain, through RecBole's metric classes."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from recbole.evaluator import metrics_dict

from recbole_cdsr.config.compatibility import restore_numpy_aliases
from recbole_cdsr.config.settings import MAX_TOPK, RANK_METRICS
from recbole_cdsr.errors import CDSRError

_FLAGS_PER_CHUNK = 2**22

DomainMetrics = dict[str, dict[str, Any]]


@cache
def _value_by_rank(metric: str, k: int) -> np.ndarray:
    """RecBole's value for one target at each rank from 1 to k + 1."""
    restore_numpy_aliases()
    stock, places = metrics_dict[metric]({"topk": [k], "metric_decimal_place": 15}), np.arange(k + 1)
    values = []
    for chunk in np.array_split(places, k * k // _FLAGS_PER_CHUNK + 1):
        positives = [np.ones(len(chunk), dtype=int)] if metric in ("recall", "ndcg", "map") else []
        values.append(stock.metric_info(chunk[:, None] == places[:k], *positives)[:, -1].astype(float))
    return np.concatenate(values)


def per_target(metric: str, ranks: np.ndarray) -> np.ndarray:
    """Each target's value of `MRR` (uncut) or of a metric such as `NDCG@10`. A rank of infinity is a miss."""
    if metric.lower() == "mrr":
        return 1 / ranks
    match = re.fullmatch(rf"({'|'.join(RANK_METRICS)})@([1-9]\d{{0,8}})", metric, re.IGNORECASE)
    if not match or int(match[2]) > MAX_TOPK:
        raise CDSRError(
            f"'{metric}' is not a mean over targets. Use MRR, or one of {', '.join(RANK_METRICS)} with a cut-off of "
            f"at most {MAX_TOPK:,}, as in Hit@10."
        )
    k = int(match[2])
    return _value_by_rank(match[1].lower(), k)[np.minimum(ranks, k + 1).astype(int) - 1]


class DomainEvaluator:
    def __init__(self, config: Any) -> None:
        self.names = ["mrr", *(f"{metric.lower()}@{k}" for metric in config["metrics"] for k in config["topk"])]

    def from_ranks(self, ranks: np.ndarray) -> dict[str, float | None]:
        """Each metric's mean over the targets, or None where there are none."""
        return {name: float(per_target(name, ranks).mean()) if len(ranks) else None for name in self.names}

    def per_domain(
        self, ranks: np.ndarray, domains: np.ndarray, names: list[str], flags: Mapping[str, np.ndarray]
    ) -> DomainMetrics:
        """Each domain's metrics, its number of targets, and its number of each kind of flagged target."""
        result = {}
        for index, name in enumerate(names):
            own = domains == index
            counts = {flag: int(marked[own].sum()) for flag, marked in flags.items()}
            result[name] = {**self.from_ranks(ranks[own]), "targets": int(own.sum()), **counts}
        return result


def mean_over_domains(metrics: DomainMetrics, name: str) -> float:
    return float(np.mean([domain[name.lower()] for domain in metrics.values() if domain["targets"]]))
