"""CA-CDSR, from "Learning Partially Aligned Item Representation for Cross-Domain Sequential Recommendation"."""

from typing import Literal

from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Natural
from recbole_cdsr.data.batch import TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.encoders import GRUEncoder, SASEncoder, SASSettings
from recbole_cdsr.model.families.dual_stream import DualStreamModel
from recbole_cdsr.model.graph import item_graphs
from recbole_cdsr.model.heads import SoftmaxSettings
from recbole_cdsr.model.item_alignment import AlignmentSettings, ItemAlignment
from recbole_cdsr.model.item_encoder import ItemEncoder


class CACDSRSettings(SASSettings, AlignmentSettings, SoftmaxSettings):
    backbone: Literal["gnn_attention", "sasrec", "gru4rec"]
    """The sequence encoder (Table 4). Only `gnn_attention` reads graph-smoothed item vectors."""
    anneal_epochs: Natural
    """N_anneal: η falls from 1 to 0.5 over so many epochs, or over the run if that is shorter. 0 fixes it at 0.5."""


class CACDSR(DualStreamModel):
    name = "CA-CDSR"
    Settings = CACDSRSettings

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        settings = config.model_settings

        def encoder() -> nn.Module:
            if settings.backbone == "gru4rec":
                return GRUEncoder(settings.embedding_size, settings.n_layers, settings.dropout_prob)
            return SASEncoder(settings, config["MAX_ITEM_LIST_LENGTH"])

        super().__init__(config, dataset, encoder, bias=False)
        self.item_encoder = ItemEncoder(dataset, settings.embedding_size)
        graphs = item_graphs(config, dataset, counted=False)
        self.alignment = ItemAlignment(settings, settings.embedding_size, self.n_domains, graphs)
        self.eta = 0.5
        self.summed_terms = () if settings.loss_reduction == "mean" else ("single", "cross", "generation", "alignment")

    def start_epoch(self, epoch: int, epochs: int) -> None:
        span = min(self.settings.anneal_epochs, epochs - 1)
        self.eta = max(0.5, 1 - 0.5 * epoch / span) if span else 0.5

    def _tables(self, table: Tensor, for_contrasts: bool) -> dict[str, Tensor]:
        """The part of a step whose cost follows the catalogue."""
        is_smoothed = self.settings.backbone == "gnn_attention"
        tables = (
            self.alignment.tables(table) if for_contrasts else self.alignment.propagate(table) if is_smoothed else {}
        )
        return tables if is_smoothed else tables | {"plain": table}

    def _inputs(self, tables: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        return (tables["plain"], tables["plain"]) if "plain" in tables else (tables["merged"], tables["local"])

    def input_tables(self) -> tuple[Tensor, Tensor]:
        return self._inputs(self._tables(self.item_encoder(), for_contrasts=False))

    def calculate_loss(self, batch: TrainBatch) -> dict[str, Tensor]:
        """Eq. 13, term by term."""
        settings = self.settings
        has_contrasts = bool(settings.generation_weight or settings.alignment_weight)
        tables = self.item_encoder.derived(lambda table: self._tables(table, has_contrasts))
        merged, local = self(batch, *self._inputs(tables))
        single = merged.new_zeros(())
        for domain, (stream, states) in enumerate(local):  # Eq. 11
            both = states + merged.index_select(0, stream.tokens)
            single = single + self.heads.loss_at(both, batch, stream.slots, domain)
        cross = self.heads.next_event_loss(merged, batch)  # Eq. 12
        count = len(merged) if settings.loss_reduction == "mean" else 1
        terms = {"single": self.eta * single / count, "cross": (1 - self.eta) * cross / count}
        if has_contrasts:
            generation, alignment = self.alignment(batch, tables)
            terms["generation"] = self.eta * settings.generation_weight * generation
            terms["alignment"] = (1 - self.eta) * settings.alignment_weight * alignment
        return terms
