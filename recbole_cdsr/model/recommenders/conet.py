"""CoNet: Collaborative Cross Networks for Cross-Domain Recommendation (CIKM 2018).

It follows RecBole-CDR's implementation. For a user with training events in both domains, each layer adds the other
tower's input through a matrix that both directions share. Unlike that code, ours applies `reg_weight`, keeps the cross
terms at inference, and scores both domains.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Weight
from recbole_cdsr.data.batch import TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.families.pair_network import Layers, PairNetworkModel, PairNetworkSettings, linear_layers


class CoNetSettings(PairNetworkSettings):
    reg_weight: Weight
    """Of the cross connections' Frobenius norms."""


class CoNet(PairNetworkModel):
    """A user's vector is [user^A; user^B], and an item's likewise."""

    Settings = CoNetSettings
    domain_count = tables_side_by_side = 2
    cross: Any  # a ModuleList, whose type cannot say what it holds
    overlapping: Tensor

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        self.cross = linear_layers(self.widths, bias=False)
        visited, train = np.zeros((dataset.user_num, 2), dtype=bool), dataset.train
        visited[train.users[train.rows], self.catalogue.item_domains[train.items]] = True
        self.register_buffer("overlapping", torch.from_numpy(visited.all(1)), persistent=False)

    def networks_for(self, users: Tensor, domain: int) -> Iterator[tuple[Tensor, Layers]]:
        for crossed in self.overlapping[users].unique().tolist():
            yield (self.overlapping[users] == crossed).nonzero().squeeze(1), self._joined(domain, crossed)

    def _joined(self, domain: int, crossed: bool) -> Layers:
        """The two towers as one network, whose weights are the blocks [[W^A, H], [H, W^B]]."""
        layers: Layers = []
        for a, b, cross in zip(*self.networks, self.cross, strict=False):
            h = cross.weight * crossed
            blocks = torch.stack([torch.stack([a.weight, h], 1), torch.stack([h, b.weight], 1)])  # to, out, from, in
            if not layers:  # its input has both user vectors before the item vectors
                blocks = blocks.unflatten(3, (2, -1)).transpose(2, 3)
            layers.append((blocks.flatten(2).flatten(0, 1), torch.cat([a.bias, b.bias])))
        weight, bias = (part.chunk(2)[domain] for part in layers.pop())  # the other tower's last units are not read
        output = self.networks[domain][-1]
        return [*layers, (weight, bias), (output.weight, output.bias)]

    def calculate_loss(self, batch: TrainBatch) -> dict[str, Tensor]:
        norms = torch.stack([cross.weight.norm() for cross in self.cross])
        return super().calculate_loss(batch) | {"cross_norm": self.settings.reg_weight * norms.sum()}
