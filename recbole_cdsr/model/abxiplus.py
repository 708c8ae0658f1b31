"""ABXIPlus: ABXI trained on the next few events, over a graph-smoothed item table."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_cdsr.config.configurator import CDSRConfig
from recbole_cdsr.config.settings import Count, Rate, Share, Weight
from recbole_cdsr.data.batch import TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.abxi import ABXI, ABXISettings
from recbole_cdsr.model.base import rows_or_zero
from recbole_cdsr.model.graph import GraphSettings, item_graphs
from recbole_cdsr.model.losses import sampled_softmax


class ABXIPlusSettings(ABXISettings, GraphSettings):
    lookahead: Count
    lookahead_decay: Share
    head: Literal["target", "own", "same"] = "target"
    smooth: Weight = 1.0
    item_drop: Rate = 0.0
    recency: Weight = 0.0


class ABXIPlus(ABXI):
    Settings = ABXIPlusSettings

    def __init__(self, config: CDSRConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        self.graph = item_graphs(config, dataset, counted=True)[0]

    def item_table(self) -> Tensor:
        t = self.item_embedding.weight
        total = layer = t
        for _ in range(self.settings.graph_layers):
            layer = self.graph.multiply(layer)
            total = total + self.settings.smooth * layer
        return total

    def encode(self, vectors, packing, stream, last_only=False):
        if self.training and self.settings.item_drop:
            vectors = vectors * (torch.rand(len(vectors), 1) >= self.settings.item_drop)
        return super().encode(vectors, packing, stream, last_only)

    def calculate_loss(self, batch: TrainBatch) -> Tensor:
        s, table = self.settings, self.item_table()
        n = s.train_neg_sample_args.sample_num
        steps = torch.arange(s.lookahead)
        ahead = (torch.arange(len(batch.items))[:, None] + steps).clamp(max=len(batch.items) - 1)
        weights = s.lookahead_decay**steps * (steps <= batch.packing.from_end[:, None])
        weights = weights * (1 + s.recency * 0.8 ** batch.packing.from_end[:, None])
        if s.head != "own":
            if s.head == "same":
                weights = weights * (batch.target_domains[ahead] == batch.target_domains[:, None])
            losses = sampled_softmax(self(batch, table), table, batch.targets[ahead], batch.negatives(n), s.temperature)
            return (losses * weights).sum() / weights.sum()
        vectors = F.embedding(batch.items, table)
        merged = self.encode(vectors, batch.packing, 0)
        shared = self.invariant_projector(merged)
        total = 0
        for d in range(self.n_domains):
            w = weights * (batch.target_domains[ahead] == d)
            slots = (w.sum(1) > 0).nonzero().squeeze(1)
            q = self.ilora[d](merged.index_select(0, slots), lambda _: shared.index_select(0, slots))
            if stream := batch.domain_stream(d):
                sp = self._specific(vectors.index_select(0, stream.tokens), stream, d)
                q = q + rows_or_zero(sp, batch.latest_of(d)[slots])
            neg = batch.negatives(n, slots, torch.full_like(slots, d))
            total = (
                total + (sampled_softmax(q, table, batch.targets[ahead[slots]], neg, s.temperature) * w[slots]).sum()
            )
        return total / weights.sum()
