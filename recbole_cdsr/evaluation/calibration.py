"""What signals learn from validation targets: the lists' half-lives and the blend's weights."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from recbole_cdsr.evaluation.blend_examples import examples_of
from recbole_cdsr.evaluation.metrics import per_target
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.evaluation.validation_sample import ValidationSample
from recbole_cdsr.signals import repeats
from recbole_cdsr.signals.blend import Blend
from recbole_cdsr.signals.lists import TrendingList, with_own_items_first
from recbole_cdsr.signals.live import SignalState
from recbole_cdsr.signals.trend import DecayedCounts, sharing_counts
from recbole_cdsr.signals.weights import Examples, SoftmaxFit, Weights

FEWEST_TARGETS = 100
_TREND_HALF_LIVES, _CELLS_AT_ONCE = 11, 2**20
# The prior's precisions. With training targets, what they alone show must carry over to the others.
_AROUND_DEFAULTS, _AROUND_FITTED, _WITH_TRAINING_TARGETS = (3.0, 100.0), (90.0, 3000.0), (0.5, 400.0)
_TRUST_IN_AN_AGEING_MODEL = (0.25, 0.5, 0.75, 1.0)

# Fitted on all users, on the first half of them, and on the second.
Fits = list[Weights]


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


def _count(groups: list[list[Examples]]) -> int:
    return sum(len(block.facts) for group in groups for block in group)


class Calibration:
    def __init__(self, scorer: Scorer) -> None:
        assert scorer.live
        self.live, self.dataset, self.sample = scorer.live, scorer.dataset, ValidationSample(scorer)

    def _best(self, choices: np.ndarray, ranks: np.ndarray) -> float:
        return float(choices[np.argmax([*map(self.sample.score, ranks)])])

    def with_trend_half_life(self) -> SignalState:
        state, timeline = self.live.state, self.live.timeline
        if not timeline or len(self.sample) < FEWEST_TARGETS:
            return state
        choices = timeline.clock.half_lives(_TREND_HALF_LIVES)
        counts, ranks = DecayedCounts(timeline, choices), np.empty((len(choices), len(self.sample)))
        for part in self.sample.parts():
            longest = 1 + _CELLS_AT_ONCE // len(choices) // part.requests.width
            for shared in sharing_counts(part.requests, timeline.clock.step):
                scores = counts(part.requests.take(shared)).clamp_(min=1e-30)
                for start in range(shared.start, shared.stop, longest):
                    rows = slice(start, min(start + longest, shared.stop))
                    own = scores if scores.shape[1] == 1 else scores[:, rows]
                    ranks[:, part.batch.indices[rows]] = part.ranks(own, rows)
        return replace(state, trend_half_life=self._best(choices, ranks))

    def with_repeat_half_life(self, state: SignalState) -> SignalState:
        if all(self.dataset.exclude_seen) or len(self.sample) < FEWEST_TARGETS:
            return state
        choices, trending = repeats.HALF_LIVES, self.live.trending_list(state.trend_half_life)
        ranks = np.empty((len(choices), len(self.sample)))
        for part in self.sample.parts():
            scores = trending(part.requests)
            for own, choice in zip(ranks, choices, strict=True):  # each choice writes over the same items
                own[part.batch.indices] = part.ranks(with_own_items_first(scores, part.requests, choice))
        return replace(state, repeat_half_life=self._best(choices, ranks))

    def with_weights(self, state: SignalState, each_signal: bool) -> tuple[SignalState, dict[str, Any]]:
        """The blend's weights, and its figures for result.json: with `each_signal`, also what each one adds."""
        if not (blend := self.live.blend):
            return state, {}
        if not (sample := self.sample):
            return replace(state, weights=blend.default_weights), {}
        ages = self.dataset.in_time and "model" in blend.signals
        judged = list(blend.signals) if each_signal and len(blend.signals) > 1 else []
        whole, without, count = self._fits(blend, judged or ["model"] * ages)
        trusted = {1.0: whole}
        if ages and count:
            pairs = list(zip(without["model"], whole, strict=True))
            trusted = {
                trust: [start.towards(end, trust) for start, end in pairs] for trust in _TRUST_IN_AN_AGEING_MODEL
            }
        variants = [*trusted.values(), *(without[name] for name in judged)]
        ranks = self._crossed(blend, self.live.trending_list(state.trend_half_life), variants)
        choice, all_signals = (
            self._first_near_the_best(ranks[: len(trusted)]),
            sample.by_domain(ranks[len(trusted) - 1]),
        )
        worth = {
            name: {domain: all_signals[domain] - value for domain, value in sample.by_domain(own).items()}
            for name, own in zip(judged, ranks[len(trusted) :], strict=True)
        }
        return replace(state, weights=variants[choice][0]), {
            "fitted_on": count,
            "metric": sample.metric,
            "cross_validated": sample.by_domain(ranks[choice]),
            "worth": worth,
            "trust_in_model": list(trusted)[choice],
        }

    def with_weights_moved(self) -> tuple[SignalState, int]:
        """The blend's weights, fitted again from what they are, and the number of targets. Too few leave them alone."""
        state, blend = self.live.state, self.live.blend
        assert blend and state.weights
        groups = examples_of(self.sample, blend)
        if (count := _count(groups)) < FEWEST_TARGETS:
            return state, 0
        return replace(state, weights=SoftmaxFit(groups, state.weights, _AROUND_FITTED).on_all()), count

    def _fits(self, blend: Blend, left_out: list[str]) -> tuple[Fits, dict[str, Fits], int]:
        """With all signals, without each of some, and the number of targets. Too few leave the defaults."""
        groups = examples_of(self.sample, blend)
        if (count := _count(groups)) < FEWEST_TARGETS:
            defaults = blend.default_weights
            return [defaults] * 3, {name: [defaults.without(blend.places[name])] * 3 for name in left_out}, 0
        if with_training := "repeats" in blend.signals and not self.dataset.in_time:
            # One target for each user may always be the same step of a routine, such as the cart before a purchase.
            earlier = examples_of(ValidationSample(self.sample.scorer, of_training=True), blend)
            groups = [own + more for own, more in zip(groups, earlier, strict=True)]
        fit = SoftmaxFit(groups, blend.default_weights, _WITH_TRAINING_TARGETS if with_training else _AROUND_DEFAULTS)
        return fit(), {name: fit(blend.places[name]) for name in left_out}, count

    def _crossed(self, blend: Blend, trending: TrendingList, variants: list[Fits]) -> np.ndarray:
        """Each variant's ranks, where a user's targets get the weights that were fitted on the other half of users."""
        ranks = np.empty((len(variants), len(self.sample)))
        for part in self.sample.parts(with_model="model" in blend.signals):
            requests, indices = part.requests, part.batch.indices
            if len(new := np.flatnonzero(requests.histories.lengths == 0)):
                ranks[:, indices[new]] = part.ranks(trending(requests.take(new)), new)
            for rows, case in blend.cases(requests, np.flatnonzero(requests.histories.lengths)):
                in_second = torch.from_numpy(self.sample.halves[indices[rows]] == 1)[:, None]
                for own, (_, for_second, for_first) in zip(ranks, variants, strict=True):
                    weights = torch.where(in_second, for_second.of(case.facts), for_first.of(case.facts))
                    own[indices[rows]] = part.ranks(case.scores(weights), rows)
        return ranks

    def _first_near_the_best(self, ranks: np.ndarray) -> int:
        """Within one standard error. A model is older at any later request, so it gets no trust beyond that."""
        scores, values = np.array([*map(self.sample.score, ranks)]), per_target(self.sample.metric, ranks)
        errors = (values - values[scores.argmax()]).std(1) / np.sqrt(ranks.shape[1])
        return int(np.argmax(scores >= scores.max() - errors))
