"""Metrics per domain, through RecBole's Evaluator."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from recbole.evaluator import Evaluator
from recbole.evaluator.collector import DataStruct
from recbole.evaluator.metrics import MRR, NDCG

_FLAGS_PER_CHUNK = 2**22

DomainMetrics = dict[str, dict[str, Any]]


# The stock MRR and NDCG need `np.float`, which numpy 2 lacks. With one target a row, both are a running sum.
class _SingleTargetMRR(MRR):
    def metric_info(self, pos_index: np.ndarray) -> np.ndarray:
        return np.cumsum(pos_index / np.arange(1, pos_index.shape[1] + 1), axis=1)


class _SingleTargetNDCG(NDCG):
    def metric_info(self, pos_index: np.ndarray, pos_len: np.ndarray) -> np.ndarray:
        return np.cumsum(pos_index / np.log2(np.arange(2, pos_index.shape[1] + 2)), axis=1)


class DomainEvaluator(Evaluator):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        for name, metric in (("mrr", _SingleTargetMRR), ("ndcg", _SingleTargetNDCG)):
            if name in self.metric_class:
                self.metric_class[name] = metric(config)
        self.names = ["mrr", *(f"{metric}@{k}" for metric in self.metrics for k in config["topk"])]

    def from_ranks(self, ranks: np.ndarray) -> dict[str, float | None]:
        """Each metric's mean over the targets, or None where there are none."""
        if not len(ranks):
            return dict.fromkeys(self.names)
        places = np.arange(1, max(self.config["topk"]) + 1)
        totals = Counter({"mrr": (1 / ranks).sum()})
        for chunk in np.array_split(ranks, len(ranks) * len(places) // _FLAGS_PER_CHUNK + 1):
            data = DataStruct()
            flags_then_positives = np.column_stack([chunk[:, None] == places, np.ones(len(chunk), dtype=np.int32)])
            data.set("rec.topk", torch.from_numpy(flags_then_positives))
            totals.update({name: value * len(chunk) for name, value in self.evaluate(data).items()})
        return {name: float(totals[name] / len(ranks)) for name in self.names}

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
