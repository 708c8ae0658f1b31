"""DREAM (Ye et al., 2023), reconstructed from descriptions: each domain's states are extracted into the merged ones.

The equations are ours. SAS encoders give H^M on the merged sequence, and H^X on each domain's own events.

- R^X_t is attention from H^M_t to the states H^X up to t, which get no gradient from it. C_t = LN(H^M_t + Σ R^X_t).
- C_t predicts the next event. At an event of X, C_t + H^X_t predicts the next event of X, and that is X's query too.
- Both losses are focal: −(1 − p)^γ·log p, where p is the target's softmax share among sampled negatives.
- In each domain, a supervised contrast pulls together the batch's last user vectors that have the same next item.
"""

import torch
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Positive, Weight
from recbole_cdsr.data.batch import Histories, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.base import VectorModel
from recbole_cdsr.model.contrast import supervised_contrast
from recbole_cdsr.model.encoders import SASEncoder, SASSettings
from recbole_cdsr.model.families.single_stream import SampledLossSettings
from recbole_cdsr.model.item_encoder import EventEncoder, ItemEncoder
from recbole_cdsr.model.kernels import Dropout, Linear
from recbole_cdsr.model.losses import sampled_softmax
from recbole_cdsr.model.streams import Encoded, encode_domain


class DREAMSettings(SASSettings, SampledLossSettings):
    focal_power: Weight
    """γ. With 0, the focal loss is the cross-entropy."""
    contrast_weight: Weight
    """λ."""
    contrast_temperature: Positive
    """Divides the cosines of the contrastive loss."""


class Extraction(nn.Module):
    """Attention from the merged states to one domain's, which get no gradient from it."""

    def __init__(self, settings: DREAMSettings) -> None:
        super().__init__()
        self.query, self.value = (
            Linear(settings.embedding_size, settings.embedding_size, bias=False) for _ in range(2)
        )
        self.dropout = Dropout(settings.dropout_prob)

    def forward(self, merged: Tensor, local: Encoded, positions: Tensor) -> Tensor:
        fixed = local._replace(states=local.states.detach())
        return self.dropout(self.value(fixed.attended(self.query(merged), positions)))


class DREAM(VectorModel):
    Settings = DREAMSettings
    reconstructed = takes_text = scores_new_items = True

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        settings, width = self.settings, self.settings.embedding_size
        self.item_encoder, self.events = ItemEncoder(dataset, width), EventEncoder(dataset, width)
        self.merged_encoder, self.norm = SASEncoder(settings, self.max_seq_length), nn.LayerNorm(width)
        self.domain_encoders = nn.ModuleList(SASEncoder(settings, self.max_seq_length) for _ in range(self.n_domains))
        self.extractions = nn.ModuleList(Extraction(settings) for _ in range(self.n_domains))

    def forward(self, batch: Histories, table: Tensor, last_only: bool = False) -> tuple[Tensor, list[Encoded]]:
        """C at every position or at each sequence's last, and each domain's states."""
        vectors = self.events(batch, table)
        positions = batch.packing.last if last_only else torch.arange(len(vectors), device=vectors.device)
        merged = self.merged_encoder(vectors, batch.packing, last_only)
        local = [encode_domain(encoder, vectors, batch, domain) for domain, encoder in enumerate(self.domain_encoders)]
        extracted = (extract(merged, own, positions) for extract, own in zip(self.extractions, local, strict=True))
        return self.norm(sum(extracted, merged)), local

    def _focal_loss(self, queries: Tensor, table: Tensor, batch: TrainBatch, slots: Tensor | slice) -> Tensor:
        """The sum over these positions."""
        settings = self.settings
        negatives = settings.train_neg_sample_args.draw(batch, slots)
        losses = sampled_softmax(queries, table, batch.targets[slots], negatives, settings.temperature)
        # A power below 1 has no finite gradient at zero.
        return ((-torch.expm1(-losses)).clamp(min=1e-12) ** settings.focal_power * losses).sum()

    def calculate_loss(self, batch: TrainBatch) -> dict[str, Tensor]:
        settings, table = self.settings, self.item_encoder()
        shared, local = self(batch, table)
        cross = self._focal_loss(shared, table, batch, slice(None))
        single = contrast = shared.new_zeros(())
        for domain, own in enumerate(local):
            if len(stream := batch.task_stream(domain)):
                users, last = shared.index_select(0, stream.tokens) + own.at(stream.tokens), stream.packing.last
                single = single + self._focal_loss(users, table, batch, stream.slots)
                labels = batch.targets[stream.slots[last]]
                contrast = contrast + supervised_contrast(users[last], labels, settings.contrast_temperature)
        return {
            "single": single / len(shared),
            "cross": cross / len(shared),
            "contrast": settings.contrast_weight * contrast,
        }

    def query_vectors(self, histories: Histories, domain: int) -> Tensor:
        shared, local = self(histories, self.once_per_evaluation("table", self.item_encoder), last_only=True)
        return shared + local[domain].at(histories.packing.last)

    def item_vectors(self, domain: int) -> Tensor:
        return self.once_per_evaluation("table", self.item_encoder)[self.catalogue.span(domain)]
