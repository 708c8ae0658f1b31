"""SASRec, GRU4Rec and BERT4Rec on the packed path, with ABXI's loss.

With `history: own_domain` each domain has its own encoder, so that the domains share nothing.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Count, Positive, Settings
from recbole_cdsr.data.batch import Histories, Packing, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.base import EmbeddingSettings, NegativeSampling, VectorModel, embedding_table
from recbole_cdsr.model.encoders import GRUEncoder, SASEncoder, SASSettings
from recbole_cdsr.model.losses import sampled_softmax


class SampledLossSettings(Settings):
    temperature: Positive
    """Divides the scores in the loss."""
    train_neg_sample_args: NegativeSampling


class SASRecSettings(SASSettings, SampledLossSettings):
    pass


class GRU4RecSettings(EmbeddingSettings, SampledLossSettings):
    n_layers: Count
    """Recurrent layers."""


class BERT4RecSettings(SASRecSettings):
    mask_ratio: Annotated[float, Field(gt=0, le=1)]
    """The share of events that are hidden and predicted."""


class _SequenceModel(VectorModel):
    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        self.item_embedding = embedding_table(self.n_items, self.settings.embedding_size)
        copies = self.n_domains if config["history"] == "own_domain" else 1
        self.encoders = nn.ModuleList(self.new_encoder() for _ in range(copies))

    def new_encoder(self) -> nn.Module:
        raise NotImplementedError

    def forward(self, items: Tensor, packing: Packing, row_domains: Tensor) -> Tensor:
        """[T, d] the state at each token. `row_domains` [B] picks a row's encoder where there are several."""
        vectors = self.item_embedding(items)
        if len(self.encoders) == 1:
            return self.encoders[0](vectors, packing)
        states = torch.zeros_like(vectors)
        for domain, encoder in enumerate(self.encoders):
            rows = row_domains == domain
            tokens = rows[packing.rows].nonzero().squeeze(1)
            states = states.index_add(0, tokens, encoder(vectors[tokens], Packing(packing.lengths[rows])))
        return states

    def losses(self, states: Tensor, targets: Tensor, negatives: Tensor) -> Tensor:
        return sampled_softmax(states, self.item_embedding.weight, targets, negatives, self.settings.temperature)

    def calculate_loss(self, batch: TrainBatch) -> Tensor:
        states = self(batch.items, batch.packing, batch.domains[batch.packing.last])
        return self.losses(
            states, batch.targets, batch.negatives(self.settings.train_neg_sample_args.sample_num)
        ).mean()

    def last_states(self, items: Tensor, packing: Packing, domain: int) -> Tensor:
        return self.encoders[domain % len(self.encoders)](self.item_embedding(items), packing, last_only=True)

    def query_vectors(self, histories: Histories, domain: int) -> Tensor:
        return self.last_states(histories.items, histories.packing, domain)

    def item_vectors(self, domain: int) -> Tensor:
        return self.item_embedding.weight[self.catalogue.span(domain)]


class SASRec(_SequenceModel):
    Settings = SASRecSettings

    def new_encoder(self) -> nn.Module:
        return SASEncoder(self.settings, self.max_seq_length)


class GRU4Rec(_SequenceModel):
    Settings = GRU4RecSettings

    def new_encoder(self) -> nn.Module:
        return GRUEncoder(self.settings.embedding_size, self.settings.n_layers, self.settings.dropout_prob)


def _appended(values: Tensor, packing: Packing, last_values: Tensor) -> tuple[Tensor, Packing]:
    """Each sequence with one more token at its end."""
    longer = Packing(packing.lengths + 1)
    result = last_values[longer.rows]
    result[longer.from_end > 0] = values
    return result, longer


class BERT4Rec(_SequenceModel):
    """The mask token is item 0, which the packed path has no other use for."""

    Settings = BERT4RecSettings

    def new_encoder(self) -> nn.Module:
        return SASEncoder(self.settings, self.max_seq_length + 1, causal=False)

    def calculate_loss(self, batch: TrainBatch) -> Tensor:
        last = batch.packing.last
        items, packing = _appended(batch.items, batch.packing, batch.targets[last])
        domains, _ = _appended(batch.domains, batch.packing, batch.target_domains[last])
        # The last event is always hidden, as it is at inference.
        hidden = (torch.rand(len(items), device=items.device) < self.settings.mask_ratio) | (packing.from_end == 0)
        states = self(items.masked_fill(hidden, 0), packing, domains[packing.last])
        count = self.settings.train_neg_sample_args.sample_num
        negatives = batch.negatives(count, last[packing.rows[hidden]], domains[hidden])
        return self.losses(states[hidden], items[hidden], negatives).mean()

    def query_vectors(self, histories: Histories, domain: int) -> Tensor:
        return self.last_states(
            *_appended(histories.items, histories.packing, histories.items.new_zeros(len(histories))), domain
        )
