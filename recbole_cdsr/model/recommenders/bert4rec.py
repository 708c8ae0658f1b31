"""BERT4Rec: Sequential Recommendation with Bidirectional Encoder Representations from Transformer (CIKM 2019).

Ours has SASRec's blocks without the causal mask. It hides `mask_ratio` of the events, and always the last.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.batch import Histories, Packing, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.encoders import SASEncoder, SASSettings
from recbole_cdsr.model.families.single_stream import SampledLossSettings, SingleStreamModel
from recbole_cdsr.model.rows import rows_of


class BERT4RecSettings(SASSettings, SampledLossSettings):
    mask_ratio: Annotated[float, Field(gt=0, le=1)]
    """The share of events that are hidden and predicted."""


def _appended(values: Tensor, packing: Packing, last_values: Tensor) -> tuple[Tensor, Packing]:
    """Each sequence with one more token at its end."""
    longer = Packing(packing.lengths + 1)
    result = last_values[longer.rows]
    result[longer.from_end > 0] = values
    return result, longer


def _mask_vector(table: Tensor) -> Tensor:
    return rows_of(table, table.new_zeros(1, dtype=torch.int64))


class BERT4Rec(SingleStreamModel):
    """The mask token is item 0, which the packed path has no other use for."""

    Settings = BERT4RecSettings
    target_types: Tensor

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        is_target = [name in dataset.tables.manifest["target_events"] for name in dataset.event_types]
        self.register_buffer("target_types", torch.tensor(is_target, dtype=torch.bool), persistent=False)

    def _with_mask_at_end(self, histories: Histories, table: Tensor) -> tuple[Tensor, Packing]:
        return _appended(
            self.events(histories, table), histories.packing, _mask_vector(table).expand(len(histories), -1)
        )

    def new_encoder(self) -> nn.Module:
        return SASEncoder(self.settings, self.max_seq_length + 1, causal=False)

    def calculate_loss(self, batch: TrainBatch) -> Tensor:
        last, table = batch.packing.last, self.item_encoder()
        items, packing = _appended(batch.items, batch.packing, batch.targets[last])
        domains, _ = _appended(batch.domains, batch.packing, batch.target_domains[last])
        # The last event is always hidden, as it is at inference.
        hidden = (torch.rand(len(items), device=items.device) < self.settings.mask_ratio) | (packing.from_end == 0)
        if batch.types is not None:
            hidden &= _appended(self.target_types[batch.types], batch.packing, hidden.new_ones(len(batch)))[0]
        vectors = self._with_mask_at_end(batch, table)[0]
        states = self(torch.where(hidden[:, None], _mask_vector(table), vectors), packing, domains[packing.last])
        negatives = self.settings.train_neg_sample_args.draw(batch, last[packing.rows[hidden]], domains[hidden])
        return self.losses(states[hidden], table, items[hidden], negatives).mean()

    def query_vectors(self, histories: Histories, domain: int) -> Tensor:
        table = self.once_per_evaluation("table", self.item_encoder)
        return self.last_states(*self._with_mask_at_end(histories, table), domain)
