"""Multi-head attention over packed sequences."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from recbole_cdsr.data.batch import Packing
from recbole_cdsr.data.host import worked_out_once
from recbole_cdsr.model.kernels import Dropout, Linear

# Sequences are padded to the longest of their bucket. A further bucket costs about as much as this many tokens.
_TOKENS_PER_BUCKET = 600
_MAX_BUCKETS = 6


class _Move(torch.autograd.Function):
    """Moves rows between the packed and the padded layout. A row has one real place in each, so no sums are needed."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, sources: Tensor, destinations: Tensor, padding: Tensor | None) -> Tensor:
        ctx.destinations, ctx.padding = destinations, padding
        return x.index_select(0, sources)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        moved = grad.index_select(0, ctx.destinations)
        return moved if ctx.padding is None else moved.index_fill_(0, ctx.padding, 0), None, None, None


@dataclass(frozen=True)
class _Buckets:
    """Sequences grouped by length. Each group is laid out as [sequences × heads, longest, head size]."""

    heads: int
    real: list[Tensor]
    sources: Tensor
    slots: Tensor
    padding: Tensor

    def spread(self, x: Tensor) -> list[Tensor]:
        padded = _Move.apply(x.view(len(x) * self.heads, -1), self.sources, self.slots, None)
        parts = padded.split([real.numel() for real in self.real])
        return [part.view(*real.shape, -1) for part, real in zip(parts, self.real, strict=True)]

    def collect(self, parts: list[Tensor]) -> Tensor:
        packed = _Move.apply(torch.cat([part.flatten(0, 1) for part in parts]), self.slots, self.sources, self.padding)
        return packed.view(len(packed) // self.heads, -1)


@worked_out_once
def _buckets(packing: Packing, heads: int) -> _Buckets:
    count = min(_MAX_BUCKETS, len(packing.rows) // _TOKENS_PER_BUCKET + 1)
    lengths, order = packing.lengths.sort(stable=True)
    sizes = ((lengths.cumsum(0) - 1) * count // len(packing.rows)).unique_consecutive(return_counts=True)[1]
    groups = [packing.padded(rows) for rows in order.split(sizes.tolist())]  # of about as many tokens each
    head = torch.arange(heads, device=packing.lengths.device)[:, None]
    real = [real.repeat_interleave(heads, dim=0) for _, real in groups]
    sources = torch.cat([(tokens[:, None] * heads + head).flatten() for tokens, _ in groups])
    is_real = torch.cat([each.flatten() for each in real])
    slots, padding = is_real.nonzero().squeeze(1), (~is_real).nonzero().squeeze(1)
    return _Buckets(heads, real, sources, torch.empty_like(slots).scatter_(0, sources[slots], slots), padding)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, causal: bool = True) -> None:
        super().__init__()
        self.heads, self.causal, self.scale = heads, causal, (width // heads) ** -0.5
        self.query, self.value, self.output = (Linear(width, width) for _ in range(3))
        self.key = Linear(width, width, bias=False)  # a bias here would cancel in the softmax
        self.dropout = Dropout(dropout)

    def forward(self, queries: Tensor, context: Tensor, packing: Packing, last_only: bool = False) -> Tensor:
        """Attend from `queries` to `context` [T, d]. Queries are [T, d], or [B, d] for each sequence's last token."""
        if last_only:
            return self.output(self._from_last(queries, context, packing))
        buckets, mixed = _buckets(packing, self.heads), []
        projections = (buckets.spread(x) for x in (self.query(queries), self.key(context), self.value(context)))
        for query, key, value, real in zip(*projections, buckets.real, strict=True):
            if self.causal:  # padding lies after every real query, so this hides it too
                bias = query.new_full((real.shape[1],) * 2, -torch.inf).triu_(1)
            else:
                bias = query.new_zeros(real.shape).masked_fill_(~real, -torch.inf)[:, None]
            weights = torch.baddbmm(bias, query, key.mT, alpha=self.scale).softmax(-1)
            mixed.append(torch.bmm(self.dropout(weights), value))
        return self.output(buckets.collect(mixed))

    def _from_last(self, queries: Tensor, context: Tensor, packing: Packing) -> Tensor:
        """With one query a sequence, projecting it and its result is cheaper than projecting every token."""
        tokens, real = packing.padded()
        padded = context.index_select(0, tokens.flatten()).view(*tokens.shape, -1)
        by_head = (self.heads, -1, context.shape[1])
        query = self.query(queries).view(len(queries), self.heads, -1) * self.scale
        scores = _by_head(query, self.key.weight.view(by_head)).bmm(padded.mT)
        mixed = torch.where(real.unsqueeze(1), scores, -torch.inf).softmax(-1).bmm(padded)
        return _by_head(mixed, self.value.weight.view(by_head).mT).flatten(1) + self.value.bias


def _by_head(x: Tensor, matrices: Tensor) -> Tensor:
    """[B, heads, n] from [B, heads, m] and [heads, m, n]. `einsum` takes longer to plan this than to do it."""
    return x.transpose(0, 1).bmm(matrices).transpose(0, 1)
