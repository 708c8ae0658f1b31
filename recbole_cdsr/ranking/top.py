"""Each row's best columns."""

import math

import numpy as np
import torch
from torch import Tensor

_SMALLEST_GROUP = 12
MOST_SCANNED = 2**15
"""Vectors are compared with so many items of a domain at most, which bounds a request's cost."""


def scanned_items(have_vectors: np.ndarray, popularity: np.ndarray) -> np.ndarray:
    """Which items of a domain a source of vectors may propose. In a large one, those with most training events."""
    items = np.flatnonzero(have_vectors)
    if len(items) <= MOST_SCANNED:
        return items
    most_popular = items[np.argsort(-popularity[items], kind="stable")[:MOST_SCANNED]]
    return np.sort(most_popular[popularity[most_popular] > 0])


def top(scores: Tensor, count: int, in_order: bool = True) -> tuple[Tensor, Tensor]:
    """`scores.topk`, which is slow on wide rows. The best lie in those groups of columns whose maxima are the best."""
    rows, width = scores.shape
    size = math.isqrt(width // count)
    if size < _SMALLEST_GROUP:
        return scores.topk(min(count, width), sorted=in_order)
    groups = width // size
    # Group g has the columns g, g + groups, g + 2 × groups and so on.
    maxima = scores[:, : size * groups].unflatten(1, (size, groups)).amax(1)
    best_groups = maxima.topk(count, sorted=False).indices
    in_best_groups = best_groups[:, :, None] + torch.arange(size, device=scores.device) * groups
    in_no_group = torch.arange(size * groups, width, device=scores.device)
    columns = torch.cat([in_best_groups.flatten(1), in_no_group.expand(rows, -1)], dim=1)
    values, places = scores.gather(1, columns).topk(count, sorted=in_order)
    return values, columns.gather(1, places)
