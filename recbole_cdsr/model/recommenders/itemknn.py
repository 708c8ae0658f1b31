"""ItemKNN: RecBole's similarities, applied to the given history."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Count, Weight
from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.base import CountingModel, CountingSettings


class ItemKNNSettings(CountingSettings):
    k: Count = 100
    """Neighbours kept for each item."""
    shrink: Weight = 0.0
    """Added to the cosine's denominator."""


class ItemKNN(CountingModel):
    """RecBole's class stores each user's scores from training events alone, which is large and misses newer ones."""

    Settings = ItemKNNSettings

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        # This imports all of RecBole's general models, which no other run should wait for.
        from recbole.model.general_recommender.itemknn import ComputeSimilarity

        super().__init__(config, dataset)
        events = dataset.inter_matrix(form="csr").astype("float32")
        cosines = ComputeSimilarity(events, topk=self.settings.k, shrink=self.settings.shrink)
        self.similarities = cosines.compute_similarity("item")[1]

    def full_sort_predict(self, histories: Histories, domain: int) -> Tensor:
        cells = histories.packing.rows.cpu().numpy(), histories.items.cpu().numpy()
        events = scipy.sparse.csr_matrix((np.ones(len(cells[0]), np.float32), cells), (len(histories), self.n_items))
        similar = self.once_per_evaluation(domain, lambda: self.similarities[:, self.catalogue.span(domain)].tocsr())
        return torch.from_numpy((events @ similar).toarray()).to(self.device)
