"""The one path from histories to scores, which evaluation and recommendation share."""

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.base import CDSRModel


class Scorer:
    def __init__(self, config: LayeredConfig, dataset: CDSRDataset, model: CDSRModel) -> None:
        self.config, self.dataset, self.model, self.catalogue = config, dataset, model, dataset.catalogue

    def inputs(self, histories: Sequences, domain: int) -> tuple[Histories, np.ndarray]:
        """What the model sees of each history that has anything usable, and which histories those are."""
        if self.config["history"] == "own_domain":
            histories = histories.in_domain(self.catalogue, domain)
        usable = histories.lengths > 0
        if not usable.all():
            histories = histories.take(np.flatnonzero(usable))
        latest = histories.latest(self.config["MAX_ITEM_LIST_LENGTH"])
        return Histories.of(latest, self.catalogue).to(self.config["device"]), usable

    @torch.no_grad()
    def scores(self, histories: Sequences, domain: int, exclude_seen: bool) -> tuple[Tensor, np.ndarray]:
        """[histories, items of the domain] scores, and which rows are the model's. The others are popularity."""
        if self.model.training:
            self.model.eval()
        inputs, usable = self.inputs(histories, domain)
        span, device = self.catalogue.span(domain), self.config["device"]
        if len(histories) and usable.all():
            scores = self._predict(inputs, domain)
        else:
            popularity = torch.from_numpy(self.dataset.popularity[span]).to(device, torch.float32)
            scores = popularity.repeat(len(histories), 1)
            if usable.any():
                scores[torch.from_numpy(usable)] = self._predict(inputs, domain).float()
        if exclude_seen:
            seen = histories.in_domain(self.catalogue, domain)
            scores[torch.from_numpy(seen.rows), torch.from_numpy(seen.items - span.start)] = -torch.inf
        return scores, usable

    def _predict(self, inputs: Histories, domain: int) -> Tensor:
        scores = self.model.full_sort_predict(inputs, domain)
        expected = (len(inputs), int(self.catalogue.sizes[domain]))
        if scores.shape != expected:
            raise CDSRError(f"{self.model.name} gave scores of shape {tuple(scores.shape)}, not {expected}.")
        if scores.amax().isnan():
            raise CDSRError(f"{self.model.name} gave NaN scores. If training diverged, lower learning_rate.")
        # Masking writes into the scores, and a view may be of the model's own weights.
        return scores.clone(memory_format=torch.contiguous_format) if scores._is_view() else scores
