"""GRU4Rec: Session-based Recommendations with Recurrent Neural Networks (ICLR 2016).

Ours has a LayerNorm before and after its GRU, and a sampled softmax.
"""

from torch import nn

from recbole_cdsr.config.settings import Count
from recbole_cdsr.model.base import EmbeddingSettings
from recbole_cdsr.model.encoders import GRUEncoder
from recbole_cdsr.model.families.single_stream import SampledLossSettings, SingleStreamModel


class GRU4RecSettings(EmbeddingSettings, SampledLossSettings):
    n_layers: Count
    """Recurrent layers."""


class GRU4Rec(SingleStreamModel):
    Settings = GRU4RecSettings

    def new_encoder(self) -> nn.Module:
        return GRUEncoder(self.settings.embedding_size, self.settings.n_layers, self.settings.dropout_prob)
