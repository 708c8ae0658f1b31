"""SASRec: Self-Attentive Sequential Recommendation (ICDM 2018)."""

from torch import nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.model.encoders import SASEncoder, SASSettings
from recbole_cdsr.model.footprint import Footprint, attention_per_pair, negatives_per_token
from recbole_cdsr.model.single_stream import SampledLossSettings, SingleStreamModel


class SASRecSettings(SASSettings, SampledLossSettings):
    pass


class SASRec(SingleStreamModel):
    Settings = SASRecSettings

    @classmethod
    def footprint(cls, config: LayeredConfig, n_domains: int) -> Footprint:
        d, layers = config["embedding_size"], config["n_layers"]
        return Footprint(
            item_weights=d,
            other_weights=6 * d * d * layers,
            item_scratch=2 * d,
            per_token=d * (3 + 12 * layers) + negatives_per_token(config),
            per_pair=attention_per_pair(config),
        )

    def new_encoder(self) -> nn.Module:
        return SASEncoder(self.settings, self.max_seq_length)
