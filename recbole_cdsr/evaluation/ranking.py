"""The rank of each held-out target among its candidates."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.data.dataloader import EvalBatch
from recbole_cdsr.data.splits import Targets
from recbole_cdsr.evaluation.metrics import DomainEvaluator, DomainMetrics
from recbole_cdsr.evaluation.scorer import Scorer


def ranks_of(scores: Tensor, targets: Tensor, negatives: Tensor | None = None) -> Tensor:
    """Ranks from 1. A tie counts against the target, and a target that is masked out has rank infinity."""
    wanted = scores.gather(1, targets[:, None])
    if negatives is None:
        ranks = (scores >= wanted).sum(1, dtype=torch.int32)
    else:
        ranks = 1 + ((scores.gather(1, negatives) >= wanted) & (negatives != targets[:, None])).sum(1)
    return ranks.double().masked_fill(wanted[:, 0] == -torch.inf, torch.inf)


@dataclass(frozen=True)
class Evaluation:
    targets: Targets
    ranks: np.ndarray
    metrics: DomainMetrics


def evaluate_targets(scorer: Scorer, targets: Targets, batches: Iterable[EvalBatch]) -> Evaluation:
    dataset = scorer.dataset
    ranks, mode = np.full(len(targets), np.nan), scorer.config["eval_args"]["mode"]
    flags = {name: np.zeros(len(targets), dtype=bool) for name in ("without_history", "short_of_negatives")}
    for batch in batches:
        scores, usable = scorer.scores(batch.histories, batch.domain, dataset.exclude_seen[batch.domain], batch.times)
        columns, negatives = torch.from_numpy(batch.columns).to(scores.device), None
        if batch.negatives is not None:
            negatives = torch.from_numpy(batch.negatives).to(scores.device, torch.int64)
            drawn = (batch.negatives != batch.columns[:, None]).sum(1)
            flags["short_of_negatives"][batch.indices] = drawn < int(mode.removeprefix("uni"))
        ranks[batch.indices] = ranks_of(scores, columns, negatives).cpu().numpy()
        flags["without_history"][batch.indices] = ~usable
    unknown = dataset.first_times[targets.items] >= targets.times if dataset.in_time else np.zeros(len(ranks), bool)
    flags |= {"repeated_misses": np.isinf(ranks) & ~unknown, "unknown_targets": unknown}
    domains, names = scorer.catalogue.item_domains[targets.items], scorer.catalogue.domains
    return Evaluation(targets, ranks, DomainEvaluator(scorer.config).per_domain(ranks, domains, names, flags))
