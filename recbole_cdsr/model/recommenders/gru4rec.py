"""GRU4Rec: Session-based Recommendations with Recurrent Neural Networks (ICLR 2016)."""

from torch import nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Count
from recbole_cdsr.model.base import EmbeddingSettings
from recbole_cdsr.model.encoders import GRUEncoder
from recbole_cdsr.model.families.single_stream import SampledLossSettings, SingleStreamModel, stream_footprint
from recbole_cdsr.model.footprint import Footprint


class GRU4RecSettings(EmbeddingSettings, SampledLossSettings):
    n_layers: Count
    """Recurrent layers."""


class GRU4Rec(SingleStreamModel):
    Settings = GRU4RecSettings

    @classmethod
    def footprint(cls, config: LayeredConfig, n_domains: int) -> Footprint:
        return stream_footprint(config, 4 + 9 * config["n_layers"], per_pair=0)

    def new_encoder(self) -> nn.Module:
        return GRUEncoder(self.settings.embedding_size, self.settings.n_layers, self.settings.dropout_prob)
