"""Spreading the work on whole item tables over several steps: the optimiser's, the moving average's and the graph's."""

import math
from typing import Any

import numpy as np
from torch import nn

from recbole_cdsr.config.settings import RunSettings
from recbole_cdsr.data.dataloader import TrainDataLoader
from recbole_cdsr.model.graph import Graph
from recbole_cdsr.model.item_encoder import ItemEncoder, ItemWeights

# With so many rows for each target, the table takes about a third of the time. An edge costs a part of a row.
_ROWS_FOR_EACH_TARGET, _EDGES_AS_A_ROW = 20, 8
_FEWEST_IN_AN_EPOCH = 8
# Beyond this, Adam's moments would have next to no memory, and one decay could wipe out a row.
_MOST_STOOD_FOR = 16


def item_parameters(model: nn.Module) -> list[nn.Parameter]:
    """The weights with a row for each item, and all others that make an item encoder's table."""
    parts = (part for part in model.modules() if isinstance(part, ItemEncoder | ItemWeights))
    return list(dict.fromkeys(parameter for part in parts for parameter in part.parameters()))


def item_update_spans(settings: RunSettings, model: Any, train_data: Any) -> list[int]:
    """For each step of an epoch, how many steps' gradients the items' weights take in it. The last takes some."""
    steps = len(train_data)
    if settings.item_update_step != "auto":
        updates = math.ceil(steps / settings.item_update_step)
    elif isinstance(train_data, TrainDataLoader):
        updates = min(steps, max(_affordable_updates(model, train_data), _FEWEST_IN_AN_EPOCH))
    else:
        updates = steps
    return _spread(updates, steps)


def _affordable_updates(model: Any, train_data: TrainDataLoader) -> int:
    """In an epoch."""
    edges = max((len(part.weights) for part in model.modules() if isinstance(part, Graph)), default=0)
    rows = model.catalogue.n_items + edges / _EDGES_AS_A_ROW
    targets = int((train_data.ends - train_data.starts).sum())
    return round(_ROWS_FOR_EACH_TARGET * targets / rows)


def _spread(updates: int, steps: int) -> list[int]:
    """The spans of so many updates at even distances.

    >>> _spread(updates=3, steps=7)
    [0, 2, 0, 2, 0, 0, 3]
    """
    ends = np.arange(1, updates + 1) * steps // max(updates, 1)
    spans = np.zeros(steps, dtype=int)
    spans[ends - 1] = np.diff(ends, prepend=0)
    return spans.tolist()


def steps_stood_for(spans: list[int]) -> float:
    """By each item update, as the optimiser is to take it."""
    updates = sum(span > 0 for span in spans)
    return min(len(spans) / max(updates, 1), _MOST_STOOD_FOR)
