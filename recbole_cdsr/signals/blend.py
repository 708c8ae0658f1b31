"""A weighted sum of signals, with weights that depend on the request."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.data.sequences import offsets_of
from recbole_cdsr.datasets.sorting import starts_of_runs
from recbole_cdsr.signals.base import Evidence, Requests, Signal
from recbole_cdsr.signals.facts import Facts
from recbole_cdsr.signals.weights import Weights

_ROWS_AT_ONCE, _CELLS_AT_ONCE, _STEP_CELLS_AT_ONCE = 64, 2**21, 2**19


@dataclass(frozen=True)
class Case:
    """All that the signals say of some requests, ready to be weighed."""

    facts: np.ndarray
    evidence: dict[str, Evidence]
    places: dict[str, slice]
    width: int

    def scores(self, weights: Tensor, only: str | None = None, start: Tensor | None = None) -> Tensor:
        """Added to any `start`, in place."""
        scores = torch.zeros(len(self.facts), self.width) if start is None else start
        for name in [only] if only else self.evidence:
            self.evidence[name].add_to(scores, weights[:, self.places[name]])
        return scores

    def values(self, columns: Tensor) -> Tensor:
        return torch.cat([evidence.at(columns) for evidence in self.evidence.values()], dim=1)


class Blend:
    def __init__(self, signals: dict[str, Signal], facts: Facts) -> None:
        self.signals, self.facts = signals, facts
        bounds = offsets_of(np.array([len(signal.defaults) for signal in signals.values()])).tolist()
        self.places = {name: slice(*bounds[index : index + 2]) for index, name in enumerate(signals)}
        """Each signal's columns among the weights."""
        self.defaults = np.concatenate([signal.defaults for signal in signals.values()])
        self.default_weights = Weights.constant(self.defaults, facts.count)

    def cases(self, requests: Requests, chosen: np.ndarray) -> Iterator[tuple[np.ndarray | slice, Case]]:
        """The chosen rows in order of time, so few at once that their scores and trends take little memory."""
        order, timeline = chosen[requests.times[chosen].argsort(kind="stable")], self.facts.timeline
        is_whole = requests.candidates.sample is None
        steps = requests.times[order] // timeline.clock.step if timeline and is_whole else np.zeros(len(order))
        changes, start = np.cumsum(starts_of_runs(steps)), 0
        most = min(_ROWS_AT_ONCE, 1 + _CELLS_AT_ONCE // requests.width)
        while start < len(order):
            end = changes.searchsorted(changes[start] + _STEP_CELLS_AT_ONCE // requests.width, side="right")
            own = order[start : min(end, start + most)]
            rows = slice(int(own[0]), int(own[-1]) + 1) if (np.diff(own) == 1).all() else own  # a slice copies nothing
            part = requests.take(rows)
            evidence = {name: signal(part) for name, signal in self.signals.items()}
            is_silent = "model" in self.signals and part.model_scores is None
            yield rows, Case(self.facts(part, is_silent), evidence, self.places, requests.width)
            start += len(own)

    def scores(self, requests: Requests, weights: Weights) -> Tensor:
        """The rows of empty histories are left for the caller to fill."""
        scores = torch.zeros(len(requests), requests.width)
        for rows, case in self.cases(requests, np.flatnonzero(requests.histories.lengths)):
            scores[rows] = case.scores(weights.of(case.facts), start=scores[rows])
        return scores
