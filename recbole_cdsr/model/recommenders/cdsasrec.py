"""CD-SASRec (Alharbi and Caragea, 2022), reconstructed from descriptions: the source joins the target's inputs.

The equations are ours. A SAS encoder reads the source, and has no loss of its own. Its latest state before the
predicted event is added to each input of the target's encoder. A summary of the whole source history would show earlier
positions their future. With no target item yet, that state is the query.
"""

from torch import Tensor

from recbole_cdsr.data.batch import Histories, Packing
from recbole_cdsr.model.families.single_target import SingleTargetModel, Tower, before_event_of
from recbole_cdsr.model.streams import encode_domain


class EarlyFusion(Tower):
    def forward(self, batch: Histories, tables: Tensor, positions: Tensor) -> Tensor:
        vectors = self.events(batch, tables)
        source = encode_domain(self.source_encoder, vectors, batch, self.source)
        # For each target event, the position before the next one. The source is summarised up to there.
        ends = (before_event_of(batch, self.target) & (batch.latest_of(self.target) >= 0)).nonzero().squeeze(1)

        def with_summaries(items: Tensor, packing: Packing) -> Tensor:
            return self.target_encoder(items + source.at(ends) / self.target_encoder.scale, packing)

        target = encode_domain(with_summaries, vectors, batch, self.target)
        return target.at(positions).where(target.newest[positions, None] >= 0, source.at(positions))


class CDSASRec(SingleTargetModel):
    name = "CD-SASRec"
    Tower = EarlyFusion
    reconstructed = True
