"""ABXIPlus: ABXI over a graph-smoothed item table, trained on the next few events."""

import torch
from torch import Tensor

from recbole_cdsr.config.configurator import CDSRConfig
from recbole_cdsr.config.settings import Count, Share, Weight
from recbole_cdsr.data.batch import TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.abxi import ABXI, ABXISettings
from recbole_cdsr.model.graph import GraphSettings, merged_graph
from recbole_cdsr.model.losses import sampled_softmax


class ABXIPlusSettings(ABXISettings, GraphSettings):
    graph_weight: Weight
    """The weight of each propagation step, beside 1 for the item's own vector."""
    lookahead: Count
    """How many coming events are positives for a position. 1 is the target alone."""
    lookahead_decay: Share
    """Each later positive weighs this much of the one before."""


class ABXIPlus(ABXI):
    Settings = ABXIPlusSettings

    def __init__(self, config: CDSRConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        self.graph = merged_graph(config, dataset, counted=True)

    def item_table(self) -> Tensor:
        """Most items have few events, so each borrows from those that people chose just before and after it."""
        total = layer = self.item_embedding.weight
        for _ in range(self.settings.graph_layers):
            layer = self.graph.multiply(layer)
            total = total.add(layer, alpha=self.settings.graph_weight)
        return total

    def target_losses(self, batch: TrainBatch, queries: Tensor, table: Tensor, negatives: Tensor) -> Tensor:
        """The exact order of nearby events is mostly chance, so the events after the target count too."""
        settings, later = self.settings, batch.packing.from_end[:, None]
        steps = torch.arange(min(settings.lookahead, self.max_seq_length), device=later.device)
        positions = torch.arange(len(later), device=later.device)[:, None] + steps.minimum(later)
        weights = settings.lookahead_decay**steps * (steps <= later)
        losses = sampled_softmax(queries, table, batch.targets[positions], negatives, settings.temperature)
        return (losses * weights).sum(1) / weights.sum(1).mean()
