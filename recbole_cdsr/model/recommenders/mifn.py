"""MIFN: Mixed Information Flow for Cross-domain Sequential Recommendations (2022).

The behaviour flow is π-Net with one member, and gives P_seq. The knowledge flow passes one round of messages in a
subgraph around the history, and gives P_graph. A learned switch p mixes them: log(p·P_graph + (1 − p)·P_seq).

It departs from its authors' code (mamuyang/MIFN) in these ways:

- Theirs has subgraphs of 200 nodes, from the whole history, at one position for each domain of a sequence. Ours are
  smaller, and a random `graph_share` of the positions get one. Time and memory grow with both.
- A subgraph grows by two hops, or by one if that joins the history's two domains. If it is too large, it keeps the
  history, then the nodes beside both domains, then nearer hops.
- Ties go to the nodes that a random walk from recent events reaches most. They intend pretrained embeddings for that.
- A triple is an edge in both directions. A node with too many keeps those to the most popular items.
- A subgraph is not padded with random entities. If it has no item of the wanted domain, p is 0.
"""

import math
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Count
from recbole_cdsr.data.batch import Histories, Packing, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.knowledge import KnowledgeGraph
from recbole_cdsr.data.sequences import ranges
from recbole_cdsr.model.base import NegativeSampling, embedding_table
from recbole_cdsr.model.families.behaviour_flow import BehaviourFlowModel, BehaviourFlowSettings
from recbole_cdsr.model.families.knowledge_flow import AdditiveAttention, KnowledgeFlow
from recbole_cdsr.model.kernels import Linear, linear
from recbole_cdsr.model.losses import sampled_softmax


class MIFNSettings(BehaviourFlowSettings):
    relation_types: Annotated[Count, Field(le=256)]
    """So many of the most frequent relations are used."""
    graph_size: Annotated[Count, Field(le=4096)]
    """The most nodes in a subgraph."""
    graph_history: Count
    """A subgraph grows from so many of the latest events."""
    graph_share: Annotated[float, Field(gt=0, le=1)]
    """The share of positions that get a subgraph in a training step. The others train the behaviour flow alone."""
    train_neg_sample_args: NegativeSampling


class MIFN(BehaviourFlowModel):
    Settings = MIFNSettings
    needs_relations = True

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset, members=1)
        for part in self.filters:  # MIFN's gate is one minus π-Net's
            nn.init.constant_(part.from_member.bias[: part.width], -1)
        settings, width = self.settings, self.settings.embedding_size
        self.graph = KnowledgeGraph(dataset, settings.relation_types, settings.graph_size)
        self.entities = embedding_table(self.graph.n_others, width)
        self.knowledge = KnowledgeFlow(width, self.graph.n_kinds)
        self.choosers = nn.ModuleList(AdditiveAttention(width) for _ in range(2))
        self.switches = nn.ModuleList(Linear(3 * width, 1) for _ in range(2))

    def node_table(self) -> Tensor:
        return torch.cat([self.item_encoder(), self.entities.weight])

    def graph_mode(
        self, batch: Histories, table: Tensor, flows: Tensor, positions: Tensor, domain: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """log p and log(1 − p) [P, 2], and P_graph as rows, items and chances. `flows` is [P, domain, z or h, d]."""
        lengths = (batch.packing.from_start[positions] + 1).clamp(max=self.settings.graph_history).cpu().numpy()
        ends = positions.cpu().numpy() + 1
        graphs = self.graph.around(batch.items.cpu().numpy()[ranges(ends - lengths, ends)], lengths)
        wanted = np.flatnonzero((domains := self.graph.domains[graphs.nodes]) == domain)
        ids, sizes, domains, own = (
            torch.as_tensor(array, device=table.device) for array in (graphs.nodes, graphs.sizes, domains, wanted)
        )
        packing, latest, nodes = Packing(sizes), batch.domains[positions], F.embedding(ids, table)
        rows = torch.arange(len(positions), device=table.device)
        h, z = flows[rows, latest, 1], flows[rows, 1 - latest, 0]
        messages = self.knowledge.messages(h, z, nodes, packing, domains == latest[packing.rows])
        nodes = self.knowledge(messages, nodes.index_select(0, own), [matrix[wanted] for matrix in graphs.adjacency])

        owners = packing.rows[own]
        sums = nodes.new_zeros(h.shape).index_add(0, owners, nodes)
        logits = self.switches[domain](torch.cat([flows[:, domain].flatten(1), sums], 1))
        logits = logits.masked_fill(~torch.isin(rows, owners)[:, None], -torch.inf)  # there is no item to choose
        chances = self.choosers[domain](flows[:, domain, 1], nodes, owners)
        return F.logsigmoid(torch.cat([logits, -logits], 1)), owners, ids[own], chances

    def _flows(self, batch: Histories, table: Tensor, positions: Tensor) -> Tensor:
        states = self(batch, table, dict.fromkeys(range(2), positions))
        return torch.stack([states[0], states[1]], 1).unflatten(2, (2, -1))

    def _sequence_scores(self, flows: Tensor, domain: int) -> Tensor:
        return linear(self.heads.queries(flows[:, domain].flatten(1)), self.heads.item_vectors(domain))

    def calculate_loss(self, batch: TrainBatch) -> dict[str, Tensor]:
        settings, table, count = self.settings, self.node_table(), len(batch.items)
        flows = self._flows(batch, table, torch.arange(count, device=table.device))
        has_graph = torch.randperm(count, device=table.device) < math.ceil(settings.graph_share * count)
        shares = 1 / batch.target_domains.bincount()[batch.target_domains].to(table.dtype)  # a mean in each domain
        terms = dict.fromkeys(("sequence", "mixed", "mode"), table.new_zeros(()))
        if len(slots := (~has_graph).nonzero()[:, 0]):
            terms["sequence"] = (self._sequence_losses(batch, flows, slots) * shares[slots]).sum()
        for domain in range(2):
            if len(slots := ((batch.target_domains == domain) & has_graph).nonzero()[:, 0]):
                mixed = self._mixed_losses(batch, table, flows.index_select(0, slots), slots, domain)
                terms |= {name: terms[name] + (losses * shares[slots]).sum() for name, losses in mixed.items()}
        return terms

    def _sequence_losses(self, batch: TrainBatch, flows: Tensor, slots: Tensor) -> Tensor:
        """−log P_seq(label), among sampled negatives."""
        states = flows.flatten(2).flatten(0, 1).index_select(0, 2 * slots + batch.target_domains[slots])
        by_item = torch.cat([states.new_zeros(1, states.shape[1] + 1), *map(self.heads.item_vectors, range(2))])
        negatives = self.settings.train_neg_sample_args.draw(batch, slots)
        return sampled_softmax(self.heads.queries(states), by_item, batch.targets[slots], negatives, 1.0)

    def _mixed_losses(
        self, batch: TrainBatch, table: Tensor, flows: Tensor, slots: Tensor, domain: int
    ) -> dict[str, Tensor]:
        """−log P(label), and −log(1 − p) where the label is outside the subgraph."""
        modes, owners, items, chances = self.graph_mode(batch, table, flows, slots, domain)
        targets = batch.targets[slots]
        columns = targets - self.heads.first_items[domain]
        logs = modes[:, 1] - F.cross_entropy(self._sequence_scores(flows, domain), columns, reduction="none")
        found = items == targets[owners]
        rows = owners[found]
        logs = logs.index_copy(0, rows, logs[rows].logaddexp(modes[rows, 0] + _log(chances[found])))
        return {"mixed": -logs, "mode": -(modes[:, 1].exp() + 1e-4).log().index_fill(0, rows, 0)}

    def full_sort_predict(self, histories: Histories, domain: int) -> Tensor:
        """log P."""
        table, last = self.once_per_evaluation("nodes", self.node_table), histories.packing.last
        flows = self._flows(histories, table, last)
        modes, owners, items, chances = self.graph_mode(histories, table, flows, last, domain)
        logs = self._sequence_scores(flows, domain).log_softmax(1) + modes[:, 1:]
        cells = owners, items - self.heads.first_items[domain]
        return logs.index_put_(cells, logs[cells].logaddexp(modes[owners, 0] + _log(chances)))


def _log(chances: Tensor) -> Tensor:
    return chances.clamp(min=torch.finfo(chances.dtype).tiny).log()
