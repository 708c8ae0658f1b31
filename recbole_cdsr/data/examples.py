"""Training examples in the form that RecBole's own models take: one row for each target."""

import numpy as np
import torch
from recbole.config import Config
from recbole.data.dataloader.abstract_dataloader import AbstractDataLoader
from recbole.data.interaction import Interaction
from recbole.utils import InputType, ModelType

from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.dataloader import training_sequences
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sampling import TrainingSampler

_RECBOLE_BATCH_SIZE = 2048


def padded_histories(histories: Histories, width: int) -> dict[str, torch.Tensor]:
    tokens, real = histories.packing.padded()
    items = torch.nn.functional.pad(histories.items[tokens] * real, (0, width - real.shape[1]))
    return {"user_id": histories.users, "item_id_list": items, "item_length": histories.lengths}


class ExampleDataLoader(AbstractDataLoader):
    """A sequential model gets each event that has a history, and any other model each event."""

    def __init__(self, config: Config, dataset: CDSRDataset) -> None:
        self.sequences = training_sequences(config, dataset)
        self.rows = self.sequences.rows
        self.events = np.arange(len(self.rows))
        if config["MODEL_TYPE"] == ModelType.SEQUENTIAL:
            self.events = self.events[self.events > self.sequences.offsets[self.rows]]
        self.sample_size = len(self.events)
        super().__init__(config, dataset, TrainingSampler(dataset.train, dataset.catalogue), shuffle=True)

    def _init_batch_size_and_step(self) -> None:
        size = self.config["train_batch_size"]
        self.step = int(np.clip(self.sample_size // 64, 16, _RECBOLE_BATCH_SIZE)) if size == "auto" else size
        self.set_batch_size(self.step)

    def collate_fn(self, indices: list[int]) -> Interaction:
        events, catalogue = self.events[indices], self._dataset.catalogue
        rows, items = self.rows[events], self.sequences.items[events]
        fields = {"user_id": torch.from_numpy(self.sequences.users[rows]), "item_id": torch.from_numpy(items)}
        if self.is_sequential:
            limit = self.config["MAX_ITEM_LIST_LENGTH"]
            histories = self.sequences.cut(rows, np.maximum(self.sequences.offsets[rows], events - limit), events)
            fields |= padded_histories(Histories.of(histories, catalogue), limit)
        batch = Interaction(fields)
        if self.config["loss_type"] != "CE":
            count = self.config["train_neg_sample_args"]["sample_num"]
            drawn = self._sampler.sample(self.sequences.users[rows], catalogue.item_domains[items], count)
            batch = self._with_negatives(batch, torch.from_numpy(drawn.T.flatten()), count)
        return self.transform(self._dataset, batch)

    def _with_negatives(self, batch: Interaction, negatives: torch.Tensor, count: int) -> Interaction:
        if self.is_sequential or self.config["MODEL_INPUT_TYPE"] == InputType.PAIRWISE:
            batch = batch.repeat(count)
            batch["neg_item_id"] = negatives
            return batch
        positives, batch = len(batch), batch.repeat(1 + count)
        batch["item_id"][positives:] = negatives
        batch["label"] = (torch.arange(len(batch)) < positives).float()
        return batch
