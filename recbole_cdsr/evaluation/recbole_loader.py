"""Held-out targets in the form that RecBole's own Trainer evaluates."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from recbole.data.dataloader import FullSortEvalDataLoader
from recbole.data.dataloader.abstract_dataloader import AbstractDataLoader
from recbole.data.interaction import Interaction
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.examples import requests
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.evaluation.batches import EvalBatch, EvalDataLoader
from recbole_cdsr.evaluation.ranks import scores_of
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.ranking.pipeline import Pipeline, derived_state

_LOWEST = torch.finfo(torch.float64).min


class _Indifferent(CDSRModel):
    """Its scores show which items are candidates."""

    def full_sort_predict(self, histories: Histories, domain: int) -> Tensor:
        return torch.zeros(len(histories), int(self.catalogue.sizes[domain]), device=self.device)


class _Request(Interaction):
    """A CDSRModel passes itself to `scored_by`. A bare class written for RecBole reads the fields."""

    def __init__(self, fields: dict[str, Tensor], batch: EvalBatch, loader: "HeldOutDataLoader") -> None:
        super().__init__(fields)
        self.batch, self.loader, self.length = batch, loader, len(batch.indices)

    def __getitem__(self, index: Any) -> Any:
        if not self.interaction:
            raise CDSRError("Under this protocol, RecBole's Trainer needs the model that `get_model(YourClass)` makes.")
        return super().__getitem__(index)

    def to(self, device: torch.device, selected_field: Any = None) -> Self:
        return type(self)(super().to(device, selected_field).interaction, self.batch, self.loader)

    def scored_by(self, model: CDSRModel) -> Tensor:
        """Scores that put each target where our ranks do, whichever way RecBole's sort breaks ties."""
        scores, targets = self.loader.over_all_items(model, self.batch)
        rows = torch.arange(len(scores), device=scores.device)
        wanted = scores[rows, targets]
        # A tie counts against the target, and one that is no candidate comes after every other item.
        scores.masked_fill_(wanted.isneginf()[:, None] & scores.isneginf(), _LOWEST / 2)
        scores[rows, targets] = wanted.nextafter(wanted.new_tensor(-torch.inf)).clamp(min=_LOWEST)
        return scores


class HeldOutDataLoader(FullSortEvalDataLoader):
    """RecBole's Trainer iterates over this, in a sampled mode too. Ours takes `targets`."""

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset, split: str) -> None:
        self.targets = dataset.scored_targets(split)
        self.batches = EvalDataLoader(config, dataset, self.targets)
        self.sample_size = len(self.batches)
        self._pipeline: Pipeline | None = None
        # The parent's constructor wants a table with a padded row for each target.
        AbstractDataLoader.__init__(self, config, dataset, None)

    def _init_batch_size_and_step(self) -> None:
        self.step = 1  # an index stands for one of `batches`

    @cached_property
    def _columns(self) -> Tensor:
        """Each item id's column. Those that the model was built on keep its ids, by which RecBole counts them."""
        learned = self._dataset.items_to_learned(np.arange(self._dataset.item_num))
        columns = np.where(learned > 0, learned, learned.max() + (learned == 0).cumsum() - 1)
        return torch.from_numpy(columns).to(self.config["device"])

    def over_all_items(self, model: CDSRModel, batch: EvalBatch) -> tuple[Tensor, Tensor]:
        """Scores with minus infinity for what is no candidate, and each target's column."""
        if self._pipeline is None or self._pipeline.model is not model:
            self._pipeline = Pipeline(self.config, self._dataset, model, derived_state(self.config, self._dataset))
        own, candidates = scores_of(self._pipeline, batch).values.double(), batch.candidates
        columns = self._columns[candidates.items_at(np.arange(candidates.width)[None])].expand_as(own)
        scores = own.new_full((len(own), len(self._columns)), -torch.inf).scatter_reduce_(1, columns, own, "amax")
        return scores, self._target_columns(batch)

    def _target_columns(self, batch: EvalBatch) -> Tensor:
        return self._columns[self.targets.items[batch.indices]]

    def collate_fn(self, index: list[int]) -> tuple[Interaction, Tensor | None, Tensor, Tensor]:
        batch = self.batches.collate_fn(index)
        fields, hidden = self._for_a_bare_class(batch) if hasattr(self.config.model_class, "wrapped") else ({}, None)
        return _Request(fields, batch, self), hidden, torch.arange(len(batch.indices)), self._target_columns(batch)

    def _for_a_bare_class(self, batch: EvalBatch) -> tuple[dict[str, Tensor], Tensor | None]:
        """RecBole's padded histories and its mask, where they can express the protocol."""
        config, dataset = self.config, self._dataset
        indifferent = _Indifferent(config, dataset.learned)
        pipeline = Pipeline(config, dataset, indifferent)
        histories, usable = pipeline.network.inputs(batch.requests(pipeline).histories)
        if dataset.in_time or not usable.all():
            return {}, None
        scores, targets = self.over_all_items(indifferent, batch)
        hidden, rows = scores.isneginf(), torch.arange(len(scores), device=scores.device)
        # Were all else hidden too, a hidden target could still come among the top items.
        missed = hidden[rows, targets]
        hidden[missed] = False
        hidden[rows, targets] = missed
        return requests(histories, config, dataset).interaction, hidden
