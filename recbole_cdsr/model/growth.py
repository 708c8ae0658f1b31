"""Carrying a model's weights over to another catalogue."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.id_map import LEFT_BEHIND, IdMap
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.isolation import new_model_on
from recbole_cdsr.model.item_encoder import EventEncoder, TextPart, item_weights


def carried_over(
    model: CDSRModel,
    config: LayeredConfig,
    dataset: CDSRDataset,
    item_map: IdMap,
    graph: scipy.sparse.csr_array | None = None,
) -> CDSRModel:
    """The model, built on `dataset`, to whose item ids `item_map` leads from the model's own.

    Any other item starts from the mean weights of its neighbours in `graph` that have some, or else from zero.
    """
    built = new_model_on(config, dataset).eval()
    if not model.needs_training:
        return built
    weights, wanted, old_spans = model.state_dict(), built.state_dict(), item_weights(model)
    for name, span in item_weights(built).items():
        ids = item_map.new_ids[old_spans[name]]
        rows = np.where(ids == LEFT_BEHIND, LEFT_BEHIND, ids - span.start)
        own_graph = None if graph is None else graph[span, span]
        weights[name] = _moved(weights[name], rows, len(wanted[name]), own_graph)
    for name, part in model.named_modules():
        if isinstance(part, EventEncoder) and part.types is not None:
            rows = np.array([dataset.event_types.index(kind) for kind in part.names])
            weights[f"{name}.types"] = _moved(part.types.detach(), rows, len(dataset.event_types), None)
    for name in wanted.keys() - weights.keys():
        # The data has gained text or event types. Their weights start at zero, and so change no score.
        weights[name] = torch.zeros_like(wanted[name])
    for name, value in wanted.items():
        if value.shape != weights[name].shape:
            raise CDSRError(f"{model.name} cannot take new items or users: its weight {name} is not in an ItemEncoder.")
    built.load_state_dict(weights)
    return built


def read_text_again(model: CDSRModel, dataset: CDSRDataset) -> None:
    """For a data set with the model's item ids, some of which have another text."""
    for part in model.modules():
        if isinstance(part, TextPart):
            part.read(dataset)
        if isinstance(part, CDSRModel):
            part.forget_what_was_kept()


def _moved(weights: Tensor, new_rows: np.ndarray, size: int, graph: scipy.sparse.csr_array | None) -> Tensor:
    stays = new_rows != LEFT_BEHIND
    table = np.zeros((size, weights.shape[1]), dtype=np.float32)
    table[new_rows[stays]] = weights.cpu().numpy()[stays]
    if graph is not None:
        is_filled = np.zeros(size, dtype=bool)
        is_filled[new_rows[stays]] = True
        edges = graph[np.flatnonzero(~is_filled)]
        totals = edges @ is_filled.astype(np.float32)
        table[~is_filled] = edges @ table / totals.clip(min=1e-9)[:, None]
    return torch.from_numpy(table)
