"""Propagation over item graphs."""

from collections.abc import Callable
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
        graph, weights = ctx.graph, ctx.weights[ctx.graph.column_order]
        grad = F.embedding_bag(
            graph.rows, grad.contiguous(), graph.column_starts, mode="sum", per_sample_weights=weights
        )
        return grad, None, None


class Graph(nn.Module):
    """A fixed sparse matrix. It is rebuilt from the training events, not saved with the weights."""

    columns: Tensor
    starts: Tensor
    weights: Tensor

    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        super().__init__()
        by_column = scipy.sparse.csr_array((np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape).tocsc()
        arrays = {
            "columns": matrix.indices,
            "starts": matrix.indptr[:-1],
            "weights": matrix.data,
            "rows": by_column.indices,
            "column_starts": by_column.indptr[:-1],
            "column_order": by_column.data,
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def forward(
        self,
        table: Tensor,
        layers: int,
        edge_dropout: float = 0.0,
        after: Callable[[Tensor], Tensor] = lambda layer: layer,
    ) -> Tensor:
        """LightGCN: the mean of the table and each of its propagations, which pass through `after`."""
        weights, total, layer = F.dropout(self.weights, edge_dropout), table, table
        for _ in range(layers):
            layer = after(self.multiply(layer, weights))
            total = total + layer
        return total / (layers + 1)

    def multiply(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        return _GraphProduct.apply(x, self, self.weights if weights is None else weights)


def merged_graph(config: LayeredConfig, dataset: CDSRDataset, counted: bool) -> Graph:
    return Graph(item_graph(training_sequences(config, dataset), dataset.item_num, config["graph_neighbours"], counted))


def item_graphs(config: LayeredConfig, dataset: CDSRDataset, counted: bool) -> tuple[Graph, Graph]:
    """The graph of the merged sequences, and the domains' own graphs as the blocks of one."""
    within = item_graph(
        dataset.train.by_domain(dataset.catalogue), dataset.item_num, config["graph_neighbours"], counted
    )
    return merged_graph(config, dataset, counted), Graph(within)
