"""A study's figures and verdicts, as data frames. Every mean is over targets, as in a run's result.json."""

from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.evaluation.metrics import per_list, per_target
from recbole_cdsr.experiments.report.significance import SIGNIFICANCE, Sample, difference, holm, lead_p_value
from recbole_cdsr.ranking.clock import seconds_in_words

OWN_DOMAIN_SUFFIX = " (own domain)"


def mode_in_words(mode: str) -> str:
    return "full ranking" if mode == "full" else f"{mode.removeprefix('uni')} sampled negatives"


@dataclass(frozen=True)
class Curve:
    """Variants that differ in one setting."""

    name: str
    setting: str
    points: dict[str, str]  # for each value's label, its variant


@dataclass(frozen=True)
class Study:
    """Variants scored on the same test targets and candidates."""

    dataset: str
    description: str
    protocol: dict[str, Any]
    domains: list[str]
    targets: pd.DataFrame  # user, domain, history_length, popularity, after_other_domain, is_newcomer
    ranks: dict[str, np.ndarray]  # for each variant, [seeds, targets]
    results: dict[str, list[dict[str, Any]]]  # for each variant, each seed's result.json
    seedless: frozenset[str] = frozenset()  # the variants that come out the same under every seed
    ours: str | None = None  # the variant that a paper proposes
    curves: tuple[Curve, ...] = ()
    edges: list[str] = field(default_factory=list)  # of a backtest's periods. Its targets have period and item_age
    reconstructed: frozenset[str] = frozenset()  # the variants whose model was built from a description
    valid_metrics: dict[str, str] = field(default_factory=dict)  # for each variant, what its epochs are chosen by
    left_out: dict[str, str] = field(default_factory=dict)  # the variants that cannot run on this data, and why
    refreshed: "Study | None" = None  # of a backtest: the same, in lists that are made once, at each period's start
    is_cold_start: bool = False  # whether the targets' users have lost their history in the domain
    lists: np.ndarray | None = None  # with a horizon, `targets` has a row for each list. This is each rank's row

    @property
    def title(self) -> str:
        if seconds := self.protocol.get("horizon_seconds"):
            return f"{self.dataset}, lists that stand for {seconds_in_words(seconds)}"
        title = f"{self.dataset}, {mode_in_words(self.protocol['mode'])}"
        return f"{title}, for cold-start users" if self.is_cold_start else title

    @property
    def tested_domains(self) -> list[str]:
        return [domain for domain in self.domains if self.in_domain(domain).any()]

    def in_domain(self, domain: str) -> np.ndarray:
        return (self.targets["domain"] == self.domains.index(domain)).to_numpy()

    def users(self, domain: str) -> np.ndarray:
        return self.targets["user"].to_numpy()[self.in_domain(domain)]

    def sample(self, variant: str, domain: str, metric: str) -> Sample:
        if self.lists is None:
            values = per_target(metric, self.ranks[variant][:, self.in_domain(domain)])
        else:
            values = per_list(metric, self.ranks[variant], self.lists)[:, self.targets.index[self.in_domain(domain)]]
        return Sample(values, variant not in self.seedless)

    def row(self, variant: str, domain: str, metric: str) -> dict[str, Any]:
        """The columns that say what a row of either table is about."""
        return {
            "dataset": self.dataset,
            "mode": self.protocol["mode"],
            "model": variant,
            "domain": domain,
            "metric": metric,
        }

    def caveats(self, *variants: str) -> dict[str, bool]:
        results = [result for variant in variants for result in self.results.get(variant, [])]
        return {
            "too_few_seeds": any(len(self.ranks.get(name, [])) < 2 and name not in self.seedless for name in variants),
            "knows_request_time": any(result.get("knows_request_time") for result in results),
            "reconstructed": not self.reconstructed.isdisjoint(variants),
        }

    def training_seconds(self, variant: str) -> float:
        return float(np.mean([sum(result["epoch_seconds"]) for result in self.results[variant]]))


def results_table(study: Study, metrics: list[str]) -> pd.DataFrame:
    """A row for each variant, domain and metric. `place` is 1 for the best mean, and equal means share a place.

    `p_value` compares the row with the best. Since the best is known only afterwards, Holm's correction runs over
    every pair of variants in every column.
    """
    rows, p_values = [], {}
    for domain in study.domains:
        users = study.users(domain)
        for metric in metrics:
            samples = {variant: study.sample(variant, domain, metric) for variant in study.ranks}
            for pair in combinations(samples, 2) if len(users) else []:
                p_values[domain, metric, frozenset(pair)] = difference(
                    samples[pair[0]], samples[pair[1]], users
                ).p_value
            for variant, sample in samples.items():
                by_seed = pd.Series(sample.values.mean(1) if len(users) else np.nan)
                figures = {
                    "mean": by_seed.mean(),
                    "std": by_seed.std(),
                    "seeds": len(sample.values),
                    "targets": len(users),
                }
                rows.append(
                    study.row(variant, domain, metric) | figures | {"training_seconds": study.training_seconds(variant)}
                )
    table = pd.DataFrame(rows)
    by_column = table["mean"].round(14).groupby([table["domain"], table["metric"]])
    table["place"] = by_column.rank(method="min", ascending=False).astype("Int64")
    best = table[table["place"] == 1].groupby(["domain", "metric"])["model"].first().to_dict()
    adjusted = dict(zip(p_values, holm(np.array(list(p_values.values()))), strict=True))
    table["p_value"] = [
        adjusted.get((row.domain, row.metric, frozenset((row.model, best.get((row.domain, row.metric))))), np.nan)
        for row in table.itertuples()
    ]
    table = table.join(pd.DataFrame(map(study.caveats, table["model"])))
    return _with_lead(study, study.ours, table) if study.ours in study.ranks and len(study.ranks) > 1 else table


def _with_lead(study: Study, ours: str, results: pd.DataFrame) -> pd.DataFrame:
    """Our rows also say how far they are ahead of the best other row, as a share of it, and whether that is sure."""
    is_ours = results["model"] == ours
    leads = {}
    for row in results[is_ours & (results["targets"] > 0)].itertuples():
        others = results[~is_ours & (results["domain"] == row.domain) & (results["metric"] == row.metric)]
        best = others.loc[others["mean"].idxmax()]
        samples = [study.sample(variant, row.domain, row.metric) for variant in (ours, *others["model"])]
        leads[row.Index] = {
            "best_other": best["model"],
            "improvement": row.mean / best["mean"] - 1 if best["mean"] else np.nan,
            "lead_p_value": lead_p_value(samples[0], samples[1:], study.users(row.domain)),
        }
    results = results.assign(ours=is_ours).join(pd.DataFrame.from_dict(leads, orient="index"))
    return results.assign(significant_lead=results["lead_p_value"] < SIGNIFICANCE)


def periods_table(study: Study, metrics: list[str]) -> pd.DataFrame:
    """A row for each variant, domain, metric and period. A period without targets has no mean."""
    frames, periods = [], range(len(study.edges) - 1)
    for variant, domain, metric in product(study.ranks, study.domains, metrics):
        values = pd.DataFrame(study.sample(variant, domain, metric).values.T)
        groups = values.groupby(study.targets["period"].to_numpy()[study.in_domain(domain)])
        by_seed = groups.mean().reindex(periods)
        figures = {
            "start": study.edges[:-1],
            "end": study.edges[1:],
            "mean": by_seed.mean(axis=1),
            "std": by_seed.std(axis=1),
            "seeds": by_seed.shape[1],
            "targets": groups.size().reindex(periods, fill_value=0),
        }
        frames.append(pd.DataFrame(study.row(variant, domain, metric) | figures | study.caveats(variant)))
    return pd.concat(frames, ignore_index=True)


def transfer_table(study: Study, metric: str) -> pd.DataFrame:
    """What each variant gains from the other domains' history, with its 95% interval and the answer that follows."""
    rows = []
    for variant in (variant for variant in study.ranks if variant + OWN_DOMAIN_SUFFIX in study.ranks):
        pair = variant, variant + OWN_DOMAIN_SUFFIX
        for domain in study.tested_domains:
            merged, alone = (study.sample(name, domain, metric) for name in pair)
            gain = difference(merged, alone, study.users(domain))
            low, high = gain.mean - gain.margin, gain.mean + gain.margin
            figures = {
                "users": len(np.unique(study.users(domain))),
                "all_domains": merged.values.mean(1).mean(),
                "own_domain": alone.values.mean(1).mean(),
                "gain": gain.mean,
                "low": low,
                "high": high,
                "answer": "unknown" if np.isnan(low) else "helps" if low > 0 else "hurts" if high < 0 else "unclear",
            }
            rows.append(study.row(variant, domain, metric) | figures | study.caveats(*pair))
    return pd.DataFrame(rows)


def worth_table(study: Study) -> pd.DataFrame:
    """What each signal adds to each blend, over its seeds. It was measured in the runs' own mode."""
    rows = []
    for variant in study.ranks:
        results = study.results[variant]
        blend, own_mode = results[0].get("blend", {}), results[0]["protocol"]["mode"] == study.protocol["mode"]
        for signal, gains in blend.get("worth", {}).items() if own_mode else []:
            for domain in gains:
                by_seed = pd.Series([result["blend"]["worth"][signal][domain] for result in results])
                figures = {"signal": signal, "mean": by_seed.mean(), "std": by_seed.std(), "seeds": len(by_seed)}
                rows.append(study.row(variant, domain, blend["metric"]) | figures | study.caveats(variant))
    return pd.DataFrame(rows)
