"""Items that go with an item, in its own domain or in another."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.model.base import VectorModel
from recbole_cdsr.model.item_encoder import ItemEncoder
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.serving.frames import Best, ItemColumns, text
from recbole_cdsr.serving.stored_items import Matches

_SCORES_AT_ONCE = 2**24


@torch.no_grad()
def _model_vectors(pipeline: Pipeline) -> Tensor | None:
    """By item id, at length 1. Each domain's mean is taken out, or a domain would be most of what a vector says."""
    source, catalogue = pipeline.network, pipeline.catalogue
    network = source.scoring_model
    # A model's output vectors may lie in another space for each domain. Those of its inputs share one.
    tables = [part() for part in network.modules() if isinstance(part, ItemEncoder)]
    if tables:
        own = torch.cat(tables, dim=1)
    elif isinstance(network, VectorModel):
        own = F.pad(torch.cat([network.item_vectors(domain) for domain in range(network.n_domains)]), (0, 0, 1, 0))
    else:
        return None
    vectors = torch.zeros(catalogue.n_items, own.shape[1])
    vectors[source.item_ids] = own.float().cpu()
    for span in catalogue.spans:
        trained = torch.from_numpy(pipeline.trained_on.items[span])
        if trained.sum() > 1:
            vectors[span] -= vectors[span][trained].mean(0)
    return F.normalize(vectors, dim=1) * torch.from_numpy(source.known)[:, None]


class SimilarItems:
    """A score is the cosine of two items' vectors in the model, or of their text, or the mean of both."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        item_text, self._catalogue = pipeline.dataset.item_text, pipeline.catalogue
        parts = [_model_vectors(pipeline), torch.from_numpy(item_text.vectors) if item_text else None]
        self._parts = [part for part in parts if part is not None]
        if not self._parts:
            raise CDSRError(
                f"{pipeline.model.name} has no item vectors, and the run has no text, so no item is like another."
            )
        self._known = torch.stack([part.any(1) for part in self._parts]).any(0).numpy()

    def asked(self, matches: Matches, domain: str | None) -> np.ndarray:
        """The item id of each entry, or an error that names the first without one. It may be a delisted item."""
        counts = matches.counts
        if (counts != 1).any():
            entry = int(np.argmax(counts != 1))
            name, place = matches.listed.items[entry], matches.listed.domains[entry] or domain
            if counts[entry]:
                raise CDSRError(f"Several domains have an item {name!r}. Name one with {option('item_domain')}.")
            raise CDSRError(f"The run has no item {name!r}{f' in {place}' if place else ''}.")
        unknown = matches.items[~self._known[matches.items]]
        if len(unknown):
            raise CDSRError(
                f"The run knows nothing of {self._catalogue.item_ids[unknown[0]]!r}: it has no training event, and no "
                "text with a word that the encoder knows."
            )
        return matches.items

    def frames(
        self, items: np.ndarray, domains: list[int], top_k: int, barred: np.ndarray, columns: ItemColumns
    ) -> Iterator[pd.DataFrame]:
        """`barred` marks item ids that may not be listed."""
        catalogue = self._catalogue
        size = max(1, _SCORES_AT_ONCE // catalogue.n_items)
        domain_names = np.array(catalogue.domains)[catalogue.item_domains]
        for start in range(0, len(items) or 1, size):  # one frame even for no items, so that the result has its columns
            asked = items[start : start + size]
            scores = torch.stack([part[asked] @ part.T for part in self._parts]).mean(0).clamp_(-1, 1)
            scores[:, barred | ~self._known] = -torch.inf
            scores[range(len(asked)), asked] = -torch.inf
            best = Best.joined([Best.of(scores[:, span], span, top_k) for span in map(catalogue.span, domains)])
            own = {
                "item_id": text(catalogue.item_ids[asked[best.rows]]),
                "item_domain": text(domain_names[asked[best.rows]]),
                "domain": text(domain_names[best.items]),
                "rank": best.ranks,
                "similar_item_id": text(catalogue.item_ids[best.items]),
                "score": best.scores,
            }
            yield columns.frame(own, best.items)
