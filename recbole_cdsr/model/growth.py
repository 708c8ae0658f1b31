"""Carrying a model's weights over to another catalogue."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.isolation import new_model_on
from recbole_cdsr.model.item_encoder import EventEncoder, item_weights


def carried_over(
    model: CDSRModel,
    config: LayeredConfig,
    dataset: CDSRDataset,
    new_ids: np.ndarray,
    graph: scipy.sparse.csr_array | None = None,
) -> CDSRModel:
    """The model, built on `dataset`, where its item id i is `new_ids[i]`, or is left behind if that is -1.

    Any other item starts from the mean weights of its neighbours in `graph` that have some, or else from zero.
    """
    built = new_model_on(config, dataset).eval()
    built.signal_state = model.signal_state
    if not model.needs_training:
        return built
    weights, wanted, old_spans = model.state_dict(), built.state_dict(), item_weights(model)
    for name, span in item_weights(built).items():
        ids, own_graph = new_ids[old_spans[name]], None if graph is None else graph[span, span]
        weights[name] = _moved(weights[name], np.where(ids < 0, -1, ids - span.start), len(wanted[name]), own_graph)
    for name, part in model.named_modules():
        if isinstance(part, EventEncoder) and part.types is not None:
            places = np.array([dataset.event_types.index(kind) for kind in part.names])
            weights[f"{name}.types"] = _moved(part.types.detach(), places, len(dataset.event_types), None)
    if unfit := [name for name, value in wanted.items() if value.shape != weights[name].shape]:
        raise CDSRError(f"{model.name} cannot take new items or users: its weight {unfit[0]} is not in an ItemEncoder.")
    built.load_state_dict(weights)
    return built


def _moved(weights: Tensor, places: np.ndarray, size: int, graph: scipy.sparse.csr_array | None) -> Tensor:
    rows, filled = np.zeros((size, weights.shape[1]), dtype=np.float32), np.zeros(size, dtype=bool)
    rows[places[places >= 0]], filled[places[places >= 0]] = weights.cpu().numpy()[places >= 0], True
    if graph is not None:
        edges = graph[np.flatnonzero(~filled)]
        rows[~filled] = edges @ rows / (edges @ filled.astype(np.float32)).clip(min=1e-9)[:, None]
    return torch.from_numpy(rows)
