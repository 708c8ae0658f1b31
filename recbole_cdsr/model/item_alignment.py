"""CA-CDSR's item representation alignment (its §4.2 and §4.3), for any model that has an item table."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_cdsr.config.settings import Positive, Rate, Weight
from recbole_cdsr.data.batch import Histories, Stream
from recbole_cdsr.model.encoders import GRU
from recbole_cdsr.model.graph import Graph, GraphSettings
from recbole_cdsr.model.losses import info_nce


class AlignmentSettings(GraphSettings):
    generation_weight: Weight
    """λ1, on the contrast within a domain (Eq. 4)."""
    alignment_weight: Weight
    """λ2, on the contrast between a domain's items and the merged graph's (Eq. 9)."""
    contrast_temperature: Positive
    """τ."""
    augmentation: Literal["sequence", "gaussian", "edge_drop", "simgcl"]
    """Where an item's second view comes from. `sequence` is the paper's SAFA."""
    noise_scale: Weight
    """α (Eq. 3), also the length of SimGCL's noise."""
    edge_drop_prob: Rate
    """The share of edges that `edge_drop` removes."""
    spectrum_filter: bool
    """The adaptive spectrum filter (Eq. 8). Off, Eq. 7 takes the place of Eq. 9."""


class SequenceNoise(nn.Module):
    """Eq. 5 and 6: noise whose mean and spread follow the domain's sequence up to the item."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.encoder = GRU(width)
        self.mean, self.spread = (
            nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)) for _ in range(2)
        )

    def forward(self, vectors: Tensor, stream: Stream, chosen: Tensor) -> Tensor:
        states = self.encoder(vectors, stream.packing).index_select(0, chosen)
        return self.mean(states) + torch.randn_like(states) * F.softplus(self.spread(states))


class GaussianNoise(nn.Module):
    def forward(self, vectors: Tensor, stream: Stream, chosen: Tensor) -> Tensor:
        return torch.randn_like(vectors[chosen])


class SpectrumFilter(nn.Module):
    """Eq. 8, for all domains at once: each has a learned mean for the direction that it takes out."""

    def __init__(self, n_domains: int, width: int) -> None:
        super().__init__()
        self.means = nn.Parameter(torch.zeros(n_domains, width))

    def forward(self, table: Tensor) -> Tensor:
        """[domains, d] v̂ / ‖v̂‖."""
        drawn = self.means + torch.randn_like(self.means)
        return F.normalize((table @ drawn.T).T @ table, dim=1)


def without_direction(rows: Tensor, unit: Tensor) -> Tensor:
    return rows - torch.outer(rows @ unit, unit)


def distinct_tokens(items: Tensor, limit: int) -> Tensor:
    """Up to `limit` tokens with different items. Items are equally likely, and so are an item's tokens."""
    shuffled = torch.randperm(len(items), device=items.device)
    distinct, groups = items[shuffled].unique(return_inverse=True)
    places = torch.arange(len(items), device=items.device)
    firsts = torch.full_like(distinct, len(items)).scatter_reduce(0, groups, places, "amin")
    return shuffled[firsts[torch.randperm(len(firsts), device=items.device)[:limit]]]


class ItemAlignment(nn.Module):
    def __init__(self, settings: AlignmentSettings, width: int, n_domains: int, graphs: tuple[Graph, Graph]) -> None:
        super().__init__()
        self.settings, self.n_domains = settings, n_domains
        self.merged_graph, self.domain_graph = graphs
        self.noise = None
        if settings.augmentation in ("sequence", "gaussian"):
            learned = settings.augmentation == "sequence"
            self.noise = nn.ModuleList(SequenceNoise(width) if learned else GaussianNoise() for _ in range(n_domains))
        self.filter = SpectrumFilter(n_domains, width) if settings.spectrum_filter else None

    def propagate(self, table: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 1 and 2: Ê, and the domains' Ê^X stacked."""
        layers = self.settings.graph_layers
        return self.merged_graph(table, layers), self.domain_graph(table, layers)

    def _perturbed(self, table: Tensor) -> Tensor | None:
        """The second view, for the augmentations that disturb the propagation itself."""
        settings = self.settings

        def simgcl(layer: Tensor, step: int) -> Tensor:
            return layer + layer.sign() * F.normalize(torch.rand_like(layer), dim=1) * settings.noise_scale

        if settings.augmentation == "edge_drop":
            return self.domain_graph(table, settings.graph_layers, edge_dropout=settings.edge_drop_prob)
        return self.domain_graph(table, settings.graph_layers, after=simgcl) if self.noise is None else None

    def forward(self, batch: Histories, table: Tensor, merged: Tensor, local: Tensor) -> tuple[Tensor, Tensor]:
        """The losses of Eq. 4 and Eq. 9, each summed over domains, given `propagate(table)`."""
        settings, perturbed = self.settings, self._perturbed(table)
        directions = None if self.filter is None else self.filter(merged[1:])
        local_vectors, merged_vectors = F.embedding(batch.items, local), F.embedding(batch.items, merged)
        generation = alignment = table.new_zeros(())
        for domain in range(self.n_domains):
            if not (stream := batch.domain_stream(domain)):
                continue
            chosen = distinct_tokens(batch.items[stream.tokens], len(batch))
            tokens = stream.tokens[chosen]
            anchors, global_anchors = local_vectors[tokens], merged_vectors[tokens]
            if self.noise is None:
                assert perturbed is not None
                views = F.embedding(batch.items[tokens], perturbed)
            else:
                noise = self.noise[domain](local_vectors.index_select(0, stream.tokens), stream, chosen)
                views = anchors + settings.noise_scale * noise  # Eq. 3
            if directions is not None:
                global_anchors = without_direction(global_anchors, directions[domain])
            generation = generation + info_nce(anchors, views, settings.contrast_temperature)
            alignment = alignment + info_nce(global_anchors, views, settings.contrast_temperature)
        return generation, alignment
