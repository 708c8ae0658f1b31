"""ABXIPlus: an ensemble of narrow ABXIs over graph-smoothed item tables, trained on the next few events."""

from typing import Any, Literal

import torch
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.properties import shipped
from recbole_cdsr.config.settings import Count, Positive, Share, Weight
from recbole_cdsr.data.batch import Packing, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.ensemble import Ensemble
from recbole_cdsr.model.graph import GraphSettings, Smoothing, merged_graph
from recbole_cdsr.model.losses import Negatives, sampled_softmax
from recbole_cdsr.model.recommenders.abxi import ABXI, ABXISettings


class SmoothedABXISettings(ABXISettings, GraphSettings):
    graph_weight: Weight
    """The weight of each propagation step, beside 1 for the item's own vector."""
    input_scale: Positive
    """Multiplies item vectors where they enter the encoder."""
    lookahead: Count
    """How many coming events are positives for a position. 1 is the target alone."""
    lookahead_domains: Literal["target", "all"]
    """Whether those are the coming events of the target's domain, or of any."""
    lookahead_decay: Share
    """Each later positive weighs this much of the one before."""
    recency_power: Share
    """The nth newest position of a sequence weighs n to the minus this."""


class SmoothedABXI(ABXI):
    """One member of ABXIPlus. A subclass, or an Ensemble of it, starts from ABXIPlus's defaults."""

    Settings = SmoothedABXISettings
    thread_safe = mergeable = True

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {key: value for key, value in shipped("model", "ABXIPlus.yaml").items() if key != "ensemble_size"}

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        graph = merged_graph(config, dataset, counted=True)
        super().__init__(config, dataset, Smoothing(graph, config["graph_layers"], config["graph_weight"]))

    def encode(self, vectors: Tensor, packing: Packing, stream: int, last_only: bool = False) -> Tensor:
        return super().encode(vectors * self.settings.input_scale, packing, stream, last_only)

    def _positives(self, batch: TrainBatch) -> tuple[Tensor, Tensor]:
        """The exact order of nearby events is mostly chance, so the events after the target count too."""
        settings, count = self.settings, min(self.settings.lookahead, self.max_seq_length)
        coming, real = batch.coming_targets(count, same_domain=settings.lookahead_domains == "target")
        recency = (1 + batch.packing.from_end[:, None]) ** -settings.recency_power
        return coming, settings.lookahead_decay ** torch.arange(count, device=real.device) * real * recency

    def loss_divisor(self, batch: TrainBatch) -> float:
        return len(batch) if self.settings.loss_average == "user" else float(self._positives(batch)[1].sum())

    def target_losses(self, batch: TrainBatch, queries: Tensor, table: Tensor, negatives: Negatives) -> Tensor:
        coming, weights = self._positives(batch)
        losses = sampled_softmax(queries, table, coming, negatives, self.settings.temperature)
        return (losses * weights).sum(1) / weights.sum(1).mean()


class ABXIPlus(Ensemble):
    Member = SmoothedABXI
