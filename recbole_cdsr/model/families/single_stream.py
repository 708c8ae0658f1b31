"""What SASRec, GRU4Rec and BERT4Rec share: one encoder over the history, with ABXI's loss.

With `history: own_domain` each domain has its own encoder, so that the domains share nothing.
"""

import torch
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Positive, Settings
from recbole_cdsr.data.batch import Histories, Packing, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.base import NegativeSampling, VectorModel
from recbole_cdsr.model.item_encoder import EventEncoder, ItemEncoder
from recbole_cdsr.model.losses import Negatives, sampled_softmax


class SampledLossSettings(Settings):
    temperature: Positive
    """Divides the scores in the loss."""
    train_neg_sample_args: NegativeSampling


class SingleStreamModel(VectorModel):
    takes_text = scores_new_items = True

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        self.item_encoder = ItemEncoder(dataset, self.settings.embedding_size)
        self.events = EventEncoder(dataset, self.settings.embedding_size)
        copies = self.n_domains if config["history"] == "own_domain" else 1
        self.encoders = nn.ModuleList(self.new_encoder() for _ in range(copies))

    def new_encoder(self) -> nn.Module:
        raise NotImplementedError

    def forward(self, vectors: Tensor, packing: Packing, row_domains: Tensor) -> Tensor:
        """[T, d] the state at each token. `row_domains` [B] picks a row's encoder where there are several."""
        if len(self.encoders) == 1:
            return self.encoders[0](vectors, packing)
        states = torch.zeros_like(vectors)
        for domain, encoder in enumerate(self.encoders):
            rows = row_domains == domain
            tokens = rows[packing.rows].nonzero().squeeze(1)
            encoded = encoder(vectors[tokens], Packing(packing.lengths[rows]))
            states = states.index_add(0, tokens, encoded)
        return states

    def losses(self, states: Tensor, table: Tensor, targets: Tensor, negatives: Negatives) -> Tensor:
        return sampled_softmax(states, table, targets, negatives, self.settings.temperature)

    def calculate_loss(self, batch: TrainBatch) -> Tensor:
        table = self.item_encoder()
        row_domains = batch.domains[batch.packing.last]
        states = self(self.events(batch, table), batch.packing, row_domains)
        negatives = self.settings.train_neg_sample_args.draw(batch)
        return self.losses(states, table, batch.targets, negatives).mean()

    def last_states(self, vectors: Tensor, packing: Packing, domain: int) -> Tensor:
        encoder = self.encoders[0] if len(self.encoders) == 1 else self.encoders[domain]
        return encoder(vectors, packing, last_only=True)

    def query_vectors(self, histories: Histories, domain: int) -> Tensor:
        vectors = self.events(histories, self.once_per_evaluation("table", self.item_encoder))
        return self.last_states(vectors, histories.packing, domain)

    def item_vectors(self, domain: int) -> Tensor:
        return self.once_per_evaluation("table", self.item_encoder)[self.catalogue.span(domain)]
