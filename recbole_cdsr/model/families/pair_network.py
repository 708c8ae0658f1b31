"""What NCF and CoNet share: a network scores a user's vector beside an item's, and order is ignored."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import ListOf, Width
from recbole_cdsr.data.batch import Histories, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.base import CDSRModel, EmbeddingSettings, NegativeSampling, embedding_table
from recbole_cdsr.model.item_encoder import ItemEncoder
from recbole_cdsr.model.kernels import Dropout, linear
from recbole_cdsr.model.rows import rows_of

_PAIRS_PER_CHUNK = 2**13  # so that the hidden layers stay in the cache

Layers = list[tuple[Tensor, Tensor]]  # the weight and the bias of each, with a ReLU between them


class PairNetworkSettings(EmbeddingSettings):
    mlp_hidden_size: Annotated[ListOf[Width], Field(min_length=1, max_length=16)]
    """The widths of the hidden layers."""
    train_neg_sample_args: NegativeSampling


def linear_layers(widths: list[int], bias: bool = True) -> nn.ModuleList:
    layers = [nn.Linear(*pair, bias=bias) for pair in pairwise(widths)]
    for layer in layers:
        nn.init.xavier_normal_(layer.weight)
        if bias:
            nn.init.zeros_(layer.bias)
    return nn.ModuleList(layers)


def _scores(first_layer: Tensor, layers: Layers) -> Tensor:
    """[B, K] from the first layer's output [B, K, width]."""
    hidden = first_layer.flatten(0, 1)
    for weight, bias in layers[1:]:
        hidden = linear(hidden.relu(), weight, bias)
    return hidden.view(first_layer.shape[:2])


class PairNetworkModel(CDSRModel):
    """The first layer is a user's part plus an item's, so only the others cost something for each pair."""

    Settings: ClassVar[type[Any]] = PairNetworkSettings
    takes_new_histories = False
    tables_side_by_side: ClassVar[int] = 1
    networks: Any  # a ModuleList, whose type cannot say what it holds

    @classmethod
    def check(cls, config: LayeredConfig, domains: list[str]) -> None:
        super().check(config, domains)
        if config["history"] == "own_domain":
            raise CDSRError(f"history=own_domain cannot hold for {cls.name}: its user vectors learn from every domain.")

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        settings = self.settings
        width = self.tables_side_by_side * settings.embedding_size
        self.users = embedding_table(dataset.user_num, width)
        self.item_encoder = ItemEncoder(dataset, width)
        self.widths = [2 * settings.embedding_size, *settings.mlp_hidden_size]
        self.networks = nn.ModuleList(linear_layers([*self.widths, 1]) for _ in range(self.n_domains))
        # At the odds of a positive. Hidden units that had to learn those would turn linear, and rank by popularity.
        for network in self.networks:
            nn.init.constant_(network[-1].bias, -math.log(settings.train_neg_sample_args.sample_num))
        self.dropout = Dropout(settings.dropout_prob)

    def networks_for(self, users: Tensor, domain: int) -> Iterator[tuple[Tensor, Layers]]:
        """Groups of places among these users, each with the network that maps [user; item] to the domain's scores."""
        layers = [(layer.weight, layer.bias) for layer in self.networks[domain]]
        yield torch.arange(len(users), device=users.device), layers

    def _first_layer(self, users: Tensor, items: Tensor, layers: Layers) -> tuple[Tensor, Tensor]:
        """The part of each of these user ids, and that of each of these item vectors."""
        weight, bias = layers[0]
        user_weight, item_weight = weight.chunk(2, dim=1)
        user_parts = linear(self.dropout(self.users(users)), user_weight, bias)
        item_parts = linear(self.dropout(items), item_weight)
        return user_parts, item_parts

    def _scores_of(self, users: Tensor, items: Tensor, domain: int) -> Tensor:
        """[B, K] each user's scores for their own K item ids of the domain."""
        table = self.once_per_evaluation("table", self.item_encoder)
        scores = table.new_zeros(items.shape)
        for group, layers in self.networks_for(users, domain):
            distinct, places = items[group].unique(return_inverse=True)
            user_parts, item_parts = self._first_layer(users[group], rows_of(table, distinct), layers)
            chunk_rows = len(group) if self.training else max(1, _PAIRS_PER_CHUNK // items.shape[1])
            chunks = []
            for chunk_users, chunk_places in zip(user_parts.split(chunk_rows), places.split(chunk_rows), strict=True):
                first_layer = chunk_users[:, None] + F.embedding(chunk_places, item_parts)
                chunks.append(_scores(first_layer, layers))
            scores = scores.index_copy(0, group, torch.cat(chunks).to(scores.dtype))
        return scores

    def calculate_loss(self, batch: TrainBatch) -> dict[str, Tensor]:
        """The mean binary cross-entropy of each domain's targets and negatives, summed over the domains."""
        negatives = self.settings.train_neg_sample_args.draw(batch)
        if not isinstance(negatives, Tensor):
            negatives = negatives.of_each_position()
        users = batch.users[batch.packing.rows]
        items = torch.cat([batch.targets[:, None], negatives], 1)
        means = []
        for domain in batch.target_domains.unique().tolist():
            slots = batch.aimed_at(domain)
            scores = self._scores_of(users[slots], items[slots], domain)
            losses = F.softplus(torch.cat([-scores[:, :1], scores[:, 1:]], 1))
            is_real = items[slots] > 0
            means.append(losses[is_real].mean())
        return {"interaction": torch.stack(means).sum()}

    def sample_predict(self, histories: Histories, domain: int, columns: Tensor) -> Tensor:
        """[B, K] the scores of each history's own K items, which are numbered within the domain."""
        return self._scores_of(histories.users, columns + self.catalogue.span(domain).start, domain)

    def full_sort_predict(self, histories: Histories, domain: int) -> Tensor:
        table = self.item_encoder()[self.catalogue.span(domain)]
        scores = table.new_empty(len(histories), len(table))
        chunk_rows = max(1, _PAIRS_PER_CHUNK // len(table))
        for group, layers in self.networks_for(histories.users, domain):
            user_parts, item_parts = self._first_layer(histories.users[group], table, layers)
            item_chunks = item_parts.split(_PAIRS_PER_CHUNK)
            for rows in torch.arange(len(group), device=group.device).split(chunk_rows):
                chunks = [_scores(user_parts[rows, None] + chunk, layers) for chunk in item_chunks]
                scores[group[rows]] = torch.cat(chunks, 1)
        return scores
