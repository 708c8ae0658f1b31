"""Items that go with an item, in its own domain or in another."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.model.base import VectorModel
from recbole_cdsr.model.item_encoder import ItemEncoder
from recbole_cdsr.serving.frames import ItemColumns, best_of, text
from recbole_cdsr.serving.item_lists import Items, entries_found

_SCORES_AT_ONCE = 2**24


@torch.no_grad()
def _model_vectors(scorer: Scorer) -> Tensor | None:
    """By item id, at length 1. Each domain's mean is taken out, or a domain would be most of what a vector says."""
    network, catalogue = scorer.network, scorer.catalogue
    # A model's output vectors may lie in another space for each domain. Those of its inputs share one.
    if tables := [part() for part in network.modules() if isinstance(part, ItemEncoder)]:
        own = torch.cat(tables, dim=1)
    elif isinstance(network, VectorModel):
        own = F.pad(torch.cat([network.item_vectors(domain) for domain in range(network.n_domains)]), (0, 0, 1, 0))
    else:
        return None
    vectors = torch.zeros(catalogue.n_items, own.shape[1])
    vectors[scorer.network_ids] = own.float().cpu()
    for span in map(catalogue.span, range(len(catalogue.domains))):
        if (trained := torch.from_numpy(scorer.dataset.popularity[span] > 0)).sum() > 1:
            vectors[span] -= vectors[span][trained].mean(0)
    return F.normalize(vectors, dim=1) * torch.from_numpy(scorer.known_to_model)[:, None]


class SimilarItems:
    """A score is the cosine of two items' vectors in the model, or of their text, or the mean of both."""

    def __init__(self, scorer: Scorer) -> None:
        dataset, self.catalogue = scorer.dataset, scorer.catalogue
        parts = [_model_vectors(scorer), torch.from_numpy(dataset.item_text.vectors) if dataset.item_text else None]
        if not (present := [part for part in parts if part is not None]):
            raise CDSRError(
                f"{scorer.model.name} has no item vectors, and the run has no text, so no item is like another."
            )
        self.parts, self.known = present, torch.stack([part.any(1) for part in present]).any(0).numpy()
        self.offered = self.known & (dataset.exists_after < scorer.now)

    def asked(self, items: Items, domain: str | None) -> np.ndarray:
        """The item id of each entry, or an error that names the first without one."""
        entries, rows, found = entries_found(self.catalogue, items, domain=domain)
        counts = np.bincount(rows, minlength=len(entries))
        for row in np.flatnonzero(counts != 1)[:1]:
            (place, name), cure = entries[row], option("item_domain")
            if counts[row]:
                raise CDSRError(f"Several domains have an item {name!r}. Name one with {cure}.")
            raise CDSRError(f"The run has no item {name!r}{f' in {place}' if place else ''}.")
        for item in found[~self.known[found]][:1]:
            raise CDSRError(
                f"The run knows nothing of {self.catalogue.item_ids[item]!r}: it has no training event, and no text "
                "with a word that the encoder knows."
            )
        return found

    def frames(self, items: np.ndarray, domains: list[int], top_k: int, columns: ItemColumns) -> Iterator[pd.DataFrame]:
        catalogue, size = self.catalogue, max(1, _SCORES_AT_ONCE // self.catalogue.n_items)
        names = np.array(catalogue.domains)[catalogue.item_domains]
        for start in range(0, len(items) or 1, size):
            asked = items[start : start + size]
            scores = torch.stack([part[asked] @ part.T for part in self.parts]).mean(0).clamp_(-1, 1)
            scores[:, ~self.offered] = scores[range(len(asked)), asked] = -torch.inf
            rows, ranks, found, values = best_of(
                [(scores[:, span], span) for span in map(catalogue.span, domains)], top_k
            )
            own = {
                "item_id": text(catalogue.item_ids[asked[rows]]),
                "item_domain": text(names[asked[rows]]),
                "domain": text(names[found]),
                "rank": ranks,
                "similar_item_id": text(catalogue.item_ids[found]),
                "score": values,
            }
            yield columns.frame(own, found)
