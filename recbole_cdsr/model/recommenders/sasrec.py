"""SASRec: Self-Attentive Sequential Recommendation (ICDM 2018)."""

from torch import nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.model.encoders import SASEncoder, SASSettings
from recbole_cdsr.model.families.single_stream import SampledLossSettings, SingleStreamModel, stream_footprint
from recbole_cdsr.model.footprint import Footprint, attention_per_pair


class SASRecSettings(SASSettings, SampledLossSettings):
    pass


class SASRec(SingleStreamModel):
    Settings = SASRecSettings

    @classmethod
    def footprint(cls, config: LayeredConfig, n_domains: int) -> Footprint:
        return stream_footprint(config, 3 + 12 * config["n_layers"], attention_per_pair(config))

    def new_encoder(self) -> nn.Module:
        return SASEncoder(self.settings, self.max_seq_length)
