"""A knowledge graph over a catalogue, and the small part of it around each history."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from recbole_cdsr.data.sequences import members, offsets_of
from recbole_cdsr.data.splits import SplitEvents
from recbole_cdsr.datasets.atomic import Relations, Tables
from recbole_cdsr.datasets.relations import linked_items


@dataclass(frozen=True)
class Subgraphs:
    """Graphs packed end to end, each with its nodes in ascending order."""

    nodes: np.ndarray  # [N], as numbered in the whole graph
    sizes: np.ndarray
    adjacency: list[csr_array]  # [N, N] of 0 and 1, for each relation


def _highest(groups: np.ndarray, priority: np.ndarray, count: int) -> np.ndarray:
    """The places of each group's `count` highest. The groups ascend, and of equals the earlier wins.

    >>> _highest(np.array([0, 0, 0, 1]), np.array([5, 9, 5, 1]), count=2).tolist()
    [0, 1, 3]
    """
    order = np.lexsort((-priority, groups))
    group_starts = offsets_of(np.bincount(groups))
    rank_in_group = np.arange(len(order)) - group_starts[groups]
    return np.sort(order[rank_in_group < count])


def _frequent_triples(relations: Relations, kinds: int) -> pd.DataFrame:
    """The triples of the so many most frequent relations, with the relation's number as `kind`."""
    relation_ids = relations.triples["relation_id"]
    frequent = relation_ids.value_counts().sort_index().nlargest(kinds).index
    return relations.triples.assign(kind=frequent.get_indexer(relation_ids)).query("kind >= 0")


def _nodes(relations: Relations, tables: Tables, others: pd.Index) -> pd.Series:
    """The node of each entity, by its id. The `others`, which are no item, follow the item ids."""
    linked = linked_items(relations, tables)
    item_nodes = linked["item"] + 1
    other_nodes = len(tables.items) + 1 + np.arange(len(others))
    return pd.Series(np.concatenate([item_nodes, other_nodes]), [*linked["entity_id"], *others])


def _edges(triples: pd.DataFrame, nodes: pd.Series) -> np.ndarray:
    """Sorted, distinct rows of head, tail and kind, in both directions and without loops."""
    for end in ("head", "tail"):
        triples = triples.join(nodes.rename(end), on=f"{end}_id", how="inner")
    forward = triples.query("head != tail")[["head", "tail", "kind"]].to_numpy()
    backward = forward[:, [1, 0, 2]]
    edges = pd.DataFrame(np.concatenate([forward, backward]))
    return edges.drop_duplicates().sort_values([0, 1, 2]).to_numpy()


class KnowledgeGraph:
    """An item's node is its id, and the entities that are no item follow. Each triple is an edge in both directions.

    It has the `kinds` most frequent relations. A node keeps `size` edges, to the most popular items first.
    """

    def __init__(self, events: SplitEvents, kinds: int, size: int) -> None:
        relations = events.tables.relations
        assert relations
        triples = _frequent_triples(relations, kinds)
        entities = pd.Index(pd.concat([triples["head_id"], triples["tail_id"]]))
        # These do not depend on the catalogue, so they keep their weights when it grows.
        others = entities.difference(relations.links["entity_id"])
        edges = _edges(triples, _nodes(relations, events.tables, others))

        self.size = size
        self.n_kinds = triples["kind"].nunique()
        self.n_others = len(others)
        self.domains = np.append(events.catalogue.item_domains, np.full(len(others), -1))
        """Of each node, or -1."""
        priority = np.append(events.popularity, np.full(len(others), np.inf))
        kept = _highest(edges[:, 0], priority[edges[:, 1]], size)
        heads, self.tails, self.kinds = edges[kept].T.copy()
        n_nodes = len(self.domains)
        degrees = np.bincount(heads, minlength=n_nodes)
        self.offsets = offsets_of(degrees)
        """Where each node's edges start in `tails` and `kinds`."""
        self.walk = csr_array((1 / degrees[heads], (heads, self.tails)), shape=(n_nodes, n_nodes))
        """The chances of one step of a random walk."""

    def around(self, items: np.ndarray, lengths: np.ndarray) -> Subgraphs:
        """A subgraph for each of these packed histories of two domains."""
        n_nodes = len(self.domains)
        rows = np.repeat(np.arange(len(lengths)), lengths)
        recency = 1 / (lengths.cumsum()[rows] - np.arange(len(items)))

        def events_in(domain: int) -> csr_array:
            inside = self.domains[items] == domain
            return csr_array((recency[inside], (rows[inside], items[inside])), (len(lengths), n_nodes))

        owners, nodes = self._chosen(events_in(0), events_in(1))
        keys = pd.Index(owners * n_nodes + nodes)

        def places(subgraphs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
            """Of these nodes of these subgraphs among the packed ones, or -1."""
            return keys.get_indexer(subgraphs * n_nodes + wanted)

        # Each of these is [2, edges], with the receivers above the senders.
        receivers, edges = members(self.offsets[nodes], self.offsets[nodes + 1])
        related = np.stack([receivers, places(owners[receivers], self.tails[edges])])
        history = places(rows, items)
        steps = np.stack([history[:-1], history[1:]])[:, rows[:-1] == rows[1:]]
        loops = np.tile(np.arange(len(nodes)), (2, 1))
        in_every_relation = np.hstack([steps, steps[::-1], loops])

        adjacency = []
        for kind in range(self.n_kinds):
            pairs = np.hstack([related[:, self.kinds[edges] == kind], in_every_relation])
            pairs = pairs[:, pairs.min(0) >= 0]
            adjacency.append(csr_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (len(nodes), len(nodes))))
        return Subgraphs(nodes, np.bincount(owners), adjacency)

    def _chosen(self, first: csr_array, second: csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Each chosen node's history, and the node. The arguments are [histories, nodes], one for each domain.

        First comes the history, then the nodes that join its two domains, then nearer hops. Within each of those, a
        walk's likeliest nodes come first.
        """
        beside_first = first @ self.walk
        beside_second = second @ self.walk
        history = first + second
        one_hop = beside_first + beside_second
        reached = history + one_hop

        domains_touch = (beside_first * second + beside_second * first).sum(1) > 0
        has_room = np.diff(reached.indptr) < self.size
        takes_second_hop = ~domains_touch & has_room
        chances = reached + (one_hop * takes_second_hop[:, None]).tocsr() @ self.walk
        chances.data /= 1 + chances.data  # below 1, so that they only break the ties of the terms below

        joining = beside_first * beside_second
        priority = chances + 4 * history.sign() + 2 * joining.sign() + one_hop.sign()
        priority.sort_indices()
        owners, nodes = (part.astype(np.int64) for part in priority.tocoo().coords)
        kept = _highest(owners, priority.data, self.size)
        return owners[kept], nodes[kept]
