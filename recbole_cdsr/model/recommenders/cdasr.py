"""CD-ASR (Alharbi and Caragea, 2021), reconstructed from descriptions: the source joins the target's output.

The equations are ours. SAS encoders give the target's latest state h, and the source's states v before the predicted
event. With c = Σ softmax(hᵀWv / √d)·v, the query is LN(h + dropout(Linear[h; c])). A missing h or c is zero.
"""

import torch
from torch import Tensor, nn

from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.families.single_target import SingleTargetModel, SingleTargetSettings, Tower
from recbole_cdsr.model.kernels import Dropout, Linear
from recbole_cdsr.model.streams import encode_domain


class LateFusion(Tower):
    def __init__(self, settings: SingleTargetSettings, dataset: CDSRDataset, max_length: int, target: int) -> None:
        super().__init__(settings, dataset, max_length, target)
        width = settings.embedding_size
        self.query, self.fuse = Linear(width, width, bias=False), Linear(2 * width, width)
        nn.init.zeros_(self.fuse.bias)
        self.dropout, self.norm = Dropout(settings.dropout_prob), nn.LayerNorm(width)

    def forward(self, batch: Histories, tables: Tensor, positions: Tensor) -> Tensor:
        vectors = self.events(batch, tables)
        current = encode_domain(self.target_encoder, vectors, batch, self.target).at(positions)
        source = encode_domain(self.source_encoder, vectors, batch, self.source)
        general = source.attended(self.query(current), positions)
        return self.norm(self.dropout.added_to(current, self.fuse(torch.cat([current, general], 1))))


class CDASR(SingleTargetModel):
    name = "CD-ASR"
    Tower = LateFusion
    reconstructed = True
