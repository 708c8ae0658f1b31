"""Carrying a model's weights over to a larger catalogue."""

import numpy as np
import torch

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.isolation import isolated
from recbole_cdsr.model.item_encoder import item_weights


def grown(model: CDSRModel, config: LayeredConfig, dataset: CDSRDataset, new_ids: np.ndarray) -> CDSRModel:
    """The model, built on `dataset`, where its item id i is `new_ids[i]`. Other items' weights are zero."""
    with isolated(config["device"]):
        larger = config.model_class(config, dataset).to(config["device"])
    weights, wanted, old_spans = model.state_dict(), larger.state_dict(), item_weights(model)
    for name, span in item_weights(larger).items():
        rows = torch.from_numpy(new_ids[old_spans[name]] - span.start).to(config["device"])
        weights[name] = torch.zeros_like(wanted[name]).index_copy_(0, rows, weights[name])
    if unfit := [name for name, value in wanted.items() if value.shape != weights[name].shape]:
        raise CDSRError(f"{model.name} cannot take new items or users: its weight {unfit[0]} is not in an ItemEncoder.")
    larger.load_state_dict(weights)
    return larger.eval()
