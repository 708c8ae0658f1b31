"""π-Net: A Parallel Information-sharing Network for Shared-account Cross-domain Sequential Recommendations (2019)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Count, Rate
from recbole_cdsr.data.batch import Histories, Packing, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.base import EmbeddingSettings, VectorModel, rows_or_zero
from recbole_cdsr.model.encoders import GRU, scan
from recbole_cdsr.model.footprint import Footprint
from recbole_cdsr.model.heads import Heads
from recbole_cdsr.model.item_encoder import EventEncoder, ItemEncoder
from recbole_cdsr.model.kernels import Dropout, Linear


class PiNetSettings(EmbeddingSettings):
    members: Count
    """K, the number of people assumed to share an account."""
    state_dropout_prob: Rate
    """Dropout on the recurrent states."""


class SharedAccountFilter(nn.Module):
    """Walks along the source domain's states, and keeps what the account's members carry over to the target."""

    def __init__(self, settings: PiNetSettings) -> None:
        super().__init__()
        self.width = width = settings.embedding_size
        self.members = nn.Parameter(nn.init.xavier_normal_(torch.empty(settings.members, width)))
        # Each of these feeds the gate f and then the candidate c, except that c does not read the target's state.
        self.from_source, self.from_state = Linear(width, 2 * width, bias=False), Linear(width, 2 * width, bias=False)
        self.from_target, self.from_member = Linear(width, width, bias=False), Linear(width, 2 * width)
        nn.init.ones_(self.from_member.bias)
        self.dropout = Dropout(settings.state_dropout_prob)

    def forward(self, source: Tensor, target: Tensor, packing: Packing) -> Tensor:
        members = self.from_member(self.members)

        def cell(projected: Tensor, state: Tensor) -> Tensor:
            state = self.dropout(state)
            gate, candidate = ((projected + self.from_state(state))[:, None] + members).chunk(2, dim=2)
            return candidate.tanh().lerp(state[:, None], gate.sigmoid()).mean(1)

        inputs = self.from_source(source) + F.pad(self.from_target(target), (0, self.width))
        return scan(cell, inputs, packing, self.width)


class PiNet(VectorModel):
    Settings = PiNetSettings
    domain_count, takes_text = 2, True

    @classmethod
    def footprint(cls, config: LayeredConfig, n_domains: int) -> Footprint:
        d = config["embedding_size"]
        return Footprint(item_weights=3 * d, other_weights=38 * d * d, per_token=d * (25 + 3 * config["members"]))

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        settings, width = self.settings, self.settings.embedding_size
        self.item_encoder, self.dropout = ItemEncoder(dataset, width), Dropout(settings.dropout_prob)
        self.events = EventEncoder(dataset, width)
        self.encoders, self.transfers = (
            nn.ModuleList(GRU(width, settings.state_dropout_prob) for _ in range(2)) for _ in range(2)
        )
        self.filters = nn.ModuleList(SharedAccountFilter(settings) for _ in range(2))
        self.heads = Heads(self.catalogue, 2 * width, bias=True)

    def forward(self, batch: Histories, wanted: dict[int, Tensor]) -> dict[int, Tensor]:
        """[z; h] for each domain at its wanted positions. Every part is causal, so one pass serves all prefixes."""
        vectors = self.dropout(self.events(batch, self.once_per_evaluation("table", self.item_encoder)))
        streams, latest = [batch.domain_stream(domain) for domain in range(2)], [batch.latest_of(d) for d in range(2)]
        states = [
            self.dropout(encoder(vectors.index_select(0, stream.tokens), stream.packing))
            for encoder, stream in zip(self.encoders, streams, strict=True)
        ]
        result = {}
        for target, positions in wanted.items():
            source, walk = 1 - target, streams[1 - target]
            beside = rows_or_zero(states[target], latest[target][walk.tokens])
            filtered = self.filters[target](states[source], beside, walk.packing)
            carried = self.dropout(self.transfers[target](self.dropout(filtered), walk.packing))
            parts = (
                rows_or_zero(carried, latest[source][positions]),
                rows_or_zero(states[target], latest[target][positions]),
            )
            result[target] = torch.cat(parts, dim=1)
        return result

    def calculate_loss(self, batch: TrainBatch) -> Tensor:
        wanted = {domain: (batch.target_domains == domain).nonzero().squeeze(1) for domain in range(2)}
        first, second = (
            self.heads.loss(states, batch.targets[wanted[domain]], domain) / max(1, len(states))
            for domain, states in self(batch, wanted).items()
        )
        return first + second

    def query_vectors(self, histories: Histories, domain: int) -> Tensor:
        return self.heads.queries(self(histories, {domain: histories.packing.last})[domain])

    def item_vectors(self, domain: int) -> Tensor:
        return self.heads.item_vectors(domain)
