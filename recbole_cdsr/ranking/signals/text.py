"""How like an item's text is to that of the history."""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from recbole_cdsr.data.sequences import Catalogue, members
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.model.kernels import linear
from recbole_cdsr.model.rows import sampled_scores
from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.signals.cells import Cells
from recbole_cdsr.ranking.signals.evidence import Evidence, Proposals, Proposer
from recbole_cdsr.ranking.top import scanned_items

EVENTS, FLOOR, PROPOSING_WORDS = 32, 0.1, 12
DECAYS = np.array([[0.9], [0.4]])  # for each step back: a long memory, and a short one


class _LatestEvents:
    def __init__(self, requests: Requests) -> None:
        events = np.flatnonzero(requests.steps_back < EVENTS)
        self.rows, self.items = requests.rows[events], requests.histories.items[events]
        self.weights = (DECAYS ** requests.steps_back[events]).astype(np.float32)


class TextCosines:
    """With the history's mean vector."""

    def __init__(self, text: ItemText, catalogue: Catalogue, popularity: np.ndarray) -> None:
        self._vectors, self._catalogue, self._popularity = torch.from_numpy(text.vectors), catalogue, popularity
        # With TF-IDF, the rare words in common, such as a brand, say more than a second cosine, and propose more.
        self._stands_alone = text.rare_words is None
        self.features = {"cosine_long": 1.5, "cosine_short": 0.5} if self._stands_alone else {"cosine_long": 0.5}

    def __call__(self, requests: Requests) -> Evidence:
        latest, vectors = _LatestEvents(requests), self._vectors
        items = torch.from_numpy(latest.items)
        starts = torch.from_numpy(latest.rows.searchsorted(np.arange(len(requests))))
        means = [
            F.normalize(F.embedding_bag(items, vectors, starts, mode="sum", per_sample_weights=memory))
            for memory in torch.from_numpy(latest.weights[: len(self.features)])
        ]

        def features_of(candidates: np.ndarray) -> np.ndarray:
            own_vectors, columns = vectors[requests.span], torch.from_numpy(candidates)
            return torch.stack([sampled_scores(mean, own_vectors, columns) for mean in means]).numpy()

        def proposals(count: int) -> Proposals:
            scanned, scanned_vectors = self._scanned[requests.domain]
            return Proposals.best_of(linear(means[0], scanned_vectors), scanned[None], count, requests.eligible)

        return Evidence(features_of, [proposals] if self._stands_alone else [])

    @cached_property
    def _scanned(self) -> list[tuple[np.ndarray, Tensor]]:
        """For each domain, the items that may be proposed, and their vectors."""
        found = []
        for span in self._catalogue.spans:
            items = scanned_items(self._vectors[span].any(1).numpy(), self._popularity[span])
            found.append((items, self._vectors[span][items]))
        return found


class RareWords:
    """TF-IDF's weight of the rare words that an item shares with the history."""

    def __init__(self, text: ItemText, catalogue: Catalogue) -> None:
        assert text.rare_words is not None
        self._words_by_item = text.rare_words
        self._items_by_word = [text.rare_words[span].T.tocsr() for span in catalogue.spans]
        self.features = {
            "rare_words_long": 0.0,
            "rare_words_short": 0.0,
            "log_rare_words_long": 0.8,
            "log_rare_words_short": 0.0,
        }

    def __call__(self, requests: Requests) -> Evidence:
        latest = _LatestEvents(requests)
        events, words, weights = _entries(self._words_by_item, latest.items)
        of_history = Cells(latest.rows[events], words, (len(requests), max(self._words_by_item.shape[1], 1)))
        word_weights = of_history.sums(latest.weights[:, events] * weights)

        def features_of(candidates: np.ndarray) -> np.ndarray:
            places, words, weights = _entries(self._words_by_item, candidates.ravel() + requests.span.start)
            found, cells = of_history.find(places // candidates.shape[1], words)
            products = word_weights.take(cells, axis=1) * weights.take(found)
            sums = [np.bincount(places.take(found), each, candidates.size) for each in products]
            shared = np.array(sums, dtype=np.float32).reshape(-1, *candidates.shape)
            return np.concatenate([shared, np.log1p(shared / FLOOR)])

        return Evidence(features_of, [self._proposer(requests, of_history.proposer(word_weights.sum(0)))])

    def _proposer(self, requests: Requests, best_words: Proposer) -> Proposer:
        """Of the items that have the history's weightiest words."""
        strengths, words = best_words(PROPOSING_WORDS + 1)
        rows, places = np.nonzero(strengths > strengths[:, -1:])
        origins, items, weights = _entries(self._items_by_word[requests.domain], words[rows, places])
        cells = Cells(rows[origins], items, (len(requests), requests.candidates.size), requests.eligible)
        return cells.proposer(cells.sums(strengths[rows, places][None, origins] * weights)[0])


def _entries(matrix: csr_array, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of these rows: which of them each is in, its column and its value. SciPy takes too long to set this up."""
    origins, places = members(matrix.indptr[rows], matrix.indptr[rows + 1])
    return origins, matrix.indices.take(places), matrix.data.take(places)
