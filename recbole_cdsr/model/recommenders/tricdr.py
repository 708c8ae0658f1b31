"""Tri-CDR: Triple Sequence Learning for Cross-domain Recommendation (2023).

It has one target domain, so a run holds one tower for each. A tower's sequences are merged, source and target.

Both towers' figures are from the same epoch. Attention's memory grows with the square of the length.

It departs from its authors' code (hulkima/Tri-CDR) in these ways:

- They publish no recipe for pretraining the encoders, so `pretrain_share` is ours. Those epochs are not validated.
- Their code stops early on test data, and ours on validation.
- The default loss is the other baselines' softmax.
"""

from itertools import combinations
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from recbole_cdsr.config.settings import ListOf, Positive, Rate, Weight
from recbole_cdsr.data.batch import Histories, Packing, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.contrast import supervised_contrast
from recbole_cdsr.model.encoders import SASEncoder
from recbole_cdsr.model.families.single_target import SingleTargetModel, SingleTargetSettings, next_item_loss
from recbole_cdsr.model.item_encoder import EventEncoder, ItemEncoder
from recbole_cdsr.model.kernels import Linear
from recbole_cdsr.model.streams import Encoded, encode_domain, softmax_within

_CONTRAST_TEMPERATURE = 0.1

ItemTables = tuple[Tensor, Tensor]  # for the merged sequence, and for the domains' own


class TriCDRSettings(SingleTargetSettings):
    pretrain_share: Rate
    """The share of the epochs in which the three encoders train as separate SASRec models."""
    score_scale: Positive
    """Multiplies the cosine."""
    contrast_weight: Weight
    """λ_c."""
    pair_weights: Annotated[ListOf[Positive], Field(min_length=3, max_length=3)]
    """Of the contrasts merged-source, merged-target and source-target."""
    triplet_weight: Weight
    """λ_t."""
    margin: Positive
    """Of the triplet loss."""


class TripleAttention(nn.Module):
    """a(h) = MLP([h; q; h⊙q; q−h; g]). Only the product needs a term for each pair, so the first layer is in parts."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_row, self.from_product = Linear(width, 80, bias=False), Linear(width, 80, bias=False)
        self.from_query = Linear(2 * width, 80)
        self.rest = nn.Sequential(nn.PReLU(), Linear(80, 40), nn.PReLU(), Linear(40, 1, bias=False))

    def forward(self, states: Tensor, packing: Packing, newest: Tensor, queries: Tensor, means: Tensor) -> Tensor:
        """Query i attends to the states of its sequence up to token `newest[i]`. With -1 there are none."""
        counts = F.pad(packing.from_start + 1, (1, 0))[newest + 1]
        pairs = Packing(counts)
        asking, seen = pairs.rows, newest[pairs.rows] - pairs.from_end
        rows = states.index_select(0, seen)
        hidden = self.from_product(rows * queries.index_select(0, asking)) + self.from_row(states).index_select(0, seen)
        scores = self.rest(hidden + self.from_query(torch.cat([queries, means], 1)).index_select(0, asking))[:, 0]
        weights = softmax_within(scores, asking, len(counts))
        return torch.zeros_like(queries).index_add(0, asking, rows * weights[:, None])


def _prefix_means(states: Tensor, packing: Packing) -> Tensor:
    tokens, real = packing.padded()
    return F.embedding(tokens, states).cumsum(1)[real] / (packing.from_start[:, None] + 1)


def symmetric_info_nce(first: Tensor, second: Tensor) -> Tensor:
    """Among the 2N views, each one's positive is the same row's other view."""
    rows = torch.arange(len(first), device=first.device)
    return supervised_contrast(torch.cat([first, second]), rows.repeat(2), _CONTRAST_TEMPERATURE)


class TripleTower(nn.Module):
    def __init__(self, settings: TriCDRSettings, dataset: CDSRDataset, max_length: int, target: int) -> None:
        super().__init__()
        self.settings, self.target, width = settings, target, settings.embedding_size
        self.merged_items, self.local_items = ItemEncoder(dataset, width), ItemEncoder(dataset, width)
        self.events = EventEncoder(dataset, width)
        self.encoders = nn.ModuleList(SASEncoder(settings, max_length) for _ in range(3))
        self.attention = TripleAttention(width)
        self.fuse = nn.Sequential(Linear(3 * width, width), nn.LeakyReLU(), Linear(width, width))
        self.projections = nn.ModuleList(
            nn.Sequential(Linear(width, width), nn.ReLU(), Linear(width, width)) for _ in range(3)
        )

    def tables(self) -> ItemTables:
        return self.merged_items(), self.local_items()

    def encode(self, batch: Histories, tables: ItemTables) -> list[Encoded]:
        """The merged sequence, the source's and the target's."""
        merged, vectors = self.encoders[0](self.events(batch, tables[0]), batch.packing), self.events(batch, tables[1])
        return [
            Encoded(merged, batch.packing, torch.arange(len(merged), device=merged.device)),
            encode_domain(self.encoders[1], vectors, batch, 1 - self.target),
            encode_domain(self.encoders[2], vectors, batch, self.target),
        ]

    def forward(self, batch: Histories, tables: ItemTables, positions: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The unit user vector at each of these positions, and z_M, z_S and z_T."""
        merged, _, target = encoded = self.encode(batch, tables)
        queries, means = target.at(positions), _prefix_means(merged.states, batch.packing).index_select(0, positions)
        views = [
            self.attention(states, packing, newest[positions], queries, means) for states, packing, newest in encoded
        ]
        return F.normalize(self.fuse(torch.cat(views, dim=1)), dim=1), views

    def queries(self, histories: Histories, tables: ItemTables) -> Tensor:
        return self.settings.score_scale * self(histories, tables, histories.packing.last)[0]

    def item_vectors(self) -> Tensor:
        return F.normalize(self.local_items(), dim=1)

    def pretraining_loss(self, batch: TrainBatch) -> Tensor:
        tables = self.tables()
        merged, *local = self.encode(batch, tables)
        total = next_item_loss(self.settings, merged.states, tables[0], batch, slice(None))
        for own, domain in zip(local, (1 - self.target, self.target), strict=True):
            if len(slots := batch.task_stream(domain).slots):
                total = total + next_item_loss(self.settings, own.at(slots), tables[1], batch, slots)
        return total

    def losses(self, batch: TrainBatch) -> dict[str, Tensor]:
        settings, slots, tables = self.settings, batch.aimed_at(self.target), self.tables()
        users, views = self(batch, tables, slots)
        table = F.normalize(tables[1], dim=1)
        last = Packing(batch.packing.rows[slots].unique_consecutive(return_counts=True)[1]).last
        projected = [project(view[last]) for project, view in zip(self.projections, views, strict=True)]
        contrasts = torch.stack([symmetric_info_nce(*pair) for pair in combinations(projected, 2)])
        contrast = contrasts @ F.normalize(contrasts.new_tensor(settings.pair_weights), p=1, dim=0)
        merged, source, target = projected
        return {
            "next_item": next_item_loss(settings, settings.score_scale * users, table, batch, slots),
            "contrast": settings.contrast_weight * contrast,
            "triplet": settings.triplet_weight * F.triplet_margin_loss(source, merged, target, margin=settings.margin),
        }


class TriCDR(SingleTargetModel):
    name = "Tri-CDR"
    Settings = TriCDRSettings
    Tower = TripleTower
    pretraining = False

    def pretraining_epochs(self, epochs: int) -> int:
        return int(epochs * self.settings.pretrain_share)

    def start_epoch(self, epoch: int, epochs: int) -> None:
        self.pretraining = epoch < self.pretraining_epochs(epochs)

    def calculate_loss(self, batch: TrainBatch) -> dict[str, Tensor]:
        if self.pretraining:
            return {"pretraining": torch.stack([tower.pretraining_loss(batch) for tower in self.towers]).sum()}
        return super().calculate_loss(batch)
