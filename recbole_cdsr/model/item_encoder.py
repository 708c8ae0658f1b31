"""Where a model's item vectors come from, and which of its weights belong to single items."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.randomness import uniform_like
from recbole_cdsr.model.kernels import Linear, in_full_precision
from recbole_cdsr.model.rows import rows_of

_SHARE_TAKEN_AS_NEW = 0.1


class ItemWeights(nn.Embedding):
    """Weights with a row for each item id in `span`."""

    def __init__(self, span: slice, width: int, bias: bool = False) -> None:
        """With `bias`, each row ends in one more weight, which starts at zero."""
        rows = torch.randn(span.stop - span.start, width).mul_(0.02)
        rows = nn.functional.pad(rows, (0, 1)) if bias else rows
        super().__init__(len(rows), rows.shape[1], _weight=rows)
        self.span = span


class TextPart(nn.Module):
    """A linear map of an item's text that joins its id, and another that stands alone for an item with no event."""

    vectors: Tensor
    chances: Tensor

    def __init__(self, dataset: CDSRDataset, width: int) -> None:
        super().__init__()
        assert dataset.item_text
        self.beside_id, self.alone = (Linear(dataset.item_text.vectors.shape[1], width, bias=False) for _ in range(2))
        for layer in (self.beside_id, self.alone):
            nn.init.normal_(layer.weight, std=0.02)
        self.read(dataset)

    def read(self, dataset: CDSRDataset) -> None:
        """Take the text of this data set's items."""
        assert dataset.item_text
        vectors = torch.from_numpy(dataset.item_text.vectors)
        chances = torch.where(torch.from_numpy(dataset.popularity > 0), _SHARE_TAKEN_AS_NEW, 1.0) * vectors.any(1)
        self.register_buffer("vectors", vectors.to(self.alone.weight.device), persistent=False)
        self.register_buffer("chances", chances.to(self.alone.weight.device), persistent=False)

    def with_new_items(self, table: Tensor) -> Tensor:
        """Each training step takes some items as if they were new, and so teaches the second map."""
        draws = uniform_like(self.chances) if self.training else _SHARE_TAKEN_AS_NEW * 2
        if not table.is_cpu:  # finding the rows would make the host wait
            return torch.where((draws < self.chances)[:, None], self.alone(self.vectors), table)
        rows = (draws < self.chances).nonzero().squeeze(1)
        return table.index_copy(0, rows, self.alone(self.vectors[rows]))


class ItemEncoder(nn.Module):
    """An item's vector is that of its id plus that of its text, passed through `smoothing`, from table to table."""

    def __init__(self, dataset: CDSRDataset, width: int, smoothing: nn.Module | None = None) -> None:
        super().__init__()
        self.ids, self.smoothing = ItemWeights(slice(0, dataset.catalogue.n_items), width), smoothing
        self.text = TextPart(dataset, width) if dataset.model_reads_text else None
        self._holding = False
        self._held: tuple[dict[str, Tensor], dict[str, Tensor]] | None = None

    def forward(self) -> Tensor:
        """[items, d], by item id. Call it once for a batch."""
        if self.text is None and self.smoothing is None:
            return self._table()
        return self.derived(lambda table: {"table": table})["table"]

    def derived(self, derive: Callable[[Tensor], dict[str, Tensor]]) -> dict[str, Tensor]:
        """For a model that makes several tensors of the whole table: in place of `forward`, and held as it is."""
        if not (self._holding and torch.is_grad_enabled()):
            return derive(self._table())
        if self._held is None:
            made = in_full_precision(derive)(self._table())
            self._held = made, {name: each.detach().requires_grad_(each.requires_grad) for name, each in made.items()}
        return self._held[1]

    def hold(self) -> None:
        """Until `let_go`, one table serves all steps up to `pass_on_gradient`, and gathers their gradients."""
        self._holding = True

    def pass_on_gradient(self) -> None:
        """From the held tensors to the weights that made them."""
        (made, held), self._held = self._held or ({}, {}), None
        if gradients := {made[name]: each.grad for name, each in held.items() if each.grad is not None}:
            torch.autograd.backward([*gradients], [*gradients.values()])

    def let_go(self) -> None:
        self._holding = False
        self._held = None

    @in_full_precision
    def _table(self) -> Tensor:
        table = self.ids.weight if self.text is None else self.ids.weight + self.text.beside_id(self.text.vectors)
        table = table if self.smoothing is None else self.smoothing(table)
        return table if self.text is None else self.text.with_new_items(table)


class EventEncoder(nn.Module):
    """An event's vector is its item's, plus its type's where the data set has types."""

    def __init__(self, dataset: CDSRDataset, width: int) -> None:
        super().__init__()
        self.names = dataset.event_types
        self.types = nn.Parameter(torch.zeros(len(dataset.event_types), width)) if dataset.event_types else None

    def forward(self, histories: Histories, table: Tensor) -> Tensor:
        """[T, d]"""
        vectors = rows_of(table, histories.items)
        if self.types is None or histories.types is None:
            return vectors
        if self.training:
            return vectors + F.embedding(histories.types, self.types)
        # A type that first came after training adds nothing.
        return vectors + F.embedding(histories.types.clamp(max=len(self.types)), F.pad(self.types, (0, 0, 0, 1)))


def item_weights(model: nn.Module) -> dict[str, slice]:
    """The name of each weight that has a row for each item, and the item ids of those rows."""
    return {f"{name}.weight": part.span for name, part in model.named_modules() if isinstance(part, ItemWeights)}
