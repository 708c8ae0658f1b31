"""Means over seeds, and paired tests over users."""

import re
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.experiments.comparison.plan import OWN_DOMAIN_SUFFIX

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Study:
    """Variants scored on the same test targets and candidates."""

    dataset: str
    description: str
    protocol: dict[str, Any]
    domains: list[str]
    targets: pd.DataFrame  # user, domain, history_length, popularity, after_other_domain
    ranks: dict[str, np.ndarray]  # for each variant, [seeds, targets]
    results: dict[str, list[dict[str, Any]]]  # for each variant, each seed's result.json

    @property
    def title(self) -> str:
        mode = self.protocol["mode"]
        return (
            f"{self.dataset}, {'full ranking' if mode == 'full' else mode.removeprefix('uni') + ' sampled negatives'}"
        )

    def in_domain(self, domain: str) -> np.ndarray:
        return (self.targets["domain"] == self.domains.index(domain)).to_numpy()

    def per_user(self, variant: str, domain: str, metric: str) -> np.ndarray:
        """Each user's mean over seeds and targets, since a user's targets are not independent."""
        own = self.in_domain(domain)
        values = per_target(metric, self.ranks[variant][:, own]).mean(0)
        return pd.Series(values).groupby(self.targets["user"].to_numpy()[own]).mean().to_numpy()

    def training_seconds(self, variant: str) -> float:
        return float(np.mean([sum(result["epoch_seconds"]) for result in self.results[variant]]))


def per_target(metric: str, ranks: np.ndarray) -> np.ndarray:
    if not (match := re.fullmatch(r"mrr|(hit|recall|ndcg|mrr)@([1-9]\d*)", metric.lower())):
        raise CDSRError(
            f"Unknown column '{metric}'. Use MRR, or Hit, Recall, NDCG or MRR with a cut-off, as in Hit@10."
        )
    gain = {"hit": 1.0, "recall": 1.0, "ndcg": 1 / np.log2(ranks + 1)}.get(match[1], 1 / ranks)
    return gain * (ranks <= int(match[2])) if match[2] else np.asarray(gain)


def paired_p_value(differences: np.ndarray) -> float:
    if len(differences) < 2 or not differences.any():
        return 1.0
    return float(scipy.stats.ttest_1samp(differences, 0).pvalue) if np.ptp(differences) else 0.0


def holm(p_values: np.ndarray) -> np.ndarray:
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def results_table(study: Study, metrics: list[str]) -> pd.DataFrame:
    """A row for each variant, domain and metric. `place` is 1 for the best mean, and equal means share a place.

    `p_value` compares the row with the best. Since the best is known only afterwards, Holm's correction runs over
    every pair of variants in every column.
    """
    rows, p_values = [], {}
    for domain in study.domains:
        own = study.in_domain(domain)
        for metric in metrics:
            per_user = {variant: study.per_user(variant, domain, metric) for variant in study.ranks}
            for first, second in combinations(per_user, 2) if own.any() else []:
                p_values[domain, metric, frozenset((first, second))] = paired_p_value(
                    per_user[first] - per_user[second]
                )
            for variant, ranks in study.ranks.items():
                by_seed = pd.DataFrame(per_target(metric, ranks[:, own])).mean(axis=1)
                figures = by_seed.mean(), by_seed.std(), len(ranks), int(own.sum()), study.training_seconds(variant)
                rows.append((study.dataset, study.protocol["mode"], variant, domain, metric, *figures))
    names = ["dataset", "mode", "model", "domain", "metric", "mean", "std", "seeds", "targets", "training_seconds"]
    table = pd.DataFrame(rows, columns=names)
    table["place"] = table.groupby(["domain", "metric"])["mean"].rank(method="dense", ascending=False).astype("Int64")
    best = table[table["place"] == 1].groupby(["domain", "metric"])["model"].first().to_dict()
    adjusted = dict(zip(p_values, holm(np.array(list(p_values.values()))), strict=True))
    table["p_value"] = [
        adjusted.get((row.domain, row.metric, frozenset((row.model, best.get((row.domain, row.metric))))), np.nan)
        for row in table.itertuples()
    ]
    return table


def transfer_table(study: Study, metric: str) -> pd.DataFrame:
    """What each variant gains from the other domains' history, as a mean over users with its 95% interval."""
    rows = []
    for variant in (variant for variant in study.ranks if variant + OWN_DOMAIN_SUFFIX in study.ranks):
        for domain in (domain for domain in study.domains if study.in_domain(domain).any()):
            merged, alone = (study.per_user(name, domain, metric) for name in (variant, variant + OWN_DOMAIN_SUFFIX))
            gains = pd.Series(merged - alone)
            margin = scipy.stats.t.ppf(1 - SIGNIFICANCE / 2, len(gains) - 1) * gains.sem()
            figures = len(gains), merged.mean(), alone.mean(), *(gains.mean() + np.array([0, -margin, margin]))
            rows.append((study.dataset, study.protocol["mode"], variant, domain, metric, *figures))
    names = ["dataset", "mode", "model", "domain", "metric", "users", "all_domains", "own_domain"]
    return pd.DataFrame(rows, columns=[*names, "gain", "low", "high"])
