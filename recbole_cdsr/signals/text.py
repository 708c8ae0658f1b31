"""How like an item's text is to that of the history."""

import numpy as np
import torch
import torch.nn.functional as F

from recbole_cdsr.signals.base import DenseEvidence, Requests

EVENTS, DECAYS, HINGE = 32, (0.85, 0.4), 0.5


class TextLikeness:
    """The cosine with the history's mean text, under a long memory and a short one, and how far each is above ½."""

    defaults = np.array([1.0, 1.0, 1.0, 1.0])

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = torch.from_numpy(vectors)

    def __call__(self, requests: Requests) -> DenseEvidence:
        recent = np.flatnonzero(requests.steps_back < EVENTS)
        items = torch.from_numpy(requests.histories.items[recent])
        starts = torch.from_numpy(requests.rows[recent].searchsorted(np.arange(len(requests))))
        means = [
            F.embedding_bag(items, self.vectors, starts, mode="sum", per_sample_weights=weights)
            for weights in torch.from_numpy(np.array(DECAYS)[:, None] ** requests.steps_back[recent]).float()
        ]
        cosines = F.linear(F.normalize(torch.stack(means), dim=2), self.vectors[requests.span])
        return DenseEvidence([*cosines, *cosines.sub(HINGE).relu_()])
