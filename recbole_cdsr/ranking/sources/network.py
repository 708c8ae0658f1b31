"""A model as a source. Requests are in the data set's ids, which need not be the model's."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.growth import carried_over
from recbole_cdsr.ranking.request import Requests, Scores
from recbole_cdsr.ranking.sources.domain_scores import DomainScores
from recbole_cdsr.ranking.sources.standard_scores import StandardScores
from recbole_cdsr.ranking.top import scanned_items


@dataclass(frozen=True)
class TrainedOn:
    """What a model's weights have seen. After an update with no epochs, that is less than its data set has."""

    items: np.ndarray
    """Marks item ids."""
    until: int

    @staticmethod
    def all_of(dataset: CDSRDataset) -> "TrainedOn":
        return TrainedOn(dataset.popularity > 0, dataset.last_training_time)

    @staticmethod
    def events(sequences: Sequences, item_count: int) -> "TrainedOn":
        return TrainedOn(np.bincount(sequences.items, minlength=item_count) > 0, sequences.last_time())


class NetworkSource:
    """How much a model has of an item varies:

        the item                                       trained_on.items  known  has_vector
        was trained on                                 yes               yes    yes
        has only its text, which the model can read    no                yes    yes
        came with an update that had no epochs         no                no     yes
        has none of these                              no                no     no

    Only the scores of known items count.
    """

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset, model: CDSRModel, trained_on: TrainedOn) -> None:
        """`model` was built on `dataset.learned`."""
        self._config, self._dataset, self._model = config, dataset, model
        self._device = config["device"]
        places_items_by_text = model.scores_new_items and dataset.model_reads_text
        self._grows = places_items_by_text and dataset.in_time
        self.known = trained_on.items | dataset.has_text_vector if places_items_by_text else trained_on.items
        self.has_vector = self.known | (dataset.popularity > 0)
        self.item_ids = dataset.items_to_learned.inverse().new_ids
        """The data set's id of each of the network's item ids."""
        in_network = dataset.items_to_learned.kept
        if self._grows:
            self.item_ids = np.arange(dataset.item_num)
            in_network = self.item_ids > 0
        self._domains = []
        for domain, span in enumerate(dataset.catalogue.spans):
            scanned = scanned_items(self.known[span] & in_network[span], dataset.popularity[span])
            arrays = (in_network[span], trained_on.items[span], self.known[span], scanned)
            self._domains.append(DomainScores(domain, *map(self._tensor, arrays)))

    @property
    @torch.no_grad()
    def scoring_model(self) -> CDSRModel:
        """A model that can read new items has them added, where it was built on the past alone."""
        if self._model.training:
            self._model.eval()
        if not self._grows:
            return self._model
        return self._model.once_per_evaluation("grown", self._grown)

    def _grown(self) -> CDSRModel:
        return carried_over(self._model, self._config, self._dataset, self._dataset.items_to_learned.inverse())

    @torch.no_grad()
    def __call__(self, requests: Requests) -> Scores:
        """With zeros for the histories and the items that the model cannot take."""
        inputs, usable = self.inputs(requests.histories)
        if not usable.any():
            return Scores(torch.zeros(len(requests), requests.width, device=self._device), usable)
        scores = self._domains[requests.domain](self.scoring_model, inputs, requests.candidates.take(usable))
        return Scores(self._with_rows_of_zeros(scores, usable), usable)

    @torch.no_grad()
    def standard_scores(self, requests: Requests) -> StandardScores | None:
        """For the blend. None if the model can take no history."""
        inputs, usable = self.inputs(requests.histories)
        if not usable.any():
            return None
        scores = self._domains[requests.domain].standard(self.scoring_model, inputs)
        return replace(scores, rows=self._with_rows_of_zeros(scores.rows, usable))

    def _with_rows_of_zeros(self, rows: Tensor, usable: np.ndarray) -> Tensor:
        if usable.all():
            return rows
        zeros = rows.new_zeros(len(usable), rows.shape[1])
        return zeros.index_copy_(0, self._tensor(np.flatnonzero(usable)), rows)

    def inputs(self, histories: Sequences) -> tuple[Histories, np.ndarray]:
        """What the model sees of each history that has anything usable, and which histories those are."""
        histories = histories.latest(self._config["MAX_ITEM_LIST_LENGTH"])
        if self._grows:
            histories = histories.keep(self.known[histories.items])
        elif self._dataset.in_time:
            histories = self._in_learned_ids(histories)
        usable = histories.lengths > 0
        if not usable.all():
            histories = histories.take(np.flatnonzero(usable))
        return Histories.of(histories, self.scoring_model.catalogue).to(self._device), usable

    def _in_learned_ids(self, histories: Sequences) -> Sequences:
        """Without the items that came after training. A model of user ids cannot take such a user at all."""
        users = self._dataset.users_to_learned(histories.users)
        items = self._dataset.items_to_learned(histories.items)
        takes_user = self._model.takes_new_histories | (users > 0)
        return replace(histories, users=users, items=items).keep((items > 0) & takes_user[histories.rows])

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
