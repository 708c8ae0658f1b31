"""Item graphs, from training sequences."""

from typing import Literal

import numpy as np
import scipy.sparse

from recbole_cdsr.data.sequences import Sequences

Neighbours = Literal["successors", "predecessors", "both"]


def item_graph(sequences: Sequences, n_items: int, neighbours: Neighbours, counted: bool) -> scipy.sparse.csr_array:
    """Row i spreads a weight of 1 over the items next to i: evenly, or by how often if `counted`."""
    earlier, later = sequences.transitions()
    graph = scipy.sparse.csr_array((np.ones(len(earlier), np.float32), (earlier, later)), shape=(n_items, n_items))
    graph = {"successors": graph, "predecessors": graph.T, "both": graph + graph.T}[neighbours].tocsr()
    if not counted:
        graph.data[:] = 1
    graph.data /= np.repeat(graph.sum(axis=1), np.diff(graph.indptr))
    return graph
