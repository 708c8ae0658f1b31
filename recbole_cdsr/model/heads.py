"""Output layers that are not tied to an item table."""

import math
from dataclasses import replace
from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor, nn

from recbole_cdsr.config.settings import Settings
from recbole_cdsr.data.batch import TrainBatch
from recbole_cdsr.data.sequences import Catalogue
from recbole_cdsr.model.base import NegativeSampling
from recbole_cdsr.model.item_encoder import ItemWeights
from recbole_cdsr.model.losses import full_softmax, sampled_softmax

_MOST_ITEMS_IN_FULL = 20_000


class SoftmaxSettings(Settings):
    softmax: Literal["full", "sampled", "auto"]
    """Over the target's whole domain, or over negatives. `auto` samples in a domain of more than 20,000 items."""
    train_neg_sample_args: NegativeSampling

    def sampling_for(self, items: int) -> NegativeSampling | None:
        is_sampled = items > _MOST_ITEMS_IN_FULL if self.softmax == "auto" else self.softmax == "sampled"
        return self.train_neg_sample_args if is_sampled else None


class Heads(nn.Module):
    """A linear layer over each domain's items. A bias is one more coordinate, so that scores stay dot products."""

    tables: Any  # a ModuleList, whose type cannot say what it holds

    def __init__(self, catalogue: Catalogue, width: int, bias: bool, softmax: SoftmaxSettings | None = None) -> None:
        super().__init__()
        self.first_items, self.bias = catalogue.bounds.tolist(), bias
        self.samplings = [softmax.sampling_for(size) if softmax else None for size in catalogue.sizes]
        spans = [catalogue.span(domain) for domain in range(len(catalogue.domains))]
        self.tables = nn.ModuleList(ItemWeights(span, width, bias) for span in spans)

    def queries(self, states: Tensor) -> Tensor:
        return F.pad(states, (0, 1), value=1.0) if self.bias else states

    def item_vectors(self, domain: int) -> Tensor:
        return self.tables[domain].weight

    def loss(self, states: Tensor, items: Tensor, domain: int) -> Tensor:
        """The summed cross-entropy of these items over the whole domain."""
        return full_softmax(self.queries(states), self.item_vectors(domain), items - self.first_items[domain])

    def loss_at(self, states: Tensor, batch: TrainBatch, slots: Tensor, domain: int) -> Tensor:
        """That of these positions' targets, which are in the domain, or its estimate from negatives."""
        if (sampling := self.samplings[domain]) is None or not len(slots):
            return self.loss(states, batch.targets[slots], domain)
        table, first = self.item_vectors(domain), self.first_items[domain]
        drawn = batch.shared_negatives(min(sampling.sample_num, len(table)), sampling.shared_by, slots)
        # Each negative stands for its share of the domain, so that the loss keeps its weight beside a model's others.
        masks = drawn.segment_masks + math.log(len(table) / drawn.items.shape[1])
        negatives = replace(drawn, items=drawn.items - first, segment_masks=masks)
        return sampled_softmax(self.queries(states), table, batch.targets[slots] - first, negatives, 1.0).sum()

    def next_event_loss(self, states: Tensor, batch: TrainBatch, counted: Tensor | None = None) -> Tensor:
        """The summed loss of each counted position's target, in that target's domain."""
        total = states.new_zeros(())
        for domain in range(len(self.tables)):
            slots = batch.aimed_at(domain)
            slots = slots if counted is None else slots[counted[slots]]
            total = total + self.loss_at(states.index_select(0, slots), batch, slots, domain)
        return total
