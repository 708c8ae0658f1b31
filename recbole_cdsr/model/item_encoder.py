"""Where a model's item vectors come from, and which of its weights belong to single items."""

import torch
from torch import Tensor, nn

from recbole_cdsr.data.sequences import Catalogue


class ItemWeights(nn.Embedding):
    """Weights with a row for each item id in `span`."""

    def __init__(self, span: slice, width: int, bias: bool = False) -> None:
        """With `bias`, each row ends in one more weight, which starts at zero."""
        rows = torch.randn(span.stop - span.start, width).mul_(0.02)
        rows = nn.functional.pad(rows, (0, 1)) if bias else rows
        super().__init__(len(rows), rows.shape[1], _weight=rows)
        self.span = span


class ItemEncoder(nn.Module):
    """An item's vector is that of its id, passed through `smoothing`, which maps a table to a table."""

    def __init__(self, catalogue: Catalogue, width: int, smoothing: nn.Module | None = None) -> None:
        super().__init__()
        self.ids, self.smoothing = ItemWeights(slice(0, catalogue.n_items), width), smoothing

    def forward(self) -> Tensor:
        """[items, d], by item id. Call it once for a batch."""
        return self.ids.weight if self.smoothing is None else self.smoothing(self.ids.weight)


def item_weights(model: nn.Module) -> dict[str, slice]:
    """The name of each weight that has a row for each item, and the item ids of those rows."""
    return {f"{name}.weight": part.span for name, part in model.named_modules() if isinstance(part, ItemWeights)}
