"""CA-CDSR's item representation alignment (its §4.2 and §4.3), for any model that has an item table."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_cdsr.config.settings import ListOf, Positive, Rate, Weight
from recbole_cdsr.data.batch import Histories, Stream
from recbole_cdsr.model.encoders import GRU
from recbole_cdsr.model.graph import Graph, GraphSettings
from recbole_cdsr.model.losses import info_nce
from recbole_cdsr.model.rows import rows_of


class AlignmentSettings(GraphSettings):
    generation_weight: Weight
    """λ1, on the contrast within a domain (Eq. 4)."""
    alignment_weight: Weight
    """λ2, on the contrast between a domain's items and the merged graph's (Eq. 9)."""
    loss_reduction: Literal["mean", "sum"]
    """Over each loss's items or positions. The paper writes sums, under which a λ has less weight."""
    contrast_temperature: Positive
    """τ."""
    augmentation: Literal["sequence", "gaussian", "edge_drop", "simgcl"]
    """Where an item's second view comes from. `sequence` is the paper's SAFA."""
    noise_scale: Weight
    """α (Eq. 3), also the length of SimGCL's noise."""
    edge_drop_prob: Rate
    """The share of edges that `edge_drop` removes."""
    spectrum_filter: bool | ListOf[Weight]
    """The adaptive filter (Eq. 8), none (Eq. 7), or a factor for each of the largest singular values (Figure 3)."""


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
        noise = torch.randn_like(states, dtype=vectors.dtype)  # in bfloat16, one seed would give other draws
        return self.mean(states) + noise * F.softplus(self.spread(states))


class GaussianNoise(nn.Module):
    def forward(self, vectors: Tensor, stream: Stream, chosen: Tensor) -> Tensor:
        return torch.randn_like(vectors[chosen])


class SpectrumFilter(nn.Module):
    """Eq. 8, for all domains at once: each has a learned mean for the direction that it takes out."""

    def __init__(self, n_domains: int, width: int) -> None:
        super().__init__()
        self.means = nn.Parameter(torch.zeros(n_domains, width))

    def forward(self, table: Tensor) -> Tensor:
        """[domains, 1, d] v̂ / ‖v̂‖."""
        drawn = self.means + torch.randn_like(self.means)
        return F.normalize((table @ drawn.T).T @ table, dim=1)[:, None]

    def filtered(self, rows: Tensor, directions: Tensor) -> Tensor:
        return rows - rows @ directions.T @ directions


class ManualFilter(nn.Module):
    """Figure 3: the largest singular values are multiplied by fixed factors. No gradient goes through the SVD."""

    factors: Tensor

    def __init__(self, n_domains: int, factors: list[float]) -> None:
        super().__init__()
        self.n_domains = n_domains
        self.register_buffer("factors", torch.tensor(factors), persistent=False)

    @torch.no_grad()
    def forward(self, table: Tensor) -> Tensor:
        """[domains, factors, d] the leading right singular vectors."""
        return torch.linalg.eigh(table.T @ table)[1].T.flip(0)[: len(self.factors)].expand(self.n_domains, -1, -1)

    def filtered(self, rows: Tensor, directions: Tensor) -> Tensor:
        return rows - (rows @ directions.T * (1 - self.factors[: len(directions)])) @ directions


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
        self.filter: SpectrumFilter | ManualFilter | None = None
        if factors := settings.spectrum_filter:
            self.filter = SpectrumFilter(n_domains, width) if factors is True else ManualFilter(n_domains, factors)

    def propagate(self, table: Tensor) -> dict[str, Tensor]:
        """Eq. 1 and 2: Ê as `merged`, and the domains' Ê^X stacked as `local`."""
        layers = self.settings.graph_layers
        return {"merged": self.merged_graph(table, layers), "local": self.domain_graph(table, layers)}

    def tables(self, table: Tensor) -> dict[str, Tensor]:
        """All that the losses need of the whole item table. They then read only a batch's rows of it."""
        tables = self.propagate(table)
        if self.noise is None:
            tables["perturbed"] = self._perturbed(table)
        if self.filter is not None:
            tables["directions"] = self.filter(tables["merged"][1:])
        return tables

    def _perturbed(self, table: Tensor) -> Tensor:
        """The second view, for the augmentations that disturb the propagation itself."""
        settings = self.settings

        def simgcl(layer: Tensor, step: int) -> Tensor:
            return layer + layer.sign() * F.normalize(torch.rand_like(layer), dim=1) * settings.noise_scale

        if settings.augmentation == "edge_drop":
            return self.domain_graph(table, settings.graph_layers, edge_dropout=settings.edge_drop_prob)
        return self.domain_graph(table, settings.graph_layers, after=simgcl)

    def forward(self, batch: Histories, tables: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The losses of Eq. 4 and Eq. 9, each summed over domains."""
        settings = self.settings
        generation = alignment = tables["merged"].new_zeros(())
        for domain in range(self.n_domains):
            if not (stream := batch.domain_stream(domain)):
                continue
            items = batch.items[stream.tokens]
            chosen, vectors = distinct_tokens(items, len(batch)), rows_of(tables["local"], items)
            anchors, global_anchors = vectors.index_select(0, chosen), rows_of(tables["merged"], items[chosen])
            if self.noise is None:
                views = rows_of(tables["perturbed"], items[chosen])
            else:
                views = anchors + settings.noise_scale * self.noise[domain](vectors, stream, chosen)  # Eq. 3
            if self.filter is not None:
                global_anchors = self.filter.filtered(global_anchors, tables["directions"][domain])
            count = len(chosen) if settings.loss_reduction == "sum" else 1
            generation = generation + count * info_nce(anchors, views, settings.contrast_temperature)
            alignment = alignment + count * info_nce(global_anchors, views, settings.contrast_temperature)
        return generation, alignment
