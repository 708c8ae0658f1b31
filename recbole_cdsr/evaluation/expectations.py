"""How many listed pairs of a user and an item were expected to occur in a period, and how many did."""

from typing import Any

import numpy as np

from recbole_cdsr.data.targets import Targets
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.rules import Filters

_MOST_REQUESTS, _BANDS = 20_000, 10


def expected_and_observed(pipeline: Pipeline, targets: Targets) -> dict[str, Any]:
    """Over the lists of all users who are known at the period's start, idle ones too, or of a fixed sample of them.

    There are totals, and `bands`: each domain's tenths by score, from the lowest.
    """
    sequences, domains, start = targets.visible, pipeline.catalogue.domains, int(targets.times[0])
    ends = sequences.ends_before(start)
    known = np.flatnonzero(ends > sequences.offsets[:-1])
    known = np.sort(np.random.default_rng(0).permutation(known)[: max(_MOST_REQUESTS // len(domains), 1)])
    taken = targets.rows * pipeline.catalogue.n_items + targets.items
    scores: list[list[np.ndarray]] = [[np.empty(0)] for _ in domains]
    occurred: list[list[np.ndarray]] = [[np.empty(0)] for _ in domains]
    for first in range(0, len(known), pipeline.batch_size):
        rows = known[first : first + pipeline.batch_size]
        histories = sequences.cut(rows, sequences.offsets[rows], ends[rows])
        for domain in range(len(domains)):
            requests = pipeline.requests(histories, domain, np.full(len(rows), start))
            lists = pipeline.best(requests, Filters(), max(pipeline.config["topk"]))
            is_listed = (lists.scores > -np.inf) & lists.from_history[:, None]
            scores[domain].append(lists.scores[is_listed])
            occurred[domain].append(
                np.isin((rows[:, None] * pipeline.catalogue.n_items + lists.items)[is_listed], taken)
            )

    by_domain = [np.stack([np.concatenate(each) for each in own]) for own in zip(scores, occurred, strict=True)]
    together = np.hstack(by_domain)
    return {
        "users": len(known),
        "all": _totals(together),
        "top_tenth": _totals(_bands(together)[-1]),
        "bands": {name: [*map(_totals, _bands(own))] for name, own in zip(domains, by_domain, strict=True)},
    }


def _bands(pairs: np.ndarray) -> list[np.ndarray]:
    """`pairs` has a row of scores, and one of whether each occurred."""
    return np.array_split(pairs[:, pairs[0].argsort(kind="stable")], _BANDS, axis=1)


def _totals(pairs: np.ndarray) -> dict[str, float]:
    return {"pairs": pairs.shape[1], "expected": float(pairs[0].sum()), "observed": int(pairs[1].sum())}
