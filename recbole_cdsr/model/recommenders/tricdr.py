"""Tri-CDR: Triple Sequence Learning for Cross-domain Recommendation (2023).

It has one target domain, so a run holds one tower for each. A tower's sequences are merged, source and target.
"""

from itertools import combinations
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import ListOf, Positive, Rate, Weight
from recbole_cdsr.data.batch import Histories, Packing, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.base import NegativeSampling, VectorModel, rows_or_zero
from recbole_cdsr.model.encoders import SASEncoder, SASSettings
from recbole_cdsr.model.footprint import Footprint, negatives_per_token
from recbole_cdsr.model.item_encoder import EventEncoder, ItemEncoder
from recbole_cdsr.model.kernels import Linear
from recbole_cdsr.model.losses import pair_loss, sampled_softmax

_CONTRAST_TEMPERATURE = 0.1

ItemTables = tuple[Tensor, Tensor]  # for the merged sequence, and for the domains' own


class TriCDRSettings(SASSettings):
    pretrain_share: Rate
    """The share of the epochs in which the three encoders train as separate SASRec models."""
    loss_type: Literal["pair", "softmax"]
    """The next-item loss: the authors' binary one, or a softmax over the target and its negatives."""
    train_neg_sample_args: NegativeSampling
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
        highest = scores.new_full((len(counts),), -torch.inf).scatter_reduce(0, asking, scores.detach(), "amax")
        weights = (scores - highest[asking]).exp()
        totals = weights.new_zeros(len(counts)).index_add(0, asking, weights).clamp(min=1)
        return torch.zeros_like(queries).index_add(0, asking, rows * weights[:, None]) / totals[:, None]


def _prefix_means(states: Tensor, packing: Packing) -> Tensor:
    tokens, real = packing.padded()
    return F.embedding(tokens, states).cumsum(1)[real] / (packing.from_start[:, None] + 1)


def symmetric_info_nce(first: Tensor, second: Tensor) -> Tensor:
    """Among the 2N views, each one's positive is the same row's other view."""
    views = F.normalize(torch.cat([first, second]), dim=1)
    itself = torch.eye(len(views), dtype=torch.bool, device=views.device)
    logits = (views @ views.T / _CONTRAST_TEMPERATURE).masked_fill(itself, -torch.inf)
    return F.cross_entropy(logits, torch.arange(len(views), device=views.device).roll(len(first)))


class Tower(nn.Module):
    def __init__(self, settings: TriCDRSettings, dataset: CDSRDataset, max_length: int, target: int) -> None:
        super().__init__()
        self.target, width = target, settings.embedding_size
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

    def encode(self, batch: Histories, tables: ItemTables) -> list[tuple[Tensor, Packing, Tensor]]:
        """For each of the three sequences: its states, its packing, and its newest token at each position."""
        merged = self.encoders[0](self.events(batch, tables[0]), batch.packing)
        encoded = [(merged, batch.packing, torch.arange(len(merged), device=merged.device))]
        vectors = self.events(batch, tables[1])
        for encoder, domain in ((self.encoders[1], 1 - self.target), (self.encoders[2], self.target)):
            stream = batch.domain_stream(domain)
            states = encoder(vectors.index_select(0, stream.tokens), stream.packing)
            encoded.append((states, stream.packing, batch.latest_of(domain)))
        return encoded

    def forward(self, batch: Histories, tables: ItemTables, positions: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The unit user vector at each of these positions, and z_M, z_S and z_T."""
        encoded = self.encode(batch, tables)
        target_states, _, newest_target = encoded[2]
        queries = rows_or_zero(target_states, newest_target[positions])
        means = _prefix_means(encoded[0][0], batch.packing).index_select(0, positions)
        views = [
            self.attention(states, packing, newest[positions], queries, means) for states, packing, newest in encoded
        ]
        return F.normalize(self.fuse(torch.cat(views, dim=1)), dim=1), views


class TriCDR(VectorModel):
    name = "Tri-CDR"
    towers: Any  # a ModuleList, whose type cannot say that it holds Towers
    Settings = TriCDRSettings
    domain_count = 2
    takes_text = scores_new_items = True

    @classmethod
    def footprint(cls, config: LayeredConfig, n_domains: int) -> Footprint:
        d, layers = config["embedding_size"], config["n_layers"]
        return Footprint(
            item_weights=4 * d,
            other_weights=d * d * (20 + 36 * layers),
            item_scratch=3 * d,
            item_cache=d,
            per_token=d * (28 + 52 * layers) + negatives_per_token(config),
            per_pair=250 + 4.4 * d,
        )

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        self.towers = nn.ModuleList(Tower(self.settings, dataset, self.max_seq_length, d) for d in range(2))
        self.item_loss = {"pair": pair_loss, "softmax": sampled_softmax}[self.settings.loss_type]
        self.pretraining = False

    def pretraining_epochs(self, epochs: int) -> int:
        return int(epochs * self.settings.pretrain_share)

    def start_epoch(self, epoch: int, epochs: int) -> None:
        self.pretraining = epoch < self.pretraining_epochs(epochs)

    def calculate_loss(self, batch: TrainBatch) -> dict[str, Tensor]:
        negatives = batch.negatives(self.settings.train_neg_sample_args.sample_num)
        if self.pretraining:
            return {
                "pretraining": torch.stack([self._pretraining_loss(t, batch, negatives) for t in self.towers]).sum()
            }
        per_tower = [
            self._tower_losses(tower, batch, negatives) for tower in self.towers if tower.target in batch.target_domains
        ]
        return dict(zip(("next_item", "contrast", "triplet"), torch.stack(per_tower).sum(0), strict=True))

    def _pretraining_loss(self, tower: Tower, batch: TrainBatch, negatives: Tensor) -> Tensor:
        tables = tower.tables()
        (merged, _, _), *local = tower.encode(batch, tables)
        total = self.item_loss(merged, tables[0], batch.targets, negatives, 1.0).mean()
        for (states, _, newest), domain in zip(local, (1 - tower.target, tower.target), strict=True):
            if len(slots := batch.task_stream(domain).slots):
                queries = states.index_select(0, newest[slots])
                total = total + self.item_loss(queries, tables[1], batch.targets[slots], negatives[slots], 1.0).mean()
        return total

    def _tower_losses(self, tower: Tower, batch: TrainBatch, negatives: Tensor) -> Tensor:
        settings, slots = self.settings, (batch.target_domains == tower.target).nonzero().squeeze(1)
        tables = tower.tables()
        users, views = tower(batch, tables, slots)
        table = F.normalize(tables[1], dim=1)
        next_item = self.item_loss(users, table, batch.targets[slots], negatives[slots], 1 / settings.score_scale)
        last = Packing(batch.packing.rows[slots].unique_consecutive(return_counts=True)[1]).last
        projected = [project(view[last]) for project, view in zip(tower.projections, views, strict=True)]
        contrasts = torch.stack([symmetric_info_nce(*pair) for pair in combinations(projected, 2)])
        contrast = contrasts @ F.normalize(contrasts.new_tensor(settings.pair_weights), p=1, dim=0)
        merged, source, target = projected
        triplet = F.triplet_margin_loss(source, merged, target, margin=settings.margin)
        return torch.stack([next_item.mean(), settings.contrast_weight * contrast, settings.triplet_weight * triplet])

    def query_vectors(self, histories: Histories, domain: int) -> Tensor:
        tower = self.towers[domain]
        tables = self.once_per_evaluation(("tables", domain), tower.tables)
        return self.settings.score_scale * tower(histories, tables, histories.packing.last)[0]

    def item_vectors(self, domain: int) -> Tensor:
        return F.normalize(self.towers[domain].local_items()[self.catalogue.span(domain)], dim=1)
