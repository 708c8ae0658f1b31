"""A model's scores as a signal."""

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.signals.base import DenseEvidence, Requests

_HINGE = 2.0


class ModelScore:
    """The score in standard deviations from its row's mean, which suits any model's scale, and how far that is above 2.

    Both are 0 for an item that the model knows nothing of.
    """

    defaults = np.array([0.6, 0.1])

    def __init__(self, trained: np.ndarray, known: np.ndarray) -> None:
        """The mean and the deviation are those of the `trained` items, which no item yet to come can move."""
        self.trained, self.known = torch.from_numpy(trained), torch.from_numpy(known).float()
        self._columns: dict[int, Tensor] = {}

    def __call__(self, requests: Requests) -> DenseEvidence:
        if (scores := requests.model_scores) is None:
            return DenseEvidence([torch.zeros(len(requests), requests.width)] * 2)
        if requests.domain not in self._columns:
            self._columns[requests.domain] = self.trained[requests.span].nonzero().T
        columns = self._columns[requests.domain]
        own = scores.gather(1, columns.expand(len(scores), -1))
        mean = own.mean(1, keepdim=True).nan_to_num()
        deviation = own.sub_(mean).norm(dim=1, keepdim=True) / max(columns.shape[1], 1) ** 0.5
        standard = scores.sub(mean).mul_(self.known[requests.span]).div_(deviation.clamp(min=1e-6))
        return DenseEvidence([standard, standard.sub(_HINGE).relu_()])
