"""Pop: the items with the most training events.

It counts every event, where RecBole's counts an item once in a batch.
"""

import torch
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.base import CountingModel


class Pop(CountingModel):
    """RecBole's class takes an item once per batch however often it occurs, and takes negatives too."""

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        self.shares = torch.from_numpy(dataset.popularity / dataset.popularity.max()).to(self.device)

    def full_sort_predict(self, histories: Histories, domain: int) -> Tensor:
        return self.shares[self.catalogue.span(domain)].expand(len(histories), -1)
