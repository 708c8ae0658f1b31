"""MGCL: A Multi-view Graph Contrastive Learning Framework for Cross-Domain Sequential Recommendation (2023).

An event's vector is a gated mix of a global view, from LightGCN on users and items, and a view from the graph of its
own history. A SAS encoder reads each domain, and their states are fused. A run holds one tower for each domain.

It follows a public copy of its authors' code that shows edits (Erfan-Ghaziasgar/MGCL-Custom). As there, the global view
is renewed once an epoch, without gradients. It departs from that code in these ways:

- There, one graph is built from the whole input, so a position sees its label. Here it has only the events up to it.
- No gradient could reach a user's vector, so those are zero, and the model takes new histories.
- The encoders' factor √d applies before the two views, and not after the LayerNorm that follows them.
- Training starts from near SASRec: the sequence view is nearly the item's own vector, and the source is silent.
- The source's output layer applies at inference too, and padding is in no contrast.
- By default the source is read up to the request, and the loss is a softmax.
"""

from typing import Literal, Self

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_cdsr.config.settings import Natural, Weight
from recbole_cdsr.data.batch import Histories, Packing, TrainBatch
from recbole_cdsr.data.dataloader import training_sequences
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.base import rows_or_zero
from recbole_cdsr.model.families.single_target import (
    SingleTargetModel,
    SingleTargetSettings,
    Tower,
    next_item_loss,
)
from recbole_cdsr.model.graph import Graph
from recbole_cdsr.model.kernels import Dropout, Linear
from recbole_cdsr.model.streams import Encoded

Views = tuple[Tensor, Tensor]  # the global one and the sequence's


class MGCLSettings(SingleTargetSettings):
    graph_layers: Natural
    """LightGCN's steps on the graph of users and items."""
    source_until: Literal["target_item", "request"]
    """How far the source history is read: to the latest target item, or to the event that is predicted."""
    domain_contrast_weight: Weight
    """α."""
    view_contrast_weight: Weight
    """β and γ."""
    norm_weight: Weight
    """Of the item table's Frobenius norm."""


def user_item_graph(dataset: CDSRDataset) -> Graph:
    """The items' nodes, and then one for each training sequence. An edge weighs 1 / √(product of its degrees)."""
    train = training_sequences(dataset.config, dataset)
    size = dataset.item_num + len(train)
    edges = scipy.sparse.csr_array(
        (np.ones(len(train.items)), (train.items, dataset.item_num + train.rows)), (size, size)
    )
    edges = (edges + edges.T).sign()
    scale = scipy.sparse.diags_array(edges.sum(1).clip(min=1) ** -0.5)
    return Graph((scale @ edges @ scale).tocsr().astype(np.float32))


class SequenceView(nn.Module):
    """One gated step for each event, in the graph of the events up to it. That has a node for each distinct item."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.incoming, self.outgoing = Linear(width, width), Linear(width, width)
        self.cell = nn.GRUCell(2 * width, width)
        for bias in (self.incoming.bias, self.outgoing.bias, self.cell.bias_ih, self.cell.bias_hh):
            nn.init.zeros_(bias)
        # The update gate starts nearly shut, so that a view is its item's vector, which is what scores are made with.
        with torch.no_grad():
            self.cell.bias_hh[width : 2 * width] = 3
            self.cell.weight_ih.mul_(0.1)
            self.cell.weight_hh.mul_(0.1)

    def forward(self, vectors: Tensor, items: Tensor, packing: Packing) -> Tensor:
        if not len(items):
            return vectors
        tokens, real = packing.padded()
        same = (items[tokens][:, :, None] == items[tokens][:, None]) & real[:, :, None]
        # Edge j leads from event j to event j + 1. An event has the earlier ones, less any that repeats another.
        is_new = ~(same[:, :-1, :-1] & same[:, 1:, 1:]).tril(-1).any(2)
        messages = []
        for layer, touching, far_end in ((self.incoming, same[:, :, 1:], 0), (self.outgoing, same[:, :, :-1], 1)):
            rows, steps, edges = (touching & is_new[:, None]).tril(-1).nonzero().T
            owners, first = tokens[rows, steps], packing.first[rows]
            shares = layer(vectors.index_select(0, first + edges + far_end)) / owners.bincount()[owners, None]
            messages.append(torch.zeros_like(vectors).index_add(0, owners, shares.to(vectors.dtype)))
        return self.cell(torch.cat(messages, 1), vectors)


def shuffled_contrast(first: Tensor, second: Tensor) -> Tensor:
    """C: tells each row's own pair from one with a random row."""
    shuffled = second.index_select(0, torch.randperm(len(second), device=second.device))
    return (F.softplus(-(first * second).sum(1)) + F.softplus((first * shuffled).sum(1))).sum() / max(1, len(first))


class MultiView(Tower):
    """Its lists have the source's part and then the target's."""

    def __init__(self, settings: MGCLSettings, dataset: CDSRDataset, max_length: int, target: int) -> None:
        super().__init__(settings, dataset, max_length, target)
        width = settings.embedding_size
        self.graph, self.dropout = user_item_graph(dataset), Dropout(settings.dropout_prob)
        self.sequence_views = nn.ModuleList(SequenceView(width) for _ in range(2))
        self.gates = nn.ModuleList(Linear(2 * width, 2) for _ in range(2))
        self.input_norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        for norm in self.input_norms:  # about the size of SASRec's first inputs, beside which positions can be heard
            nn.init.constant_(norm.get_parameter("weight"), 0.2)
        self.source_encoder.attends_to_inputs = True
        self.source_encoder.norm = self.target_encoder.norm = nn.Identity()
        source_output, fuse = Linear(width, width), Linear(2 * width, width)
        # The query starts as the target's state. A random map would first have to find the item table's axes again.
        source_output.load_state_dict({"weight": torch.zeros(width, width), "bias": torch.zeros(width)})
        fuse.load_state_dict({"weight": torch.eye(width).repeat(1, 2), "bias": torch.zeros(width)})
        self.source_output = nn.Sequential(source_output, self.dropout)
        self.fuse = nn.Sequential(nn.LayerNorm(2 * width), fuse, self.dropout, nn.LayerNorm(width))
        self.global_projection = Linear(width, width)
        self.sequence_projections = nn.ModuleList(Linear(width, width) for _ in range(2))
        self.global_table: Tensor | None = None

    def train(self, mode: bool = True) -> Self:
        self.global_table = None  # so it is made once an epoch
        return super().train(mode)

    def tables(self) -> tuple[Tensor, Tensor]:
        """E and g. No gradient passes through g, so it would not reach a user's vector, and those start at zero."""
        table = self.item_encoder()
        if self.global_table is None or not self.training:
            nodes = F.pad(table.detach(), (0, 0, 0, len(self.graph.starts) - len(table)))
            self.global_table = self.graph(nodes, self.settings.graph_layers)[: len(table)]
        return table, self.global_table

    def encode(self, batch: Histories, tables: tuple[Tensor, Tensor]) -> tuple[list[Encoded], list[Views]]:
        # The encoders' factor √d comes before the views, whose biases would otherwise soon drown the items' vectors.
        scale, encoded, views = self.target_encoder.scale, [], []
        vectors, encoders = scale * self.events(batch, tables[0]), (self.source_encoder, self.target_encoder)
        for side, domain in enumerate((self.source, self.target)):
            stream = batch.domain_stream(domain)
            items = batch.items[stream.tokens]
            g = scale * tables[1][items]
            s = self.sequence_views[side](vectors.index_select(0, stream.tokens), items, stream.packing)
            g_weight, s_weight = self.gates[side](torch.cat([g, s], 1)).softmax(1).split(1, 1)
            states = encoders[side](self.input_norms[side](g_weight * g + s_weight * s) / scale, stream.packing)
            encoded.append(Encoded(states, stream.packing, batch.latest_of(domain)))
            views.append((g, s))
        return encoded, views

    def states(self, batch: Histories, encoded: list[Encoded], positions: Tensor) -> tuple[Tensor, Tensor]:
        """h^T and h^S."""
        source, target = encoded
        until = positions
        if self.settings.source_until == "target_item":
            events = (batch.domains == self.target).nonzero()
            until = rows_or_zero(events, target.newest[positions])[:, 0].where(target.newest[positions] >= 0, positions)
        return target.at(positions), self.source_output(source.at(until))

    def forward(self, batch: Histories, tables: tuple[Tensor, Tensor], positions: Tensor) -> Tensor:
        return self.fuse(torch.cat(self.states(batch, self.encode(batch, tables)[0], positions), 1))

    def losses(self, batch: TrainBatch) -> dict[str, Tensor]:
        settings, tables, slots = self.settings, self.tables(), self.slots(batch)
        encoded, views = self.encode(batch, tables)
        states = self.states(batch, encoded, slots)
        source_view, target_view = (
            shuffled_contrast(self.dropout(self.global_projection(g)), self.dropout(project(s)))
            for project, (g, s) in zip(self.sequence_projections, views, strict=True)
        )
        return {
            "next_item": next_item_loss(settings, self.fuse(torch.cat(states, 1)), tables[0], batch, slots),
            "domain_contrast": settings.domain_contrast_weight * shuffled_contrast(*states),
            "view_contrast": settings.view_contrast_weight * (source_view + target_view),
            "norm": settings.norm_weight * tables[0].norm(),
        }


class MGCL(SingleTargetModel):
    Settings = MGCLSettings
    Tower = MultiView
