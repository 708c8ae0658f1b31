"""The rank of each held-out target among its candidates."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import LIST_METRICS, METRIC_SPELLING, RANK_METRICS, metric_names
from recbole_cdsr.console import track
from recbole_cdsr.data.sequences import Catalogue
from recbole_cdsr.data.targets import Targets
from recbole_cdsr.evaluation.batches import EvalBatch, EvalDataLoader, negative_count
from recbole_cdsr.evaluation.metrics import DomainMetrics, gauc, list_metric, per_list, rank_metrics
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.request import Scores
from recbole_cdsr.ranking.top import top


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
    values, domains = per_list(metric, ranks, targets.lists), targets.domains[targets.first_of_each_list]
    return {catalogue.domains[domain]: float(values[domains == domain].mean()) for domain in np.unique(domains)}


def scores_of(pipeline: Pipeline, batch: EvalBatch) -> Scores:
    """A row for each target. The lines of an order share one request."""
    requests = batch.requests(pipeline)
    if batch.is_new_request.all():
        return pipeline.scores(requests)
    values, from_history = pipeline.scores(requests.take(batch.first_lines))
    rows = batch.is_new_request.cumsum() - 1
    return Scores(values[torch.from_numpy(rows)], from_history[rows])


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

    def __init__(self, pipeline: Pipeline, targets: Targets) -> None:
        self._lists, count = targets.lists, len(targets)
        self.config, self.dataset = pipeline.config, pipeline.dataset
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
            if self._lists is not None:  # each list counts once
                best, items = best[batch.is_new_request], items[batch.is_new_request]
            for k, listed in self.listed.items():
                np.add.at(listed, items[:, :k][best[:, :k] > -np.inf], 1)

    def metrics(self, targets: np.ndarray | slice, items: slice, catalogue_size: int) -> dict[str, float | None]:
        config, ranks, popularity = self.config, self.ranks[targets], self.dataset.popularity[items]
        result: dict[str, float | None] = dict.fromkeys(metric_names(config["metrics"], config["topk"]))
        if not len(ranks):
            return result
        lists = None if self._lists is None else np.unique(self._lists[targets], return_inverse=True)[1]
        result.update(rank_metrics(config, ranks, lists))
        if "gauc" in result:
            result["gauc"] = gauc(ranks, self.candidates[targets])
        for metric in self.list_metrics:
            for k, listed in self.listed.items():
                result[f"{metric.lower()}@{k}"] = list_metric(config, metric, listed[items], popularity, catalogue_size)
        return result


def evaluate_targets(pipeline: Pipeline, targets: Targets, show_progress: bool = False) -> Evaluation:
    config, dataset, catalogue = pipeline.config, pipeline.dataset, pipeline.catalogue
    tally, negatives = _Tally(pipeline, targets), negative_count(config)
    without_history = np.zeros(len(targets), dtype=bool)
    short_of_negatives = np.zeros(len(targets), dtype=bool)
    batches = EvalDataLoader(
        config, dataset, targets, by_time=bool(pipeline.state), scores_whole_domains=pipeline.scores_whole_domains
    )
    for batch in track(batches, targets.split, show_progress):
        scores, from_history = scores_of(pipeline, batch)
        tally.add(batch, scores)
        without_history[batch.indices] = ~from_history
        if negatives:
            width = batch.candidates.width
            distinct = width - np.bincount(batch.candidates.repeated // width, minlength=len(scores))
            short_of_negatives[batch.indices] = distinct <= negatives
    unavailable = np.zeros(len(targets), dtype=bool) | pipeline.rules.availability.is_unavailable(
        targets.items, targets.times
    )
    flags = {
        "without_history": without_history,
        "short_of_negatives": short_of_negatives,
        "repeated_misses": np.isinf(tally.ranks) & ~unavailable,
        "unknown_targets": unavailable,
    }
    metrics: DomainMetrics = {}
    for domain, name in enumerate(catalogue.domains):
        own = targets.domains == domain
        counts = {"targets": int(own.sum())}
        if targets.lists is not None:
            counts["lists"] = len(np.unique(targets.lists[own]))
        counts |= {flag: int(marked[own].sum()) for flag, marked in flags.items()}
        metrics[name] = tally.metrics(own, catalogue.span(domain), int(catalogue.sizes[domain])) | counts
    return Evaluation(targets, tally.ranks, metrics, tally.metrics(slice(None), slice(None), dataset.learned.item_num))
