"""The blend: each signal proposes items, and a ranker orders those by the signals' features.

requests → each signal's evidence → the shortlist → its features → the ranker's scores
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.ranking.context import OF_THE_MODEL, Context
from recbole_cdsr.ranking.ranker import Ranker
from recbole_cdsr.ranking.request import Requests, Source
from recbole_cdsr.ranking.rules import BARRED, Filters, Rules
from recbole_cdsr.ranking.shortlist import Shortlist, shortlisted
from recbole_cdsr.ranking.signals.evidence import Evidence, Proposer, Signal
from recbole_cdsr.ranking.sources.lists import PopularSource
from recbole_cdsr.ranking.sources.network import NetworkSource

SHORTLIST = 128
_ROWS_AT_ONCE, _CELLS_AT_ONCE = 48, 2**15


@dataclass(frozen=True)
class Group:
    """A few requests that have a history, and what each signal says of them."""

    rows: np.ndarray
    requests: Requests
    evidence: dict[str, list[Evidence]]


class Blend:
    def __init__(
        self,
        signals: dict[str, list[Signal]],
        context: Context,
        ranker: Ranker | None,
        network: NetworkSource,
        rules: Rules,
        popular: PopularSource,
    ) -> None:
        """Each signal is given as its parts. A `ranker` of None stands for the defaults."""
        self.signals = _read_by(ranker, signals) if ranker else signals
        self._context, self._network, self._rules, self._popular = context, network, rules, popular
        defaults = {
            f"{name}.{feature}": weight
            for name, parts in self.signals.items()
            for part in parts
            for feature, weight in part.features.items()
        }
        self.ranker = ranker or Ranker.linear(defaults, context.features, SHORTLIST)
        assert self.ranker.item_features == tuple(defaults)

    def of_candidates(self, requests: Requests) -> Tensor:
        """[B, width] the ranker's scores of all the requests' candidates. A request without a history has zeros."""
        scores, sample = torch.zeros(len(requests), requests.width), requests.candidates.sample
        for group in self.groups(requests):
            items = np.tile(np.arange(requests.width), (len(group.rows), 1)) if sample is None else sample[group.rows]
            scores[group.rows] = self.ranker(*self.features(group, items))
        return scores

    def of_shortlists(self, requests: Requests, filters: Filters) -> tuple[Tensor, np.ndarray]:
        """[B, K] scores, and their items, numbered within the domain. An empty place scores minus infinity."""
        assert self.ranker.shortlist
        shape = len(requests), self.ranker.shortlist
        scores, items = torch.full(shape, BARRED), np.zeros(shape, dtype=np.int64)
        for group in self.groups(requests):
            shortlist = self.shortlist(group, filters.take(group.rows))
            found = self.ranker(*self.features(group, shortlist.items))
            width = shortlist.items.shape[1]
            scores[group.rows, :width] = found.masked_fill_(torch.from_numpy(~shortlist.is_candidate), BARRED)
            items[group.rows, :width] = shortlist.items
        return scores, items

    def groups(self, requests: Requests, with_model: bool = True) -> Iterator[Group]:
        """In order of time, in which counts are quickest. Unless `with_model`, the model is silent."""
        if with_model and "model" in self.signals:  # a network is quickest on all requests at once
            requests = replace(requests, model_scores=self._network.standard_scores(requests))
        rows = np.flatnonzero(requests.has_history)
        rows = rows[requests.times[rows].argsort(kind="stable")]
        shortlist = self.ranker.shortlist if requests.candidates.sample is None else None
        size = min(1 + _CELLS_AT_ONCE // (shortlist or requests.width), _ROWS_AT_ONCE)
        for start in range(0, len(rows), size):
            own_rows = rows[start : start + size]
            few = requests if len(requests) == 1 else requests.take(own_rows)
            yield Group(own_rows, few, {name: [part(few) for part in parts] for name, parts in self.signals.items()})

    def shortlist(self, group: Group, filters: Filters) -> Shortlist:
        assert self.ranker.shortlist
        proposers = {
            name: [each for part in parts for each in part.proposers] for name, parts in group.evidence.items()
        }
        if not proposers.keys() & {"model", "trend"}:  # the others may have little or nothing to propose
            proposers["popular"] = [partial(self._popular.leaders, group.requests)]
        return shortlist_of(group.requests, proposers, self._rules, filters, self.ranker.shortlist)

    def marks_of(self, signal: str) -> np.ndarray:
        """Which of the ranker's features are this signal's."""
        of_items = [feature.startswith(f"{signal}.") for feature in self.ranker.item_features]
        of_requests = [signal == "model" and feature in OF_THE_MODEL for feature in self.ranker.request_features]
        return np.array(of_items + of_requests)

    def features(self, group: Group, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[F, B, K] of each request's own K items, and [B, R] of the requests, in the ranker's order."""
        of_items = [part.features_of(items) for parts in group.evidence.values() for part in parts]
        return np.concatenate(of_items), self.request_features(group.requests)

    def request_features(self, requests: Requests) -> np.ndarray:
        return self._context(requests, self.ranker.request_features)


def shortlist_of(
    requests: Requests, proposers: dict[str, list[Proposer]], rules: Rules, filters: Filters, size: int
) -> Shortlist:
    def allow(items: np.ndarray) -> np.ndarray:
        return rules.allow(requests, filters, items + requests.span.start)

    return shortlisted(proposers, allow, (len(requests), requests.candidates.size), size)


def above_the_others(scores: Tensor, items: np.ndarray, others: Source, requests: Requests) -> Tensor:
    """[B, items of the domain] from shortlists' scores. Every other item follows, in the order that `others` gives."""
    values = others(requests).values.float().cpu()
    is_candidate = scores > BARRED
    lowest = scores.masked_fill(~is_candidate, torch.inf).amin(1, keepdim=True).nan_to_num(posinf=0)
    values += lowest - 1 - values.amax(1, keepdim=True)
    rows, places = is_candidate.nonzero().T
    values[rows, torch.from_numpy(items)[rows, places]] = scores[rows, places]
    return values


def _read_by(ranker: Ranker, signals: dict[str, list[Signal]]) -> dict[str, list[Signal]]:
    """A stored ranker may be older than some of the parts."""
    return {
        name: [part for part in parts if f"{name}.{next(iter(part.features))}" in ranker.item_features]
        for name, parts in signals.items()
    }
