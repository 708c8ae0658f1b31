"""How like an item's text is to that of the history."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_cdsr.data.sequences import members
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.signals.base import DenseEvidence, Requests

EVENTS, DECAYS, FLOOR = 32, np.array([[0.9], [0.4]]), 0.1


class TextLikeness:
    """The cosine with the history's mean vector, under a long memory and a short one.

    With TF-IDF, the rare words in common, such as a brand, say more than the second: a sum under each, and its log.
    """

    def __init__(self, text: ItemText, spans: list[slice]) -> None:
        self.vectors, self.words = torch.from_numpy(text.vectors), text.rare_words
        self.items_by_word = [] if self.words is None else [self.words[span].T.tocsr() for span in spans]
        self.defaults = np.array([1.5, 0.5] if self.words is None else [0.5, 0.0, 0.0, 0.8, 0.0])

    def __call__(self, requests: Requests) -> DenseEvidence:
        recent = np.flatnonzero(requests.steps_back < EVENTS)
        rows, items = requests.rows[recent], requests.histories.items[recent]
        weights = (DECAYS ** requests.steps_back[recent]).astype(np.float32)
        bags = torch.from_numpy(items), self.vectors, torch.from_numpy(rows.searchsorted(np.arange(len(requests))))
        memories = torch.from_numpy(weights if self.words is None else weights[:1])
        means = [F.embedding_bag(*bags, mode="sum", per_sample_weights=memory) for memory in memories]
        values = [*F.linear(F.normalize(torch.stack(means), dim=2), self.vectors[requests.span])]
        if self.words is not None:
            shared = self._shared_words(requests, rows, items, weights)
            values += [*shared, *shared.add(FLOOR).div_(FLOOR).log_()]
        return DenseEvidence(values)

    def _shared_words(self, requests: Requests, rows: np.ndarray, items: np.ndarray, weights: np.ndarray) -> Tensor:
        """Two sparse products. SciPy's own take longer to set up than a whole request does."""
        assert self.words is not None
        theirs = self.items_by_word[requests.domain]
        events, own = members(self.words.indptr[items], self.words.indptr[items + 1])
        words = self.words.indices[own]
        owners, places = members(theirs.indptr[words], theirs.indptr[words + 1])
        cells = (rows[events] * requests.width)[owners] + theirs.indices[places]
        products = (weights[:, events] * self.words.data[own]).take(owners, axis=1) * theirs.data[places]
        sums = np.zeros((len(weights), len(requests) * requests.width), dtype=np.float32)
        for total, terms in zip(sums, products, strict=True):
            np.add.at(total, cells, terms)
        return torch.from_numpy(sums).view(len(weights), len(requests), -1)
