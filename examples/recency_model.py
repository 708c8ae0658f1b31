"""A model of your own: a history is a mean of its item vectors, in which newer items weigh more."""

import torch
from torch import nn

from recbole_cdsr import VectorModel
from recbole_cdsr.config.settings import Share
from recbole_cdsr.model.base import EmbeddingSettings, embedding_table
from recbole_cdsr.model.losses import sampled_softmax


class RecencySettings(EmbeddingSettings):
    decay: Share = 0.5
    """Each step back in time multiplies an item's weight by this."""


class Recency(VectorModel):
    Settings = RecencySettings

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.items = embedding_table(self.n_items, self.settings.embedding_size)
        self.norm = nn.LayerNorm(self.settings.embedding_size)
        self.dropout = nn.Dropout(self.settings.dropout_prob)

    def forward(self, batch):
        """[T, d] a state for each of the batch's T events, from that event and those before it."""
        tokens, real = batch.packing.padded()
        steps = torch.arange(tokens.shape[1], device=tokens.device)
        weights = (self.settings.decay ** (steps[:, None] - steps).abs()).tril()
        return self.norm(weights @ self.dropout(self.items(batch.items[tokens])))[real]

    def calculate_loss(self, batch):
        return sampled_softmax(self(batch), self.items.weight, batch.targets, batch.negatives(64), 1.0).mean()

    def query_vectors(self, histories, domain):
        return self(histories)[histories.packing.last]

    def item_vectors(self, domain):
        return self.items.weight[self.catalogue.span(domain)]
