"""A knowledge graph over a catalogue, and the small part of it around each history."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from recbole_cdsr.data.sequences import members, offsets_of
from recbole_cdsr.data.splits import SplitEvents
from recbole_cdsr.datasets.relations import linked_items


@dataclass(frozen=True)
class Subgraphs:
    """Graphs packed end to end, each with its nodes in ascending order."""

    nodes: np.ndarray  # [N], as numbered in the whole graph
    sizes: np.ndarray
    adjacency: list[csr_array]  # [N, N] of 0 and 1, for each relation


def _firsts(groups: np.ndarray, priority: np.ndarray, count: int) -> np.ndarray:
    """The places of each group's `count` highest. The groups ascend, and of equals the earlier wins."""
    order = np.lexsort((-priority, groups))
    return np.sort(order[np.arange(len(order)) - offsets_of(np.bincount(groups))[groups] < count])


class KnowledgeGraph:
    """An item's node is its id, and the entities that are no item follow. Each triple is an edge in both directions.

    It has the `kinds` most frequent relations. A node keeps `size` edges, to the most popular items first.
    """

    def __init__(self, events: SplitEvents, kinds: int, size: int) -> None:
        relations, n_items = events.tables.relations, events.catalogue.n_items
        assert relations
        names = relations.triples["relation_id"].value_counts().sort_index().nlargest(kinds).index
        triples = relations.triples.assign(kind=names.get_indexer(relations.triples["relation_id"])).query("kind >= 0")
        # These do not depend on the catalogue, so they keep their weights when it grows.
        others = pd.Index(pd.concat([triples["head_id"], triples["tail_id"]])).difference(relations.links["entity_id"])
        nodes = linked_items(relations, events.tables)
        nodes = pd.Series(np.r_[nodes["item"] + 1, n_items + np.arange(len(others))], [*nodes["entity_id"], *others])
        for end in ("head", "tail"):
            triples = triples.join(nodes.rename(end), on=f"{end}_id", how="inner")
        edges = triples.query("head != tail")[["head", "tail", "kind"]].to_numpy()
        edges = pd.DataFrame(np.r_[edges, edges[:, [1, 0, 2]]]).drop_duplicates().sort_values([0, 1, 2]).to_numpy()

        self.size, self.n_kinds, self.n_others = size, len(names), len(others)
        self.domains = np.append(events.catalogue.item_domains, np.full(len(others), -1))
        """Of each node, or -1."""
        priority = np.append(events.popularity, np.full(len(others), np.inf))
        heads, self.tails, self.kinds = edges[_firsts(edges[:, 0], priority[edges[:, 1]], size)].T.copy()
        degrees = np.bincount(heads, minlength=len(self.domains))
        self.offsets = offsets_of(degrees)
        self.walk = csr_array((1 / degrees[heads], (heads, self.tails)), shape=(len(degrees),) * 2)

    def around(self, items: np.ndarray, lengths: np.ndarray) -> Subgraphs:
        """A subgraph for each of these packed histories of two domains."""
        rows, ends = np.repeat(np.arange(len(lengths)), lengths), lengths.cumsum()
        recency, shape = 1 / (ends[rows] - np.arange(len(items))), (len(lengths), len(self.domains))
        own = [
            csr_array((recency[inside], (rows[inside], items[inside])), shape)
            for inside in (self.domains[items] == 0, self.domains[items] == 1)
        ]
        owners, nodes = self._chosen(*own)
        keys = owners * shape[1] + nodes

        def places(graphs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
            return pd.Index(keys).get_indexer(graphs * shape[1] + wanted)

        receivers, edges = members(self.offsets[nodes], self.offsets[nodes + 1])
        related = np.stack([receivers, places(owners[receivers], self.tails[edges])])
        history = places(rows, items)
        steps = np.stack([history[:-1], history[1:]])[:, rows[:-1] == rows[1:]]
        always = np.hstack([steps, steps[::-1], np.tile(np.arange(len(nodes)), (2, 1))])
        adjacency = []
        for kind in range(self.n_kinds):
            pairs = np.hstack([related[:, self.kinds[edges] == kind], always])
            pairs = pairs[:, pairs.min(0) >= 0]
            adjacency.append(csr_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (len(nodes),) * 2))
        return Subgraphs(nodes, np.bincount(owners), adjacency)

    def _chosen(self, first: csr_array, second: csr_array) -> tuple[np.ndarray, np.ndarray]:
        """The history, then the nodes that join its two domains, then nearer hops. Within each, a walk's likeliest."""
        beside_first, beside_second = first @ self.walk, second @ self.walk
        history, near = first + second, beside_first + beside_second
        reached = history + near
        have_met = (beside_first * second + beside_second * first).sum(1) > 0
        goes_on = ~have_met & (np.diff(reached.indptr) < self.size)
        chances = reached + (near * goes_on[:, None]).tocsr() @ self.walk
        chances.data /= 1 + chances.data
        ranks = chances + 4 * history.sign() + 2 * (beside_first * beside_second).sign() + near.sign()
        ranks.sort_indices()
        owners, nodes = (part.astype(np.int64) for part in ranks.tocoo().coords)
        kept = _firsts(owners, ranks.data, self.size)
        return owners[kept], nodes[kept]
