"""Each row's best columns."""

import math

import torch
from torch import Tensor

_SMALLEST_GROUP = 12


def top(scores: Tensor, count: int, in_order: bool = True) -> tuple[Tensor, Tensor]:
    """`scores.topk`, which is slow on wide rows. The best lie in those groups of columns whose maxima are the best."""
    rows, width = scores.shape
    if (size := math.isqrt(width // count)) < _SMALLEST_GROUP:
        return scores.topk(min(count, width), sorted=in_order)
    groups = width // size
    best = scores[:, : size * groups].unflatten(1, (size, groups)).amax(1).topk(count, sorted=False).indices
    steps, rest = (
        torch.arange(size, device=best.device) * groups,
        torch.arange(size * groups, width, device=best.device),
    )
    columns = torch.cat([(best[:, :, None] + steps).flatten(1), rest.expand(rows, -1)], dim=1)
    values, places = scores.gather(1, columns).topk(count, sorted=in_order)
    return values, columns.gather(1, places)
