"""The rank of each held-out target among its candidates."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import LIST_METRICS, METRIC_SPELLING, RANK_METRICS, metric_names
from recbole_cdsr.console import track
from recbole_cdsr.data.dataloader import EvalBatch, EvalDataLoader, negative_count
from recbole_cdsr.data.sequences import Catalogue
from recbole_cdsr.data.splits import Targets
from recbole_cdsr.evaluation.metrics import DomainMetrics, gauc, list_metric, per_target, rank_metrics
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.evaluation.top import top


def ranks_of(scores: Tensor, targets: Tensor) -> Tensor:
    """Ranks from 1, of scores [..., B, width]. A tie counts against the target, and a masked one has rank infinity."""
    wanted = scores.gather(-1, targets[:, None].expand(*scores.shape[:-1], -1))
    # Torch adds floats up much faster than flags, and exactly up to 16 million.
    ranks = torch.ge(scores, wanted, out=torch.empty_like(scores, dtype=torch.float32)).sum(-1)
    return ranks.double().masked_fill(wanted[..., 0] == -torch.inf, torch.inf)


def metric_of_ranks(config: LayeredConfig) -> str:
    """`valid_metric` if it is a mean over targets, or else MRR."""
    metric = config.run_settings.valid_metric
    return metric if METRIC_SPELLING[metric.lower().partition("@")[0]] in RANK_METRICS else "MRR"


def by_domain(metric: str, ranks: np.ndarray, targets: Targets, catalogue: Catalogue) -> dict[str, float]:
    """The metric in each domain that has targets."""
    values, domains = per_target(metric, ranks), catalogue.item_domains[targets.items]
    return {catalogue.domains[domain]: float(values[domains == domain].mean()) for domain in np.unique(domains)}


def scores_of(scorer: Scorer, batch: EvalBatch) -> tuple[Tensor, np.ndarray]:
    exclude_seen = scorer.dataset.exclude_seen[batch.domain]
    return scorer.scores(batch.histories, batch.domain, exclude_seen, batch.times, candidates=batch.candidates)


@dataclass(frozen=True)
class Evaluation:
    targets: Targets
    ranks: np.ndarray
    metrics: DomainMetrics
    pooled: dict[str, float | None]
    """Over all targets and the whole catalogue, as RecBole's Trainer gives them."""

    def in_recbole_form(self, places: int) -> dict[str, float]:
        """The pooled metrics, and then each domain's under keys such as `books/ndcg@10`."""
        by_domain = {f"{domain}/{name}": own[name] for domain, own in self.metrics.items() for name in self.pooled}
        return {name: round(value, places) for name, value in (self.pooled | by_domain).items() if value is not None}


class _Tally:
    """What the metrics need of the scores. Only ranks are gathered unless a metric asks for more."""

    def __init__(self, scorer: Scorer, count: int) -> None:
        self.config, self.dataset = scorer.config, scorer.dataset
        self.ranks, self.candidates = np.full(count, np.nan), np.zeros(count, dtype=np.int64)
        self.list_metrics = [metric for metric in self.config["metrics"] if metric in LIST_METRICS]
        self.listed = {k: np.zeros(self.dataset.item_num, np.int64) for k in self.config["topk"] if self.list_metrics}

    def add(self, batch: EvalBatch, scores: Tensor) -> None:
        columns = torch.from_numpy(batch.columns).to(scores.device)
        self.ranks[batch.indices] = ranks_of(scores, columns).cpu().numpy()
        if "GAUC" in self.config["metrics"]:
            self.candidates[batch.indices] = (scores > -torch.inf).sum(1).cpu().numpy()
        if self.listed:
            best, places = (each.cpu().numpy() for each in top(scores, max(self.listed)))
            items = batch.candidates.items_at(places)
            for k, listed in self.listed.items():
                np.add.at(listed, items[:, :k][best[:, :k] > -np.inf], 1)

    def metrics(self, targets: np.ndarray | slice, items: slice, catalogue_size: int) -> dict[str, float | None]:
        config, ranks, popularity = self.config, self.ranks[targets], self.dataset.popularity[items]
        result: dict[str, float | None] = dict.fromkeys(metric_names(config["metrics"], config["topk"]))
        if not len(ranks):
            return result
        result.update(rank_metrics(config, ranks))
        if "gauc" in result:
            result["gauc"] = gauc(ranks, self.candidates[targets])
        for metric in self.list_metrics:
            for k, listed in self.listed.items():
                result[f"{metric.lower()}@{k}"] = list_metric(config, metric, listed[items], popularity, catalogue_size)
        return result


def evaluate_targets(scorer: Scorer, targets: Targets, show_progress: bool = False) -> Evaluation:
    config, dataset, catalogue = scorer.config, scorer.dataset, scorer.catalogue
    tally, asked = _Tally(scorer, len(targets)), negative_count(config)
    flags = {name: np.zeros(len(targets), dtype=bool) for name in ("without_history", "short_of_negatives")}
    batches = EvalDataLoader(config, dataset, targets, bool(scorer.live), scorer.scores_whole_domains)
    for batch in track(batches, targets.split, show_progress):
        scores, usable = scores_of(scorer, batch)
        tally.add(batch, scores)
        if asked:
            width = batch.candidates.width
            distinct = width - np.bincount(batch.candidates.repeated // width, minlength=len(scores))
            flags["short_of_negatives"][batch.indices] = distinct <= asked
        flags["without_history"][batch.indices] = ~usable
    unknown = dataset.exists_after[targets.items] >= targets.times if dataset.in_time else np.zeros(len(targets), bool)
    flags |= {"repeated_misses": np.isinf(tally.ranks) & ~unknown, "unknown_targets": unknown}
    metrics: DomainMetrics = {}
    for domain, name in enumerate(catalogue.domains):
        own = catalogue.item_domains[targets.items] == domain
        counts = {"targets": int(own.sum())} | {flag: int(marked[own].sum()) for flag, marked in flags.items()}
        metrics[name] = tally.metrics(own, catalogue.span(domain), int(catalogue.sizes[domain])) | counts
    return Evaluation(targets, tally.ranks, metrics, tally.metrics(slice(None), slice(None), dataset.learned.item_num))
