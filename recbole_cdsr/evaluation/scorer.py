"""The one path from histories to scores, which evaluation and recommendation share."""

from dataclasses import replace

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
    """`model` was built on `dataset.learned`. Histories and scores are in the ids of `dataset`."""

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset, model: CDSRModel) -> None:
        self.config, self.dataset, self.model, self.catalogue = config, dataset, model, dataset.catalogue
        self.device, self.untrained_last = config["device"], config["protocol"] > 1
        spans = [self.catalogue.span(domain) for domain in range(len(self.catalogue.domains))]
        self._untrained = [self._tensor(np.flatnonzero(dataset.popularity[span] == 0)) for span in spans]
        self._learned = [self._tensor(np.flatnonzero(dataset.learned_ids[1][span])) for span in spans]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def inputs(self, histories: Sequences, domain: int) -> tuple[Histories, np.ndarray]:
        """What the model sees of each history that has anything usable, and which histories those are."""
        if self.config["history"] == "own_domain":
            histories = histories.in_domain(self.catalogue, domain)
        histories = histories.latest(self.config["MAX_ITEM_LIST_LENGTH"])
        if self.dataset.in_time:
            users, items = self.dataset.learned_ids
            histories = replace(histories, users=users[histories.users], items=items[histories.items])
            known_user = self.model.takes_new_histories | (histories.users > 0)
            histories = histories.keep((histories.items > 0) & known_user[histories.rows])
        usable = histories.lengths > 0
        if not usable.all():
            histories = histories.take(np.flatnonzero(usable))
        return Histories.of(histories, self.model.catalogue).to(self.device), usable

    @torch.no_grad()
    def scores(
        self, histories: Sequences, domain: int, exclude_seen: bool, times: np.ndarray | None = None
    ) -> tuple[Tensor, np.ndarray]:
        """[histories, items of the domain] scores, and which rows are the model's. The others are popularity.

        What is no candidate scores minus infinity. `times` are those of the requests.
        """
        span = self.catalogue.span(domain)
        scores, usable = self._model_scores(histories, domain)
        if self.untrained_last and len(self._untrained[domain]):
            lowest = scores.amin(1, keepdim=True)
            scores[:, self._untrained[domain]] = (lowest - lowest.abs().clamp(min=1)).nan_to_num()
        if not usable.all():
            scores[self._tensor(~usable)] = self._tensor(self.dataset.popularity[span]).to(scores.dtype)
        if self.dataset.in_time and times is not None:
            scores.masked_fill_(
                self._tensor(self.dataset.first_times[span]) >= self._tensor(times)[:, None], -torch.inf
            )
        if exclude_seen:
            seen = histories.in_domain(self.catalogue, domain)
            scores[torch.from_numpy(seen.rows), torch.from_numpy(seen.items - span.start)] = -torch.inf
        return scores, usable

    def _model_scores(self, histories: Sequences, domain: int) -> tuple[Tensor, np.ndarray]:
        """With zeros for the histories and the items that the model cannot take."""
        if self.model.training:
            self.model.eval()
        inputs, usable = self.inputs(histories, domain)
        shape = (len(histories), int(self.catalogue.sizes[domain]))
        if not usable.any():
            return torch.zeros(shape, device=self.device), usable
        scores = self._predict(inputs, domain)
        if scores.shape[1] < shape[1]:
            scores = scores.new_zeros(len(scores), shape[1]).index_copy_(1, self._learned[domain], scores)
        if len(scores) < shape[0]:
            scores = scores.new_zeros(shape).index_copy_(0, self._tensor(np.flatnonzero(usable)), scores)
        return scores, usable

    def _predict(self, inputs: Histories, domain: int) -> Tensor:
        scores = self.model.full_sort_predict(inputs, domain)
        expected = (len(inputs), int(self.model.catalogue.sizes[domain]))
        if scores.shape != expected:
            raise CDSRError(f"{self.model.name} gave scores of shape {tuple(scores.shape)}, not {expected}.")
        if scores.amax().isnan():
            raise CDSRError(f"{self.model.name} gave NaN scores. If training diverged, lower learning_rate.")
        # Masking writes into the scores, and a view may be of the model's own weights.
        return scores.clone(memory_format=torch.contiguous_format) if scores._is_view() else scores
