"""Sequence encoders. Each maps packed item vectors [T, d] to states [T, d], or to the last states [B, d]."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from recbole_cdsr.data.batch import Packing
from recbole_cdsr.model.attention import Attention
from recbole_cdsr.model.base import AttentionSettings, embedding_table
from recbole_cdsr.model.kernels import Dropout, Linear


class SASSettings(AttentionSettings):
    positions: Literal["from_start", "from_end"] = "from_end"
    """Whether positions count from a sequence's oldest item or its newest."""


class _SASBlock(nn.Module):
    def __init__(self, settings: SASSettings, causal: bool) -> None:
        super().__init__()
        width = settings.embedding_size
        self.attention = Attention(width, settings.n_heads, settings.attn_dropout_prob, causal)
        self.query_norm, self.norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = Dropout(settings.dropout_prob)
        self.feed_forward = nn.Sequential(Linear(width, width), nn.ReLU(), self.dropout, Linear(width, width))

    def forward(self, x: Tensor, context: Tensor, packing: Packing, last_only: bool) -> Tensor:
        queries = self.query_norm(x.index_select(0, packing.last) if last_only else x)
        hidden = self.norm(queries + self.attention(queries, context, packing, last_only))
        return self.dropout.added_to(hidden, self.feed_forward(hidden))


class SASEncoder(nn.Module):
    """SASRec's self-attention stack."""

    attends_to_inputs = False
    """Whether every block's keys and values are the stack's inputs, in place of the block's own."""

    def __init__(self, settings: SASSettings, max_length: int, causal: bool = True) -> None:
        super().__init__()
        self.positions, self.scale = settings.positions, settings.embedding_size**0.5
        self.position_embedding = embedding_table(max_length, settings.embedding_size)
        self.dropout = Dropout(settings.dropout_prob)
        self.blocks = nn.ModuleList(_SASBlock(settings, causal) for _ in range(settings.n_layers))
        self.norm: nn.Module = nn.LayerNorm(settings.embedding_size)

    def forward(self, vectors: Tensor, packing: Packing, last_only: bool = False) -> Tensor:
        if not len(vectors):
            return vectors
        positions = self.position_embedding(getattr(packing, self.positions))
        hidden = inputs = self.dropout(positions.add(vectors, alpha=self.scale))
        for block in self.blocks:
            context = inputs if self.attends_to_inputs else hidden
            hidden = block(hidden, context, packing, last_only and block is self.blocks[-1])
        return self.norm(hidden)


def scan(cell: Callable[[Tensor, Tensor], Tensor], inputs: Tensor, packing: Packing, width: int) -> Tensor:
    """[T, width] the states of `cell(input, state)` along each sequence, from zero. Ended sequences cost nothing."""
    if not len(inputs):
        return inputs.new_zeros(0, width)
    longest_first = packing.lengths.argsort(descending=True, stable=True).argsort()
    order = (packing.from_start * len(packing.lengths) + longest_first[packing.rows]).argsort()
    state, states = inputs.new_zeros(len(packing.lengths), width), []
    for step in inputs.index_select(0, order).split(packing.from_start.bincount().tolist()):
        state = cell(step, state[: len(step)])
        states.append(state)
    return torch.cat(states).index_select(0, order.argsort())


class GRU(nn.Module):
    """`nn.GRU`'s equations and starting weights. Its backward pass over packed sequences is slow on a CPU."""

    def __init__(self, width: int, state_dropout: float = 0.0) -> None:
        super().__init__()
        self.width, self.dropout = width, Dropout(state_dropout)
        self.input, self.hidden = Linear(width, 3 * width), Linear(width, 3 * width)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        return scan(self._cell, self.input(x), packing, self.width)

    def _cell(self, projected: Tensor, state: Tensor) -> Tensor:
        sizes, state = [2 * self.width, self.width], self.dropout(state)
        input_gates, input_new = projected.split(sizes, 1)
        state_gates, state_new = self.hidden(state).split(sizes, 1)
        reset, update = (input_gates + state_gates).sigmoid().chunk(2, 1)
        return torch.addcmul(input_new, reset, state_new).tanh().lerp(state, update)


class GRUEncoder(nn.Module):
    """GRU4Rec's recurrent stack. LayerNorms put its input and output on the scale of the attention encoder's."""

    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.layers, self.dropout = nn.ModuleList(GRU(width) for _ in range(layers)), Dropout(dropout)
        self.input_norm, self.norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, vectors: Tensor, packing: Packing, last_only: bool = False) -> Tensor:
        hidden = self.input_norm(vectors)
        for layer in self.layers:
            hidden = layer(self.dropout(hidden), packing)
        return self.norm(hidden.index_select(0, packing.last) if last_only else hidden)
