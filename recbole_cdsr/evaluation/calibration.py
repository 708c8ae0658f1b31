"""What signals learn from validation targets: the lists' half-lives and the blend's weights."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_cdsr.data.dataloader import EvalBatch, EvalDataLoader
from recbole_cdsr.data.splits import Targets
from recbole_cdsr.evaluation.ranking import by_domain, metric_of_ranks, ranks_of
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.signals import repeats
from recbole_cdsr.signals.base import Requests
from recbole_cdsr.signals.blend import Blend, Case
from recbole_cdsr.signals.lists import TrendingList, with_own_items_first
from recbole_cdsr.signals.live import SignalState
from recbole_cdsr.signals.trend import DecayedCounts, stretches
from recbole_cdsr.signals.weights import Examples, SoftmaxFit, Weights

MOST_TARGETS, FEWEST_TARGETS = 8192, 100
_MOST_CELLS, _MOST_OF_ONE_USER = 2**30, 200
_TREND_HALF_LIVES, _CELLS_AT_ONCE = 11, 2**20
# A target's rivals in the fit: the best by the default weights, the best by each signal, and uniform ones for the rest.
_BEST_OVERALL, _BEST_BY_SIGNAL, _UNIFORM = 96, 32, 64


@dataclass(frozen=True)
class _Part:
    """Validation targets of one domain. Adding `handicap` to scores applies the rules for candidates."""

    batch: EvalBatch
    requests: Requests
    handicap: Tensor

    def ranks(self, scores: Tensor, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Of scores [..., rows, items]."""
        columns, negatives = self.batch.columns[rows], self.batch.negatives
        rivals = None if negatives is None else torch.from_numpy(negatives[rows]).long()
        return ranks_of(scores + self.handicap[rows], torch.from_numpy(columns), rivals).numpy()


class Calibration:
    """It works on a fixed sample of the validation targets, and on nothing later than they are."""

    def __init__(self, scorer: Scorer) -> None:
        assert scorer.live
        self.scorer, self.live, self.dataset = scorer, scorer.live, scorer.dataset
        self.targets = self._sample(self.dataset.targets("valid"))
        self.batches = EvalDataLoader(scorer.config, self.dataset, self.targets, by_time=True)
        self.metric = metric_of_ranks(scorer.config)

    def _sample(self, targets: Targets) -> Targets:
        random = np.random.default_rng(self.scorer.config["eval_args"]["seed"])
        order = random.permutation(len(targets))
        order = order[pd.Series(order).groupby(targets.users[order]).cumcount() < _MOST_OF_ONE_USER]
        widest = int(self.dataset.learned.catalogue.sizes.max())
        return targets.take(np.sort(order[: np.clip(_MOST_CELLS // widest, MOST_TARGETS // 4, MOST_TARGETS)]))

    def _parts(self, with_model: bool) -> Iterator[_Part]:
        for index in range(len(self.batches)):
            batch = self.batches.collate_fn([index])
            requests = self.scorer.requests(batch.histories, batch.domain, batch.times, with_model=with_model)
            yield _Part(batch, requests, self.scorer.handicap(batch.histories, requests))

    def _by_domain(self, ranks: np.ndarray) -> dict[str, float]:
        return by_domain(self.metric, ranks, self.targets, self.dataset.catalogue)

    def _best(self, choices: np.ndarray, ranks: np.ndarray) -> float:
        return float(choices[np.argmax([np.mean([*self._by_domain(each).values()]) for each in ranks])])

    def with_trend_half_life(self) -> SignalState:
        state, timeline = self.live.state, self.live.timeline
        if not (state.clock and timeline) or len(self.targets) < FEWEST_TARGETS:
            return state
        choices = state.clock.half_lives(_TREND_HALF_LIVES)
        counts, ranks = DecayedCounts(timeline, choices), np.empty((len(choices), len(self.targets)))
        for part in self._parts(with_model=False):
            requests, indices = part.requests, part.batch.indices
            for rows, step in stretches(
                requests, state.clock.step, 1 + _CELLS_AT_ONCE // len(choices) // requests.width
            ):
                scores = counts.at(requests.domain, step)[0].float().clamp_(min=1e-30)
                ranks[:, indices[rows]] = part.ranks(scores[:, None], rows)
        return replace(state, trend_half_life=self._best(choices, ranks))

    def with_repeat_half_life(self, state: SignalState) -> SignalState:
        if all(self.dataset.exclude_seen) or len(self.targets) < FEWEST_TARGETS:
            return state
        choices, trending = repeats.HALF_LIVES, self.live.trending_list(state.trend_half_life)
        ranks = np.empty((len(choices), len(self.targets)))
        for part in self._parts(with_model=False):
            scores = trending(part.requests)
            for own, choice in zip(ranks, choices, strict=True):
                own[part.batch.indices] = part.ranks(with_own_items_first(scores.clone(), part.requests, choice))
        return replace(state, repeat_half_life=self._best(choices, ranks))

    def with_weights(self, state: SignalState, each_signal: bool) -> tuple[SignalState, dict[str, Any]]:
        """The blend's weights, and figures for result.json: with `each_signal`, also what each one adds."""
        if not (blend := self.live.blend):
            return state, {}
        state = replace(state, weights=blend.default_weights)
        if not len(self.targets):
            return state, {}
        examples, indices = self._examples(blend)
        halves = np.array([zlib.crc32(user.encode()) % 2 for user in self.dataset.user_ids[self.targets.users]])
        left_out = {"": slice(0)} | (blend.places if each_signal and len(blend.places) > 1 else {})
        if enough := len(indices) >= FEWEST_TARGETS:
            fit = SoftmaxFit(examples, blend.defaults)
            state = replace(state, weights=fit())
            others = [torch.from_numpy(np.flatnonzero(halves[indices] != half)) for half in (0, 1)]
            variants = {name: [fit(rows, columns) for rows in others] for name, columns in left_out.items()}
        else:
            variants = {name: [blend.default_weights.without(columns)] * 2 for name, columns in left_out.items()}
        del examples
        crossed = self._crossed(blend, self.live.trending_list(state.trend_half_life), variants, halves)
        whole, *parts = (self._by_domain(crossed[name]) for name in variants)
        worth = [{domain: whole[domain] - own[domain] for domain in whole} for own in parts]
        return state, {
            "fitted_on": len(indices) if enough else 0,
            "metric": self.metric,
            "cross_validated": whole,
            "worth": dict(zip(blend.signals, worth, strict=False)),
        }

    def _crossed(
        self, blend: Blend, trending: TrendingList, variants: dict[str, list[Weights]], halves: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each variant's ranks, where a user's targets get the weights that were fitted on the other half of users."""
        ranks = defaultdict[str, np.ndarray](lambda: np.empty(len(self.targets)))
        for part in self._parts(with_model="model" in blend.signals):
            for rows, case in blend.cases(part.requests):
                indices, empty = part.batch.indices[rows], part.requests.histories.lengths[rows] == 0
                fallback = trending(part.requests.take(rows[empty]))
                for name, (first, second) in variants.items():
                    in_second = torch.from_numpy(halves[indices] == 1)[:, None]
                    scores = case.scores(torch.where(in_second, second.of(case.facts), first.of(case.facts)))
                    scores[torch.from_numpy(empty)] = fallback
                    ranks[name][indices] = part.ranks(scores, rows)
        return ranks

    def _examples(self, blend: Blend) -> tuple[Examples, np.ndarray]:
        """For the targets that a blend could find, and their indices."""
        dataset, count = self.dataset, len(self.targets)
        # An item with no training event is in the catalogue only because it is held out, which the fit must not learn.
        # In a time split, items yet to come must not so much as move the columns.
        learnable = dataset.exists_after < self.targets.times.max() if dataset.in_time else dataset.popularity > 0
        uniform = torch.from_numpy(np.random.default_rng(0).random((count, _UNIFORM)))
        size, found = 1 + _BEST_OVERALL + _BEST_BY_SIGNAL * len(blend.signals) + _UNIFORM, np.zeros(count, dtype=bool)
        whole = Examples(
            torch.empty(count, blend.facts.count),
            torch.empty(count, len(blend.defaults), size),
            torch.empty(count, size),
        )
        for part in self._parts(with_model="model" in blend.signals):
            span, targets = part.requests.span, torch.from_numpy(part.batch.columns)
            for rows, case in blend.cases(part.requests):
                allowed, indices = part.handicap[rows] == 0, part.batch.indices[rows]
                if not dataset.in_time:
                    own = part.requests.take(rows).own_items()
                    allowed &= torch.from_numpy(learnable[span] | own)
                pool = torch.from_numpy(np.flatnonzero(learnable[span] | (not dataset.in_time)))
                found[indices] = allowed[range(len(rows)), targets[rows]].numpy() & (
                    part.requests.histories.lengths[rows] > 0
                )
                if len(pool):
                    columns, offsets = _rivals(blend, case, allowed, pool, targets[rows], uniform[indices])
                    whole.facts[indices], whole.offsets[indices] = torch.from_numpy(case.facts), offsets
                    whole.values[indices] = case.values(columns)
        kept = np.flatnonzero(found)
        for place, index in enumerate(kept.tolist()):  # in place, since a copy would double the peak of memory
            whole.values[place] = whole.values[index]
        return Examples(whole.facts[kept], whole.values[: len(kept)], whole.offsets[kept]), kept


def _rivals(
    blend: Blend, case: Case, allowed: Tensor, pool: Tensor, targets: Tensor, uniform: Tensor
) -> tuple[Tensor, Tensor]:
    """Each target's column and its rivals' among `pool`, with the log of how many items each stands for."""
    weights, left = blend.default_weights.of(case.facts), torch.where(allowed, 0.0, -torch.inf)
    left.scatter_(1, targets[:, None], -torch.inf)
    narrowed = (lambda x: x.index_select(1, pool)) if len(pool) < left.shape[1] else (lambda x: x)
    left, each = narrowed(left), [narrowed(case.scores(weights, name)) for name in blend.signals]
    chosen, offsets = [], [torch.zeros(len(targets), 1)]
    for scores, count in [(torch.stack(each).sum(0), _BEST_OVERALL), *((scores, _BEST_BY_SIGNAL) for scores in each)]:
        best = scores.add_(left).topk(min(count, len(pool)), sorted=False).indices
        offsets.append(torch.nn.functional.pad(left.gather(1, best), (0, count - best.shape[1]), value=-torch.inf))
        chosen.append(torch.nn.functional.pad(best, (0, count - best.shape[1])))
        left.scatter_(1, best, -torch.inf)
    chosen.append(drawn := (uniform * len(pool)).long())
    offsets.append(left.gather(1, drawn) + np.log(len(pool) / _UNIFORM))
    return torch.cat([targets[:, None], pool[torch.cat(chosen, dim=1)]], dim=1), torch.cat(offsets, dim=1)


def calibrate(scorer: Scorer, each_signal: bool = True) -> dict[str, Any]:
    """Leave the fitted state in the scorer's model, and give the blend's figures. A new Scorer will use it."""
    if not scorer.live:
        return {}
    calibration = Calibration(scorer)
    state = calibration.with_trend_half_life()
    if scorer.model.live_list == "repeat":
        state = calibration.with_repeat_half_life(state)
    scorer.model.signal_state, figures = calibration.with_weights(state, each_signal)
    return figures
