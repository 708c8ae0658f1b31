"""C2DSR: Contrastive Cross-Domain Sequential Recommendation (CIKM 2022).

The merged branch and each domain have their own graph, item vectors and encoder. There are three losses:

- `cross`: the merged state predicts the next event.
- `single`: the sum of the merged state and the domain's predicts the domain's next item. It gives the scores too.
- `infomax`: the merged states at the other domain's items tell a domain's real items from random ones.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Count, Share
from recbole_cdsr.data.batch import Stream, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.encoders import SASEncoder, SASSettings
from recbole_cdsr.model.families.dual_stream import DualStreamModel
from recbole_cdsr.model.graph import Graph, GraphSettings, item_graphs
from recbole_cdsr.model.heads import SoftmaxSettings
from recbole_cdsr.model.item_encoder import ItemEncoder
from recbole_cdsr.model.kernels import Dropout


class C2DSRSettings(SASSettings, GraphSettings, SoftmaxSettings):
    recommendation_weight: Share
    """λ. The infomax loss has the weight 1 − λ."""
    loss_positions: Count | None
    """Only so many of a sequence's last positions count in the recommendation loss. Unset, all do."""


class BiasedSmoothing(nn.Module):
    """E + mean(Z_0 … Z_L), where Z_l = G · dropout(Z_(l−1)) + b_l. Items of one branch share a bias."""

    branches: Tensor

    def __init__(self, settings: C2DSRSettings, graph: Graph, branches: Tensor) -> None:
        super().__init__()
        self.graph, self.dropout = graph, Dropout(settings.dropout_prob)
        self.biases = nn.Parameter(torch.zeros(settings.graph_layers, int(branches.max()) + 1, settings.embedding_size))
        self.register_buffer("branches", branches, persistent=False)

    def forward(self, table: Tensor) -> Tensor:
        def with_bias(layer: Tensor, step: int) -> Tensor:
            return layer + F.embedding(self.branches, self.biases[step])

        return table + self.graph(table, len(self.biases), before=self.dropout, after=with_bias)


def _pooled(states: Tensor, stream: Stream, rows: int) -> Tensor:
    """[rows, d] the mean of each row's states in the stream."""
    shares = states / stream.packing.lengths[stream.packing.rows, None]
    return states.new_zeros(rows, states.shape[1]).index_add(0, stream.owners[stream.packing.rows], shares)


class C2DSR(DualStreamModel):
    Settings = C2DSRSettings
    domain_count = 2

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        settings = config.model_settings
        super().__init__(config, dataset, lambda: SASEncoder(settings, config["MAX_ITEM_LIST_LENGTH"]), bias=True)
        merged_graph, domain_graph = item_graphs(config, dataset, counted=True)
        domains = torch.from_numpy(self.catalogue.item_domains).clamp(min=0)
        width = settings.embedding_size
        self.merged_items, self.local_items = (
            ItemEncoder(dataset, width, BiasedSmoothing(settings, graph, branches))
            for graph, branches in ((merged_graph, torch.zeros_like(domains)), (domain_graph, domains))
        )
        self.scorers = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(2))

    def input_tables(self) -> tuple[Tensor, Tensor]:
        return self.merged_items(), self.local_items()

    def calculate_loss(self, batch: TrainBatch) -> dict[str, Tensor]:
        merged_table, local_table = self.input_tables()
        merged, local = self(batch, merged_table, local_table)
        limit, weight = self.settings.loss_positions, self.settings.recommendation_weight
        counted = batch.packing.from_end < (limit or len(merged))
        cross = self.heads.next_event_loss(merged, batch, counted)
        single = infomax = merged.new_zeros(())
        for domain, (stream, states) in enumerate(local):
            kept = counted[stream.tokens]
            both = (states + merged.index_select(0, stream.tokens))[kept]
            single = single + self.heads.loss_at(both, batch, stream.slots[kept], domain)
            infomax = infomax + self._infomax(batch, merged_table, merged, domain, local)
        scale = weight / (len(batch) * limit if limit else len(merged))
        return {"single": scale * single, "cross": scale * cross, "infomax": (1 - weight) * infomax}

    def loss_divisor(self, batch: TrainBatch) -> float:
        return len(batch if self.settings.loss_positions else batch.items)

    def _infomax(
        self, batch: TrainBatch, table: Tensor, merged: Tensor, domain: int, local: list[tuple[Stream, Tensor]]
    ) -> Tensor:
        """From the merged states at the other domain's items, tell this domain's real items from random ones."""
        (stream, states), (other, _) = local[domain], local[1 - domain]
        rows = stream.owners[torch.isin(stream.owners, other.owners)]
        if not len(rows):
            return merged.new_zeros(())
        span = self.catalogue.span(domain)
        corrupted = torch.randint_like(batch.items, span.start, span.stop).where(batch.domains == domain, batch.items)
        fake = self.merged_encoder(self.events(replace(batch, items=corrupted), table), batch.packing)
        summary = self.scorers[domain](_pooled(states, stream, len(batch)))
        real_score, fake_score = (
            (summary * _pooled(hidden.index_select(0, other.tokens), other, len(batch))).sum(1)[rows]
            for hidden in (merged, fake)
        )
        return (F.softplus(-real_score) + F.softplus(fake_score)).mean()
