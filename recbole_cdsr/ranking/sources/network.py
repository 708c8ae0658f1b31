"""A model as a source. Requests are in the data set's ids, which need not be the model's."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.id_map import IdMap
from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.growth import carried_over
from recbole_cdsr.model.item_encoder import EventEncoder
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
    def part_of(dataset: CDSRDataset, events: Sequences) -> "TrainedOn":
        return TrainedOn(np.bincount(events.items, minlength=dataset.item_num) > 0, dataset.last_time_among(events))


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
        """`model` was built on `dataset.learned`. One that places items by their text may have all of `dataset`'s."""
        self._config, self._dataset, self._model = config, dataset, model
        self._device, self._longest = config["device"], config["MAX_ITEM_LIST_LENGTH"]
        learned = dataset.items_to_learned
        self.places_items_by_text = model.scores_new_items and dataset.model_reads_text
        self._grows = self.places_items_by_text and model.catalogue.n_items < dataset.item_num
        self.known = trained_on.items | dataset.has_text_vector if self.places_items_by_text else trained_on.items
        self.has_vector = self.known | (dataset.popularity > 0)
        # The network's id of each item id, and which items of a history it is shown.
        self._to_network, self._is_shown = learned, learned.kept
        if self.places_items_by_text:
            self._to_network = IdMap(np.arange(dataset.item_num))
            self._is_shown = self.known if dataset.in_time else self.known | learned.kept
        self.item_ids = self._to_network.inverse().new_ids
        """The data set's id of each of the network's item ids."""
        self._reads_any_type = any(isinstance(part, EventEncoder) for part in model.modules())
        in_network = self._to_network.kept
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
        histories = histories.latest(self._longest)
        is_stored = histories.users < len(self._dataset.users_to_learned.new_ids)
        users = self._dataset.users_to_learned(histories.users * is_stored)
        is_shown = self._is_shown[histories.items]
        if not self._model.takes_new_histories:
            is_shown &= (users > 0)[histories.rows]
        if histories.types is not None and not self._reads_any_type:
            is_shown &= histories.types < len(self._dataset.event_types)
        histories = replace(histories, users=users, items=self._to_network(histories.items)).keep(is_shown)
        usable = histories.lengths > 0
        if not usable.all():
            histories = histories.take(np.flatnonzero(usable))
        return Histories.of(histories, self.scoring_model.catalogue).to(self._device), usable

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
