"""What everyone has been choosing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.ranking.decayed_counts import DecayedCounts, sharing_counts
from recbole_cdsr.ranking.index import EventIndex, Version
from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.signals.evidence import numbered

_FLOOR, _HALF_LIVES = 0.1, 5


@dataclass(frozen=True)
class _Levels:
    """Each is [features, B or 1, width]. Squares and bursts follow from the levels, and are made only if needed."""

    levels: Tensor
    others: Tensor  # newness, and any levels of targets

    @cached_property
    def values(self) -> Tensor:
        levels, count = self.levels, len(self.levels)
        sizes = [count, count, count - 2, len(self.others)]
        values = levels.new_empty(sum(sizes), *levels.shape[1:])
        own, squares, bursts, others = values.split(sizes)
        own.copy_(levels)
        torch.mul(levels, levels, out=squares).mul_(0.125)
        shorter, longer = levels[:-2], levels[2:]
        torch.sub(shorter, longer, out=bursts).add_(1).relu_().mul_(shorter.clamp(max=1))
        others.copy_(self.others)
        return values

    def at(self, columns: Tensor) -> "_Levels":
        def gathered(values: Tensor) -> Tensor:
            return values.expand(-1, len(columns), -1).gather(2, columns.expand(len(values), -1, -1))

        return _Levels(gathered(self.levels), gathered(self.others))


@dataclass(frozen=True)
class TrendEvidence:
    parts: list[tuple[slice, _Levels]]
    """For each run of requests that share their counts."""

    def add_to(self, scores: Tensor, weights: Tensor) -> None:
        beyond_levels = bool(weights[:, _HALF_LIVES:].any())  # the default weights need nothing else
        for rows, part in self.parts:
            values = part.values if beyond_levels else part.levels
            own_weights = weights[rows, : len(values)]
            if values.shape[1] == 1:
                scores[rows].addmm_(own_weights, values[:, 0])
            else:
                for value, weight in zip(values, own_weights.T, strict=True):
                    scores[rows].addcmul_(value, weight[:, None])

    def at(self, columns: Tensor) -> Tensor:
        found = [part.at(columns[rows]) for rows, part in self.parts]
        levels = torch.cat([part.levels for part in found], dim=1)
        others = torch.cat([part.others for part in found], dim=1)
        return _Levels(levels, others).values.transpose(0, 1)


class Trend:
    def __init__(self, index: EventIndex) -> None:
        half_lives = index.clock.half_lives(_HALF_LIVES)
        self._index, self._step = index, index.clock.step
        self._counts = DecayedCounts(index, half_lives)
        self._newness = DecayedCounts(index, half_lives[[1, 3]], lambda events: index.is_first_of_item[events])
        self._of_targets = None
        self.features = {
            **numbered("level", _HALF_LIVES, 0.12),  # log(1 + decayed count / 0.1)
            **numbered("level_squared", _HALF_LIVES, 0.0),
            **numbered("burst", _HALF_LIVES - 2, 0.0),  # how near a level comes to the one two half-lives longer
            **numbered("newness", 2, 0.0),  # the item's first event, decayed
        }
        if index.is_target is not None:
            self._of_targets = DecayedCounts(index, half_lives[[2, 4]], self._are_targets)
            self.features |= numbered("level_of_targets", 2, 0.0)  # of purchases, say, without the views
        self._latest: dict[int, tuple[int, Version, _Levels]] = {}
        """Each domain's last step with its levels, since a server is asked about one step again and again."""

    def __call__(self, requests: Requests) -> TrendEvidence:
        runs = sharing_counts(requests, self._step)
        return TrendEvidence([(rows, self._levels(requests.take(rows))) for rows in runs])

    def _are_targets(self, events: np.ndarray) -> np.ndarray:
        assert self._index.is_target is not None
        return self._index.is_target[events]

    def _levels(self, requests: Requests) -> _Levels:
        if requests.candidates.sample is not None:
            return self._counted(requests)
        step = int(requests.times[0]) // self._step
        latest = self._latest.get(requests.domain)
        if latest is None or latest[0] != step or not self._index.is_same_before(step * self._step, latest[1]):
            latest = self._latest[requests.domain] = step, self._index.version, self._counted(requests)
        return latest[2]

    def _counted(self, requests: Requests) -> _Levels:
        others = self._newness(requests).clamp_(min=1e-9)  # tiny numbers would be denormal, and slow in every product
        if self._of_targets:
            others = torch.cat([others, _as_levels(self._of_targets(requests))])
        return _Levels(_as_levels(self._counts(requests)), others)


def _as_levels(counts: Tensor) -> Tensor:
    return counts.mul_(1 / _FLOOR).add_(1).log_()
