"""One domain's states beside the merged sequence, and attention to those that a position has seen."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_cdsr.data.batch import Histories, Packing
from recbole_cdsr.model.base import rows_or_zero


class Encoded(NamedTuple):
    """A stream's states. `newest` [T] is its newest token at each of the batch's positions, or -1 for none."""

    states: Tensor
    packing: Packing
    newest: Tensor

    def at(self, positions: Tensor) -> Tensor:
        """The newest state at each of these positions, or zeros."""
        return rows_or_zero(self.states, self.newest[positions])

    def attended(self, queries: Tensor, positions: Tensor) -> Tensor:
        """Scaled dot-product attention to the states up to each of these ascending positions, or zeros."""
        newest = self.newest[positions]
        asking = (newest >= 0).nonzero().squeeze(1)
        if not len(asking):
            return torch.zeros_like(queries)
        rows, counts = self.packing.rows[newest[asking]].unique_consecutive(return_counts=True)
        (places, real), tokens = Packing(counts).padded(), self.packing.padded(rows)[0]
        values = F.embedding(tokens, self.states)
        steps = torch.arange(tokens.shape[1], device=tokens.device)
        unseen = steps > self.packing.from_start[newest[asking[places]], None]
        scores = F.embedding(asking[places], queries * queries.shape[1] ** -0.5) @ values.mT
        mixed = (scores.masked_fill(unseen, -torch.inf).softmax(2) @ values).flatten(0, 1)
        return torch.zeros_like(queries).index_copy(0, asking, mixed.index_select(0, real.flatten().nonzero()[:, 0]))


def encode_domain(
    encoder: Callable[[Tensor, Packing], Tensor], vectors: Tensor, batch: Histories, domain: int
) -> Encoded:
    """The encoder's states over the domain's events, from the vectors [T, d] of all events."""
    stream = batch.domain_stream(domain)
    states = encoder(vectors.index_select(0, stream.tokens), stream.packing)
    return Encoded(states, stream.packing, batch.latest_of(domain))


def softmax_within(scores: Tensor, groups: Tensor, count: int) -> Tensor:
    """[N] a softmax over the scores of each of `count` groups."""
    highest = scores.new_full((count,), -torch.inf).scatter_reduce(0, groups, scores.detach(), "amax")
    weights = (scores - highest[groups]).exp()
    return weights / weights.new_zeros(count).index_add(0, groups, weights).index_select(0, groups)
