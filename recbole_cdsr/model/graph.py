"""Propagation over item graphs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Natural, Settings
from recbole_cdsr.data.dataloader import training_sequences
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.graphs import Neighbours, item_graph
from recbole_cdsr.model.kernels import is_plain

_SHARED: ContextVar[dict[tuple[bool, bool], "Graph"]] = ContextVar("shared_graphs")


class GraphSettings(Settings):
    graph_layers: Natural
    """L, the number of propagation steps."""
    graph_neighbours: Neighbours
    """Which items an item averages: those that follow it, those before it, or both."""


class _GraphProduct(torch.autograd.Function):
    """A sparse product is a weighted bag of rows for each item, and its gradient is the transposed graph's."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, graph: "Graph", weights: Tensor) -> Tensor:
        ctx.graph, ctx.weights = graph, weights
        return F.embedding_bag(graph.columns, x.detach(), graph.starts, mode="sum", per_sample_weights=weights)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        rows, starts, weights, order = ctx.graph.transposed()
        weights = weights if ctx.weights is ctx.graph.weights else ctx.weights[order]
        grad = F.embedding_bag(rows, grad.contiguous(), starts, mode="sum", per_sample_weights=weights)
        return grad, None, None


class _Smooth(torch.autograd.Function):
    """x + w (G x + … + G^L x) by Horner's rule, in place. The gradient is the same sum with the transposed graph."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, graph: "Graph", layers: int, weight: float) -> Tensor:
        ctx.graph, ctx.rest = graph, (layers, weight)
        return _Smooth.summed(x.detach(), graph.columns, graph.starts, graph.weights, layers, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return _Smooth.summed(grad.contiguous(), *ctx.graph.transposed()[:3], *ctx.rest), None, None, None

    @staticmethod
    def summed(x: Tensor, ends: Tensor, starts: Tensor, edges: Tensor, layers: int, weight: float) -> Tensor:
        total = x
        for left in reversed(range(layers)):
            total = F.embedding_bag(ends, total, starts, mode="sum", per_sample_weights=edges)
            torch.add(x, total, alpha=1 if left else weight, out=total)
        return total


class Graph(nn.Module):
    """A fixed sparse matrix. It is rebuilt from the training events, not saved with the weights."""

    columns: Tensor
    starts: Tensor
    weights: Tensor

    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        super().__init__()
        for name, array in {"columns": matrix.indices, "starts": matrix.indptr[:-1], "weights": matrix.data}.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)
        self._matrix = matrix
        self._transposed: tuple[Tensor, tuple[Tensor, Tensor, Tensor, Tensor]] | None = None

    def transposed(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Its columns, starts and weights, and where each weight is here. Only a gradient needs it."""
        if self._transposed is None or self._transposed[0] is not self.weights:  # which a move to a device replaces
            matrix = self._matrix
            by_column = scipy.sparse.csr_array(
                (np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape
            ).tocsc()
            rows, firsts, order = (
                torch.from_numpy(array).to(self.weights.device)
                for array in (by_column.indices, by_column.indptr[:-1], by_column.data)
            )
            self._transposed = self.weights, (rows, firsts, self.weights[order], order)
        return self._transposed[1]

    def propagate(
        self,
        table: Tensor,
        layers: int,
        weight: float = 1.0,
        edge_dropout: float = 0.0,
        before: Callable[[Tensor], Tensor] = lambda layer: layer,
        after: Callable[[Tensor, int], Tensor] = lambda layer, step: layer,
    ) -> Tensor:
        """Z_0 + weight · (Z_1 + … + Z_L), where Z_0 is the table and Z_(l+1) = after(G · before(Z_l), l)."""
        edges, total, layer = F.dropout(self.weights, edge_dropout) if edge_dropout else self.weights, table, table
        for step in range(layers):
            layer = after(self._multiply(before(layer), edges), step)
            total = total.add(layer, alpha=weight)
        return total

    def forward(self, table: Tensor, layers: int, **options: Any) -> Tensor:
        """LightGCN: the mean of the table and each of its propagations."""
        return self.propagate(table, layers, **options) / (layers + 1)

    def _multiply(self, x: Tensor, edges: Tensor) -> Tensor:
        if is_plain():
            return F.embedding_bag(self.columns, x, self.starts, mode="sum", per_sample_weights=edges)
        return _GraphProduct.apply(x, self, edges)


class Smoothing(nn.Module):
    """For an item encoder. Most items have few events, so each borrows from those that people chose next to it."""

    def __init__(self, graph: Graph, layers: int, weight: float) -> None:
        super().__init__()
        self.graph, self.layers, self.weight = graph, layers, weight

    def forward(self, table: Tensor) -> Tensor:
        if is_plain() or not self.layers:
            return self.graph.propagate(table, self.layers, self.weight)
        return _Smooth.apply(table, self.graph, self.layers, self.weight)


@contextmanager
def shared_graphs() -> Iterator[None]:
    """Within it, each kind of graph is built once. It is for models of one config and one data set."""
    outer = _SHARED.set({})
    try:
        yield
    finally:
        _SHARED.reset(outer)


def _graph(config: LayeredConfig, dataset: CDSRDataset, counted: bool, by_domain: bool) -> Graph:
    built = _SHARED.get({})
    if (counted, by_domain) not in built:
        sequences = dataset.train.by_domain(dataset.catalogue) if by_domain else training_sequences(config, dataset)
        built[counted, by_domain] = Graph(item_graph(sequences, dataset.item_num, config["graph_neighbours"], counted))
    return built[counted, by_domain]


def merged_graph(config: LayeredConfig, dataset: CDSRDataset, counted: bool) -> Graph:
    return _graph(config, dataset, counted, by_domain=False)


def item_graphs(config: LayeredConfig, dataset: CDSRDataset, counted: bool) -> tuple[Graph, Graph]:
    """The graph of the merged sequences, and the domains' own graphs as the blocks of one."""
    return merged_graph(config, dataset, counted), _graph(config, dataset, counted, by_domain=True)
