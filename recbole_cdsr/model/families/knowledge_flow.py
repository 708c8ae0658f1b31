"""MIFN's round of messages in the subgraphs of a knowledge graph, whose nodes are packed end to end."""

import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_cdsr.data.batch import Packing
from recbole_cdsr.model.kernels import Linear
from recbole_cdsr.model.streams import softmax_within


class AdditiveAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = Linear(width, width)
        self.key = Linear(width, width, bias=False)
        self.score = Linear(width, 1, bias=False)

    def forward(self, queries: Tensor, nodes: Tensor, owners: Tensor) -> Tensor:
        """[N] each node's share of the attention of its owner's query."""
        hidden = self.query(queries).index_select(0, owners) + self.key(nodes)
        scores = self.score(hidden.tanh())
        return softmax_within(scores[:, 0], owners, len(queries))


class KnowledgeFlow(nn.Module):
    def __init__(self, width: int, kinds: int) -> None:
        super().__init__()
        self.within = AdditiveAttention(width)
        self.across = AdditiveAttention(width)
        self.gate_from_flow = Linear(2 * width, width)
        self.gate_from_node = Linear(width, width, bias=False)
        self.affinity = nn.Parameter(torch.randn(width) * 0.02)
        self.sends = nn.ModuleList(Linear(width, width) for _ in range(2))
        self.relations = nn.ModuleList(Linear(width, width, bias=False) for _ in range(2 * kinds))
        self.cell = nn.GRUCell(2 * kinds * width, width)

    def messages(self, h: Tensor, z: Tensor, nodes: Tensor, packing: Packing, is_in: Tensor) -> Tensor:
        """[N, 2d] each node's [x; y]. `is_in` marks the nodes of the domain of the history's latest event."""
        owners = packing.rows
        from_flow = self.gate_from_flow(torch.cat([h, z], 1)).index_select(0, owners)
        gate = (from_flow + self.gate_from_node(nodes)).sigmoid()
        other_gate = 1 - gate

        def weights(attention: AdditiveAttention, queries: Tensor, mask: Tensor) -> Tensor:
            """[N, 1] the attention to the marked nodes, and zero for the others."""
            marked = mask.nonzero()[:, 0]
            shares = attention(queries, nodes.index_select(0, marked), owners[marked])
            return shares.new_zeros(len(nodes)).index_copy(0, marked, shares)[:, None]

        weights_within = weights(self.within, h, is_in)
        x = self.sends[0](gate * nodes * weights_within)
        weights_across = weights(self.across, z, ~is_in)
        y = self.sends[1](other_gate * nodes * weights_across)
        return torch.cat([x, y + self._from_the_domain(nodes, packing, is_in)], 1)

    def _from_the_domain(self, nodes: Tensor, packing: Packing, is_in: Tensor) -> Tensor:
        """[N, d] for a node outside the domain, the sum of its subgraph's nodes inside it, weighed by affinity."""
        tokens, real = packing.padded()
        padded = F.embedding(tokens, nodes)
        inside = is_in[tokens]
        outside_to_inside = ~inside[:, :, None] & (inside & real)[:, None]
        affinities = (padded * self.affinity) @ padded.mT * outside_to_inside
        return (affinities @ padded)[real]

    def forward(self, messages: Tensor, nodes: Tensor, adjacency: list[scipy.sparse.csr_array]) -> Tensor:
        """The new vectors of some nodes, of which each has a row in `adjacency`."""
        received = []
        for kind, matrix in enumerate(adjacency):
            senders = torch.as_tensor(matrix.indices, device=nodes.device)
            starts = torch.as_tensor(matrix.indptr[:-1], device=nodes.device)
            sums = F.embedding_bag(senders, messages, starts, mode="sum")
            for side, half in enumerate(sums.chunk(2, 1)):  # x, then y
                received.append(self.relations[2 * kind + side](half.contiguous()).relu())
        return self.cell(torch.cat(received, 1), nodes)
