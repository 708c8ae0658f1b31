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

    def __init__(self, trained: np.ndarray, known: np.ndarray) -> None:
        """The mean and the deviation are those of the `trained` items, which no item yet to come can move."""
        self.trained, self.known = torch.from_numpy(trained).float(), torch.from_numpy(known).float()

    def __call__(self, requests: Requests) -> DenseEvidence:
        assert requests.model_scores is not None
        trained = self.trained[requests.span]
        shares = trained / trained.sum().clamp(min=1)
        standard = requests.model_scores - (requests.model_scores @ shares)[:, None]
        standard.mul_(self.known[requests.span]).div_((standard.square() @ shares).sqrt().clamp(min=1e-6)[:, None])
        return DenseEvidence([standard, standard.sub(_HINGE).relu_()])
