"""A model's scores as a signal."""

import numpy as np
import torch

from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.signals.evidence import Evidence, Proposals

_HINGE = 2.0


class ModelScore:
    """Both features are 0 where the model is silent, or does not know the item."""

    def __init__(self) -> None:
        self.features = {"standard_score": 0.6, "standard_score_above_2": 0.1}

    def __call__(self, requests: Requests) -> Evidence:
        found = requests.model_scores
        if found is None:
            return Evidence(lambda items: np.zeros((len(self.features), *items.shape), dtype=np.float32))

        def features_of(items: np.ndarray) -> np.ndarray:
            scores = found.of_sample(torch.from_numpy(items).to(found.rows.device)).cpu().numpy()
            return np.stack([scores, np.maximum(scores - _HINGE, 0)])

        def proposals(count: int) -> Proposals:
            return Proposals.best_of(found.of_scanned(), found.scanned.cpu().numpy()[None], count, requests.eligible)

        return Evidence(features_of, [proposals])
