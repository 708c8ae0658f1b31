"""What π-Net and MIFN share: a GRU for each domain, and a filtered flow of its states to the other."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Rate
from recbole_cdsr.data.batch import Histories, Packing
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.base import CDSRModel, EmbeddingSettings
from recbole_cdsr.model.encoders import GRU, scan
from recbole_cdsr.model.heads import Heads
from recbole_cdsr.model.item_encoder import EventEncoder, ItemEncoder
from recbole_cdsr.model.kernels import Dropout, Linear
from recbole_cdsr.model.streams import encode_domain


class BehaviourFlowSettings(EmbeddingSettings):
    state_dropout_prob: Rate
    """Dropout on the recurrent states."""


class SharedAccountFilter(nn.Module):
    """Walks along the source domain's states, and keeps what the account's members carry over to the target."""

    def __init__(self, settings: BehaviourFlowSettings, members: int) -> None:
        super().__init__()
        self.width = width = settings.embedding_size
        self.members = nn.Parameter(nn.init.xavier_normal_(torch.empty(members, width)))
        # Each of these feeds the gate f and then the candidate c, except that c does not read the target's state.
        self.from_source = Linear(width, 2 * width, bias=False)
        self.from_state = Linear(width, 2 * width, bias=False)
        self.from_target = Linear(width, width, bias=False)
        self.from_member = Linear(width, 2 * width)
        nn.init.ones_(self.from_member.bias)
        self.dropout = Dropout(settings.state_dropout_prob)

    def forward(self, source: Tensor, target: Tensor, packing: Packing) -> Tensor:
        members = self.from_member(self.members)

        def cell(projected: Tensor, state: Tensor) -> Tensor:
            state = self.dropout(state)
            by_member = (projected + self.from_state(state))[:, None] + members
            gate, candidate = by_member.chunk(2, dim=2)
            member_states = candidate.tanh().lerp(state[:, None], gate.sigmoid())
            return member_states.mean(1)

        inputs = self.from_source(source) + F.pad(self.from_target(target), (0, self.width))
        return scan(cell, inputs, packing, self.width)


class BehaviourFlowModel(CDSRModel):
    filters: Any  # a ModuleList, whose type cannot say what it holds
    domain_count = 2
    takes_text = True

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset, members: int) -> None:
        super().__init__(config, dataset)
        settings = self.settings
        width = settings.embedding_size
        self.item_encoder = ItemEncoder(dataset, width)
        self.dropout = Dropout(settings.dropout_prob)
        self.events = EventEncoder(dataset, width)
        self.encoders = nn.ModuleList(GRU(width, settings.state_dropout_prob) for _ in range(2))
        self.transfers = nn.ModuleList(GRU(width, settings.state_dropout_prob) for _ in range(2))
        self.filters = nn.ModuleList(SharedAccountFilter(settings, members) for _ in range(2))
        self.heads = Heads(self.catalogue, 2 * width, bias=True)

    def forward(self, batch: Histories, table: Tensor, wanted: dict[int, Tensor]) -> dict[int, Tensor]:
        """[z; h] for each domain at its wanted positions. Every part is causal, so one pass serves all prefixes."""
        vectors = self.dropout(self.events(batch, table))
        encoded = [encode_domain(encoder, vectors, batch, domain) for domain, encoder in enumerate(self.encoders)]
        encoded = [each._replace(states=self.dropout(each.states)) for each in encoded]
        result = {}
        for target, positions in wanted.items():
            source = encoded[1 - target]
            own = encoded[target]
            source_events = (batch.domains != target).nonzero().squeeze(1)
            filtered = self.filters[target](source.states, own.at(source_events), source.packing)
            carried = self.dropout(self.transfers[target](self.dropout(filtered), source.packing))
            z = source._replace(states=carried).at(positions)
            h = own.at(positions)
            result[target] = torch.cat([z, h], dim=1)
        return result
