"""A model's scores as a signal."""

import torch

from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.signals.evidence import DenseEvidence

_HINGE = 2.0


class ModelScore:
    """Both features are 0 where the model is silent, or does not know the item."""

    def __init__(self) -> None:
        self.features = {"standard_score": 0.6, "standard_score_above_2": 0.1}

    def __call__(self, requests: Requests) -> DenseEvidence:
        scores = requests.model_scores
        if scores is None:
            zeros = torch.zeros(1).expand(len(requests), requests.width)
            return DenseEvidence([zeros, zeros])
        return DenseEvidence([scores, scores.sub(_HINGE).relu_()])
