"""SASRec: Self-Attentive Sequential Recommendation (ICDM 2018)."""

from torch import nn

from recbole_cdsr.model.encoders import SASEncoder, SASSettings
from recbole_cdsr.model.families.single_stream import SampledLossSettings, SingleStreamModel


class SASRecSettings(SASSettings, SampledLossSettings):
    pass


class SASRec(SingleStreamModel):
    Settings = SASRecSettings

    def new_encoder(self) -> nn.Module:
        return SASEncoder(self.settings, self.max_seq_length)
