"""Output layers that are not tied to an item table."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from recbole_cdsr.data.batch import TrainBatch
from recbole_cdsr.data.sequences import Catalogue
from recbole_cdsr.model.item_encoder import ItemWeights
from recbole_cdsr.model.losses import full_softmax


class Heads(nn.Module):
    """A linear layer over each domain's items. A bias is one more coordinate, so that scores stay dot products."""

    tables: Any  # a ModuleList, whose type cannot say what it holds

    def __init__(self, catalogue: Catalogue, width: int, bias: bool) -> None:
        super().__init__()
        self.first_items, self.bias = catalogue.bounds.tolist(), bias
        spans = [catalogue.span(domain) for domain in range(len(catalogue.domains))]
        self.tables = nn.ModuleList(ItemWeights(span, width, bias) for span in spans)

    def queries(self, states: Tensor) -> Tensor:
        return F.pad(states, (0, 1), value=1.0) if self.bias else states

    def item_vectors(self, domain: int) -> Tensor:
        return self.tables[domain].weight

    def loss(self, states: Tensor, items: Tensor, domain: int) -> Tensor:
        """The summed cross-entropy of these items over the whole domain."""
        return full_softmax(self.queries(states), self.item_vectors(domain), items - self.first_items[domain])

    def next_event_loss(self, states: Tensor, batch: TrainBatch, counted: Tensor | bool = True) -> Tensor:
        """The summed cross-entropy of each counted position's target, over that target's domain."""
        total = states.new_zeros(())
        for domain in range(len(self.tables)):
            slots = ((batch.target_domains == domain) & counted).nonzero().squeeze(1)
            total = total + self.loss(states.index_select(0, slots), batch.targets[slots], domain)
        return total
