"""How like an item's text is to that of the history."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_cdsr.data.sequences import members
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.signals.base import DenseEvidence, JoinedEvidence, Requests, SparseEvidence, summed_in_place

EVENTS, DECAYS, FLOOR = 32, np.array([[0.9], [0.4]]), 0.1


class TextLikeness:
    """The cosine with the history's mean vector, under a long memory and a short one.

    With TF-IDF, the rare words in common, such as a brand, say more than the second: a sum under each, and its log.
    """

    def __init__(self, text: ItemText, spans: list[slice]) -> None:
        self.vectors, self.words = torch.from_numpy(text.vectors), text.rare_words
        self.items_by_word = [] if self.words is None else [self.words[span].T.tocsr() for span in spans]
        self.defaults = np.array([1.5, 0.5] if self.words is None else [0.5, 0.0, 0.0, 0.8, 0.0])

    def __call__(self, requests: Requests) -> JoinedEvidence:
        recent = np.flatnonzero(requests.steps_back < EVENTS)
        rows, items = requests.rows[recent], requests.histories.items[recent]
        weights = (DECAYS ** requests.steps_back[recent]).astype(np.float32)
        bags = torch.from_numpy(items), self.vectors, torch.from_numpy(rows.searchsorted(np.arange(len(requests))))
        memories = torch.from_numpy(weights if self.words is None else weights[:1])
        means = [F.embedding_bag(*bags, mode="sum", per_sample_weights=memory) for memory in memories]
        cosines = DenseEvidence([*self._products(F.normalize(torch.stack(means), dim=2), requests)])
        return JoinedEvidence(
            [cosines] if self.words is None else [cosines, self._shared(requests, rows, items, weights)]
        )

    def _products(self, means: Tensor, requests: Requests) -> Tensor:
        vectors = self.vectors[requests.span]
        if (sample := requests.candidates.sample) is None:
            return F.linear(means, vectors)
        pairs = zip(means.unbind(1), torch.from_numpy(sample), strict=True)
        return torch.stack([F.linear(own, vectors.index_select(0, columns)) for own, columns in pairs], dim=1)

    def _shared(self, requests: Requests, rows: np.ndarray, items: np.ndarray, weights: np.ndarray) -> SparseEvidence:
        """Two sparse products. SciPy's own take longer to set up than a whole request does."""
        assert self.words is not None
        theirs = self.items_by_word[requests.domain]
        events, own = members(self.words.indptr[items], self.words.indptr[items + 1])
        words = self.words.indices[own]
        owners, places = members(theirs.indptr[words], theirs.indptr[words + 1])
        kept, cells = requests.candidates.find(rows[events][owners], theirs.indices[places] + requests.span.start)
        products = (weights[:, events] * self.words.data[own]).take(owners[kept], axis=1) * theirs.data[places[kept]]
        sums = torch.from_numpy(summed_in_place(cells, products.astype(np.float32, copy=False), requests))
        return SparseEvidence(cells, torch.cat([sums, sums.div(FLOOR).log1p_()]).numpy(), requests.width)
