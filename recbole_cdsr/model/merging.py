"""An ensemble's members as one wide model, whose vectors are theirs side by side.

A few histories cost as much as the calls to torch, and hardly any arithmetic. The wide model runs the members' own code
once for all of them. No layer mixes two members' columns:

    layer        becomes
    Linear       one with the members' matrices along its diagonal
    LayerNorm    a norm of each member's columns
    Attention    one with all the members' heads
    Embedding    their tables side by side

The new layers are plain objects, since torch takes longer to call a module than to multiply one row.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_cdsr.data.batch import Histories
from recbole_cdsr.model.attention import Attention
from recbole_cdsr.model.item_encoder import EventEncoder, ItemEncoder


def merged(members: Sequence[Any]) -> Any:
    """For evaluation, while the weights stand still. The members' class must be `mergeable`."""
    model = _merged(members)
    # The item tables are too large to copy, so each stays its member's.
    model._frozen = {"table": [member.once_per_evaluation("table", member.item_encoder) for member in members]}
    return model


def _merged(layers: Sequence[Any]) -> Any:
    first = layers[0]
    if isinstance(first, nn.ModuleList):
        return [_merged(parts) for parts in zip(*layers, strict=True)]
    for kind, merge in _LAYERS.items():
        if isinstance(first, kind):
            return merge(layers)
    assert not first._parameters, f"{type(first).__name__} has weights of its own"
    layer = copy.copy(first)
    vars(layer).update({name: _merged([getattr(each, name) for each in layers]) for name in first._modules})
    if isinstance(first, Attention):
        layer.heads = first.heads * len(layers)
    return layer


class _Linear:
    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        self.weight = torch.block_diag(*(layer.weight for layer in layers))
        self.bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class _Norm:
    def __init__(self, norms: Sequence[nn.LayerNorm]) -> None:
        self._count, self._epsilon = len(norms), norms[0].eps
        self._scale = torch.cat([norm.weight for norm in norms])
        self._shift = torch.cat([norm.bias for norm in norms])

    def __call__(self, x: Tensor) -> Tensor:
        return torch.group_norm(x, self._count, self._scale, self._shift, self._epsilon)


class _Embedding:
    def __init__(self, embeddings: Sequence[nn.Embedding]) -> None:
        self._table = torch.cat([embedding.weight for embedding in embeddings], dim=1)

    def __call__(self, rows: Tensor) -> Tensor:
        return self._table.index_select(0, rows)


class _Events:
    def __init__(self, encoders: Sequence[EventEncoder]) -> None:
        self._encoders = encoders

    def __call__(self, histories: Histories, tables: list[Tensor]) -> Tensor:
        vectors = [encoder.forward(histories, table) for encoder, table in zip(self._encoders, tables, strict=True)]
        return torch.cat(vectors, dim=1)


class _NoDropout:
    def __call__(self, x: Tensor) -> Tensor:
        return x

    def added_to(self, residual: Tensor, x: Tensor) -> Tensor:
        return residual + x


_LAYERS: dict[type, Any] = {
    nn.Linear: _Linear,
    nn.LayerNorm: _Norm,
    nn.Embedding: _Embedding,
    nn.Dropout: lambda _: _NoDropout(),
    EventEncoder: _Events,
    ItemEncoder: lambda _: None,
}
