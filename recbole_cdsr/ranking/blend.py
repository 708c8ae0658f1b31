"""The ranker: a weighted sum of the signals' features, with weights that depend on the request."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.datasets.sorting import starts_of_runs
from recbole_cdsr.ranking.clock import Clock
from recbole_cdsr.ranking.context import Context
from recbole_cdsr.ranking.request import Requests, Scores, Source
from recbole_cdsr.ranking.signals.evidence import Evidence, Signal
from recbole_cdsr.ranking.sources.network import NetworkSource
from recbole_cdsr.ranking.weights import Weights

_ROWS_AT_ONCE, _CELLS_AT_ONCE, _STEP_CELLS_AT_ONCE = 64, 2**21, 2**19


@dataclass(frozen=True)
class Features:
    """All that is known of a few requests and their candidates, ready to be weighed."""

    context: np.ndarray
    evidence: dict[str, Evidence]
    columns: dict[str, slice]
    width: int

    def scores(self, weights: Tensor, only: str | None = None, start: Tensor | None = None) -> Tensor:
        """Of all signals, or `only` one. They are added to any `start`, in place."""
        scores = torch.zeros(len(self.context), self.width) if start is None else start
        for name in [only] if only else self.evidence:
            self.evidence[name].add_to(scores, weights[:, self.columns[name]])
        return scores

    def at(self, columns: Tensor) -> Tensor:
        """[B, features, K] the values for each request's own K candidates."""
        return torch.cat([evidence.at(columns) for evidence in self.evidence.values()], dim=1)


class Blend:
    def __init__(
        self,
        signals: dict[str, Signal],
        context: Context,
        weights: Weights | None,
        network: NetworkSource,
        trending: Source,
        clock: Clock | None,
    ) -> None:
        """`weights` of None stand for the defaults. A request without a history gets the `trending` list."""
        self.signals, self.context = signals, context
        self._network, self._trending, self._clock = network, trending, clock
        defaults: dict[str, float] = {}
        self.columns: dict[str, slice] = {}
        """Each signal's columns among the weights."""
        for name, signal in signals.items():
            self.columns[name] = slice(len(defaults), len(defaults) + len(signal.features))
            defaults |= {f"{name}.{feature}": weight for feature, weight in signal.features.items()}
        self.features = list(defaults)
        """The name of each column, such as `trend.burst_0`."""
        self.default_weights = Weights.constant(np.array([*defaults.values()]), len(context.features))
        self.weights = weights or self.default_weights

    def __call__(self, requests: Requests) -> Scores:
        requests = self.with_model_scores(requests)
        has_history = requests.has_history
        scores = torch.zeros(len(requests), requests.width)
        for rows, features in self.features_of(requests, np.flatnonzero(has_history)):
            scores[rows] = features.scores(self.weights.of(features.context), start=scores[rows])
        if not has_history.all():
            new_users = np.flatnonzero(~has_history)
            scores[new_users] = self._trending(requests.take(new_users)).values
        return Scores(scores, has_history)

    def with_model_scores(self, requests: Requests) -> Requests:
        """A network is quickest on all requests at once, and the signals on a few at a time."""
        if "model" not in self.signals:
            return requests
        found, sample = self._network.standard_scores(requests), requests.candidates.sample
        if found is None:
            return replace(requests, model_scores=torch.zeros(len(requests), requests.width))
        scores = found.of_all() if sample is None else found.of_sample(torch.from_numpy(sample).to(found.rows.device))
        return replace(requests, model_scores=scores.cpu())

    def features_of(self, requests: Requests, chosen: np.ndarray) -> Iterator[tuple[np.ndarray | slice, Features]]:
        """Of the chosen rows, a few at a time. Where the requests have no model scores, the model is silent."""
        model_is_silent = "model" in self.signals and requests.model_scores is None
        for rows in self._in_small_groups(requests, chosen):
            group = requests.take(rows)
            evidence = {name: signal(group) for name, signal in self.signals.items()}
            yield rows, Features(self.context(group, model_is_silent), evidence, self.columns, requests.width)

    def _in_small_groups(self, requests: Requests, chosen: np.ndarray) -> Iterator[np.ndarray | slice]:
        """In order of time. A group has so few rows, and so few steps of the clock, that it takes little memory."""
        in_time = chosen[requests.times[chosen].argsort(kind="stable")]
        steps = np.zeros(len(in_time))
        if self._clock and requests.candidates.sample is None:  # each step has trends for the whole domain
            steps = requests.times[in_time] // self._clock.step
        step_numbers = np.cumsum(starts_of_runs(steps))
        most_rows = min(_ROWS_AT_ONCE, 1 + _CELLS_AT_ONCE // requests.width)
        further_steps = _STEP_CELLS_AT_ONCE // requests.width
        start = 0
        while start < len(in_time):
            end = step_numbers.searchsorted(step_numbers[start] + further_steps, side="right")
            rows = in_time[start : min(end, start + most_rows)]
            are_consecutive = (np.diff(rows) == 1).all()
            yield slice(int(rows[0]), int(rows[-1]) + 1) if are_consecutive else rows  # a slice copies nothing
            start += len(rows)
