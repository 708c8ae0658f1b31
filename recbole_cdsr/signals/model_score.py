"""A model's scores as a signal."""

import numpy as np
import torch

from recbole_cdsr.signals.base import DenseEvidence, Requests

_HINGE = 2.0


class ModelScore:
    """The score in standard deviations from its row's mean, which suits any model's scale, and how far that is above 2.

    Both are 0 for an item that the model knows nothing of.
    """

    defaults = np.array([0.8, 0.0])

    def __init__(self, known: np.ndarray) -> None:
        self.known = torch.from_numpy(known).float()

    def __call__(self, requests: Requests) -> DenseEvidence:
        assert requests.model_scores is not None
        known = self.known[requests.span]
        count = known.sum().clamp(min=1)
        standard = requests.model_scores.sub((requests.model_scores @ known / count)[:, None]).mul_(known)
        standard /= standard.norm(dim=1, keepdim=True).div(count.sqrt()).clamp(min=1e-12)
        return DenseEvidence([standard, standard.sub(_HINGE).relu_()])
