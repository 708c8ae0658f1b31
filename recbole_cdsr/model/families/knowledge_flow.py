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
        self.query, self.key = Linear(width, width), Linear(width, width, bias=False)
        self.score = Linear(width, 1, bias=False)

    def forward(self, queries: Tensor, nodes: Tensor, owners: Tensor) -> Tensor:
        """[N] each node's share of the attention of its owner's query."""
        scores = self.score((self.query(queries).index_select(0, owners) + self.key(nodes)).tanh())
        return softmax_within(scores[:, 0], owners, len(queries))


class KnowledgeFlow(nn.Module):
    def __init__(self, width: int, kinds: int) -> None:
        super().__init__()
        self.within, self.across = AdditiveAttention(width), AdditiveAttention(width)
        self.gate_from_flow, self.gate_from_node = Linear(2 * width, width), Linear(width, width, bias=False)
        self.affinity = nn.Parameter(torch.randn(width) * 0.02)
        self.sends = nn.ModuleList(Linear(width, width) for _ in range(2))
        self.relations = nn.ModuleList(Linear(width, width, bias=False) for _ in range(2 * kinds))
        self.cell = nn.GRUCell(2 * kinds * width, width)

    def messages(self, h: Tensor, z: Tensor, nodes: Tensor, packing: Packing, is_in: Tensor) -> Tensor:
        """[N, 2d] each node's [x; y]."""
        owners, inside, outside = packing.rows, is_in.nonzero()[:, 0], (~is_in).nonzero()[:, 0]
        gate = (
            self.gate_from_flow(torch.cat([h, z], 1)).index_select(0, owners) + self.gate_from_node(nodes)
        ).sigmoid()
        sent = []
        for attention, query, own, share, send in zip(
            (self.within, self.across), (h, z), (inside, outside), (gate, 1 - gate), self.sends, strict=True
        ):
            weights = attention(query, nodes.index_select(0, own), owners[own])
            sent.append(send(share * nodes * weights.new_zeros(len(nodes)).index_copy(0, own, weights)[:, None]))
        tokens, real = packing.padded()
        padded, sides = F.embedding(tokens, nodes), is_in[tokens]
        likeness = (padded * self.affinity) @ padded.mT * (~sides[:, :, None] & (sides & real)[:, None])
        return torch.cat([sent[0], sent[1] + (likeness @ padded)[real]], 1)

    def forward(self, messages: Tensor, nodes: Tensor, adjacency: list[scipy.sparse.csr_array]) -> Tensor:
        """The new vectors of some nodes, of which each has a row in `adjacency`."""
        received = []
        for kind, matrix in enumerate(adjacency):
            senders, starts = (torch.as_tensor(x, device=nodes.device) for x in (matrix.indices, matrix.indptr[:-1]))
            for side, sums in enumerate(F.embedding_bag(senders, messages, starts, mode="sum").chunk(2, 1)):
                received.append(self.relations[2 * kind + side](sums.contiguous()).relu())
        return self.cell(torch.cat(received, 1), nodes)
