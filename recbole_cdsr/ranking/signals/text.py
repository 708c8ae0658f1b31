"""How like an item's text is to that of the history."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_cdsr.data.sequences import Catalogue, members
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.signals.evidence import DenseEvidence, JoinedEvidence, SparseEvidence, summed_in_place

EVENTS, FLOOR = 32, 0.1
DECAYS = np.array([[0.9], [0.4]])  # for each step back: a long memory, and a short one


class TextLikeness:
    def __init__(self, text: ItemText, catalogue: Catalogue) -> None:
        self._vectors, self._words = torch.from_numpy(text.vectors), text.rare_words
        if self._words is None:
            self.features = {"cosine_long": 1.5, "cosine_short": 0.5}  # with the history's mean vector
            return
        # With TF-IDF, the rare words in common, such as a brand, say more than a second cosine.
        self.features = {
            "cosine_long": 0.5,
            "rare_words_long": 0.0,
            "rare_words_short": 0.0,
            "log_rare_words_long": 0.8,
            "log_rare_words_short": 0.0,
        }
        self._items_by_word = [self._words[span].T.tocsr() for span in catalogue.spans]

    def __call__(self, requests: Requests) -> JoinedEvidence:
        recent = np.flatnonzero(requests.steps_back < EVENTS)
        rows, items = requests.rows[recent], requests.histories.items[recent]
        weights = (DECAYS ** requests.steps_back[recent]).astype(np.float32)
        if self._words is None:
            return JoinedEvidence([self._cosines(requests, rows, items, weights)])
        cosines = self._cosines(requests, rows, items, weights[:1])
        return JoinedEvidence([cosines, self._rare_words(requests, rows, items, weights)])

    def _cosines(self, requests: Requests, rows: np.ndarray, items: np.ndarray, weights: np.ndarray) -> DenseEvidence:
        starts = torch.from_numpy(rows.searchsorted(np.arange(len(requests))))
        sums = [
            F.embedding_bag(torch.from_numpy(items), self._vectors, starts, mode="sum", per_sample_weights=memory)
            for memory in torch.from_numpy(weights)
        ]
        means = F.normalize(torch.stack(sums), dim=2)
        return DenseEvidence([*self._products(means, requests)])

    def _products(self, means: Tensor, requests: Requests) -> Tensor:
        vectors, sample = self._vectors[requests.span], requests.candidates.sample
        if sample is None:
            return F.linear(means, vectors)
        pairs = zip(means.unbind(1), torch.from_numpy(sample), strict=True)
        return torch.stack([F.linear(own, vectors.index_select(0, columns)) for own, columns in pairs], dim=1)

    def _rare_words(
        self, requests: Requests, rows: np.ndarray, items: np.ndarray, weights: np.ndarray
    ) -> SparseEvidence:
        """From events to their words, and on to the items with those. SciPy's own products take too long to set up."""
        assert self._words is not None
        words_by_item, items_by_word = self._words, self._items_by_word[requests.domain]
        events, word_places = members(words_by_item.indptr[items], words_by_item.indptr[items + 1])
        words = words_by_item.indices[word_places]
        word_weights = weights[:, events] * words_by_item.data[word_places]

        origins, item_places = members(items_by_word.indptr[words], items_by_word.indptr[words + 1])
        found_items = items_by_word.indices[item_places] + requests.span.start
        are_candidates, cells = requests.candidates.find(rows[events][origins], found_items)
        products = word_weights.take(origins[are_candidates], axis=1) * items_by_word.data[item_places[are_candidates]]

        sums = torch.from_numpy(summed_in_place(cells, products.astype(np.float32, copy=False), requests))
        return SparseEvidence(cells, torch.cat([sums, sums.div(FLOOR).log1p_()]).numpy(), requests.width)
