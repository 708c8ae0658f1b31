"""ABXIPlus: an ensemble of narrow ABXIs over graph-smoothed item tables, trained on the next few events."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Count, Positive, Share, Weight
from recbole_cdsr.data.batch import Histories, Packing, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.graph import Graph, GraphSettings, merged_graph
from recbole_cdsr.model.losses import sampled_softmax
from recbole_cdsr.model.recommenders.abxi import ABXI, ABXISettings


class ABXIPlusSettings(ABXISettings, GraphSettings):
    ensemble_size: Annotated[Count, Field(le=64)]
    """How many models of width d train side by side. Their scores are averaged."""
    graph_weight: Weight
    """The weight of each propagation step, beside 1 for the item's own vector."""
    input_scale: Positive
    """Multiplies item vectors where they enter the encoder."""
    lookahead: Count
    """How many coming events are positives for a position. 1 is the target alone."""
    lookahead_domains: Literal["target", "all"]
    """Whether those are the coming events of the target's domain, or of any."""
    lookahead_decay: Share
    """Each later positive weighs this much of the one before."""
    recency_power: Share
    """The nth newest position of a sequence weighs n to the minus this."""


class Member(ABXI):
    Settings = ABXIPlusSettings

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset, graph: Graph) -> None:
        super().__init__(config, dataset)
        self.graph = graph

    def item_table(self) -> Tensor:
        """Most items have few events, so each borrows from those that people chose just before and after it."""
        total = layer = self.item_embedding.weight
        for _ in range(self.settings.graph_layers):
            layer = self.graph.multiply(layer)
            total = total.add(layer, alpha=self.settings.graph_weight)
        return total

    def encode(self, vectors: Tensor, packing: Packing, stream: int, last_only: bool = False) -> Tensor:
        return super().encode(vectors * self.settings.input_scale, packing, stream, last_only)

    def target_losses(self, batch: TrainBatch, queries: Tensor, table: Tensor, negatives: Tensor) -> Tensor:
        """The exact order of nearby events is mostly chance, so the events after the target count too."""
        settings, count = self.settings, min(self.settings.lookahead, self.max_seq_length)
        coming, real = batch.coming_targets(count, same_domain=settings.lookahead_domains == "target")
        recency = (1 + batch.packing.from_end[:, None]) ** -settings.recency_power
        weights = settings.lookahead_decay ** torch.arange(count, device=real.device) * real * recency
        losses = sampled_softmax(queries, table, coming, negatives, settings.temperature)
        return (losses * weights).sum(1) / weights.sum(1).mean()


class ABXIPlus(Member):
    """The first member, which holds the others. They share the batches and the graph, and no weight."""

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset, merged_graph(config, dataset, counted=True))
        others = range(self.settings.ensemble_size - 1)
        self.others = nn.ModuleList(Member(config, dataset, self.graph) for _ in others)

    @classmethod
    def weights_per_item(cls, config: LayeredConfig) -> int:
        return config["ensemble_size"] * config["embedding_size"]

    def calculate_loss(self, batch: TrainBatch) -> Tensor:
        # A sum, so that each member gets the gradient that it would get alone.
        return torch.stack([Member.calculate_loss(member, batch) for member in self._members()]).sum()

    def query_vectors(self, histories: Histories, domain: int) -> Tensor:
        queries = [Member.query_vectors(member, histories, domain) for member in self._members()]
        return torch.cat(queries, dim=1) / len(queries)

    def item_vectors(self, domain: int) -> Tensor:
        return torch.cat([Member.item_vectors(member, domain) for member in self._members()], dim=1)

    def _members(self) -> list[Member]:
        return [self, *self.others]
