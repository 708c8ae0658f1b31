"""Fitting a ranker's weights to examples, by Adam."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.ranking.ranker import Ranker, scores_of_sums
from recbole_cdsr.training.calibration.examples import Examples

UNITS = 32
_LARGEST_BATCH, _LEAST_SCALE, _ROWS_AT_ONCE = 128, 0.1, 512
_LOOSE_LINEAR, _LOOSE_HIDDEN = 16, 3


class Schedule(NamedTuple):
    epochs: float
    fewest_steps: int
    """So that few examples are fitted to the end too."""
    learning_rate: float
    pull: float
    """Towards the starting weights, as the precision of a normal prior. The more examples, the less it counts."""


def with_hidden_units(defaults: Ranker, examples: list[Examples]) -> Ranker:
    """A start for a fit, which scores as the `defaults` do. Its features are standardised on the examples.

    The means are those of the first examples. So the features of a model that is silent there stay at 0 when it is.
    """
    moments = [_moments(each) for each in examples]
    mean = moments[0][0]
    deviations = np.max([deviation for _, deviation in moments], axis=0)
    scale = np.where(deviations > 0, np.maximum(deviations, _LEAST_SCALE), 1)
    gates = np.random.default_rng(0).normal(size=(UNITS, len(mean))) / math.sqrt(len(mean))
    weights = np.vstack([defaults.weights[0] * scale, gates, np.zeros_like(gates)])
    mean[len(defaults.item_features)] = 0  # the constant stays 1, and so gives each unit its bias
    return replace(defaults, low=mean, high=mean, mean=mean, scale=scale, weights=weights)


def descended(
    start: Ranker,
    examples: Examples,
    schedule: Schedule,
    silent: np.ndarray | None = None,
    loose: np.ndarray | None = None,
    fixed: np.ndarray | None = None,
) -> Ranker:
    """The features that `silent` marks get no weight. Those that are `loose` move further and more easily.

    `fixed` marks single weights, which stay as they are.
    """
    ease = np.ones(start.weights.shape)
    if loose is not None:
        ease[0, loose], ease[1:, loose] = _LOOSE_LINEAR, _LOOSE_HIDDEN
    if fixed is not None:
        ease[fixed] = 0
    if not examples.has_levels:  # these have no gradient but rounding errors, which Adam would follow
        ease[0, len(start.item_features) :] = 0
    if silent is not None:
        start = replace(start, weights=start.weights * ~silent)
        ease[:, silent] = 0
    if not examples.target_count:
        return start
    moves = _best_moves(start, torch.from_numpy(ease).float(), examples, schedule)
    return _with_bounds_for(replace(start, weights=start.weights + moves.numpy() * ease), examples)


def between(start: Ranker, end: Ranker, share: float) -> Ranker:
    """This share of the way from one to the other. Both must come from one fit, so that their hidden units match."""
    return replace(end, weights=start.weights + share * (end.weights - start.weights))


@torch.enable_grad()
def _best_moves(start: Ranker, ease: Tensor, examples: Examples, schedule: Schedule) -> Tensor:
    """A weight is its start + its ease × its move."""
    weights, mean, scale = (torch.from_numpy(each).float() for each in (start.weights, start.mean, start.scale))
    moves = torch.zeros_like(weights, requires_grad=True)
    optimiser = torch.optim.Adam([moves], betas=(0.9, 0.99))
    batches, target_count = _batches(len(examples), schedule), examples.target_count
    for step, rows in enumerate(batches):
        optimiser.param_groups[0]["lr"] = schedule.learning_rate * (1 - step / len(batches))
        batch = examples.take(rows)
        scores = scores_of(batch, (weights + ease * moves) / scale, mean)
        of_all_examples = batch.loss(scores) * len(examples) / len(batch)
        loss = (of_all_examples + schedule.pull / 2 * moves.square().sum()) / target_count
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return moves.detach()


def scores_of(examples: Examples, weights: Tensor, mean: Tensor) -> Tensor:
    """[N, K] as a ranker gives them. `weights` take features that are centred, but not scaled."""
    count = examples.of_items.shape[2]
    of_requests = examples.of_requests @ weights[:, count:].T - weights @ mean
    return scores_of_sums(examples.of_items.float() @ weights[:, :count].T + of_requests[:, None])


def _batches(count: int, schedule: Schedule) -> list[Tensor]:
    size = min(count, _LARGEST_BATCH)
    steps = max(math.ceil(schedule.epochs * count / size), schedule.fewest_steps)
    random = torch.Generator().manual_seed(0)
    order = torch.cat([torch.randperm(count, generator=random) for _ in range(math.ceil(steps * size / count))])
    return list(order[: steps * size].split(size))


def _moments(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and standard deviation, among the candidates of some of the examples."""
    some = examples.take(slice(None, None, math.ceil(len(examples) / _ROWS_AT_ONCE)))
    tables = some.of_items[some.stands_for > 0].float(), examples.of_requests
    deviations, means = zip(*(torch.std_mean(table, 0, correction=0) for table in tables), strict=True)
    return torch.cat(means).double().numpy(), torch.cat(deviations).double().numpy()


def _with_bounds_for(ranker: Ranker, examples: Examples) -> Ranker:
    """They widen to the range of these examples' features."""
    ranges = [block.flatten(0, 1).float().aminmax(dim=0) for block in examples.of_items.split(_ROWS_AT_ONCE)]
    low = torch.cat([torch.stack([each.min for each in ranges]).amin(0), examples.of_requests.amin(0)])
    high = torch.cat([torch.stack([each.max for each in ranges]).amax(0), examples.of_requests.amax(0)])
    return replace(ranker, low=np.minimum(ranker.low, low.numpy()), high=np.maximum(ranker.high, high.numpy()))
