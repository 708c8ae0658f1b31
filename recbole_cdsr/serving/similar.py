"""Items that go with an item, in its own domain or in another."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from recbole_cdsr.data.splits import NEVER
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ranking.candidates import Candidates
from recbole_cdsr.ranking.lister import Entries, ListRules, Order
from recbole_cdsr.ranking.related import TEXT_SHARE, RelatedItems
from recbole_cdsr.ranking.request import Lists, Scores
from recbole_cdsr.serving.frames import ItemColumns, text
from recbole_cdsr.serving.live import LiveRun
from recbole_cdsr.serving.stored_items import Matches

_SCORES_AT_ONCE = 2**22


class SimilarItems:
    """A score says how much two items are chosen together, and in a run with text also how alike that is."""

    def __init__(self, live: LiveRun, time: int) -> None:
        """Only the events before the time count."""
        self._dataset, self._catalogue = live.pipeline.dataset, live.pipeline.catalogue
        self._index = live.index()
        self._related = RelatedItems(self._index, self._dataset.item_text, time)

    def asked(self, matches: Matches, domain: str | None) -> np.ndarray:
        """The item id of each entry, or an error that names the first without one. It may be a delisted item."""
        matches.check_one_each(domain)
        is_known = (self._index.first_times[matches.items] != NEVER) | self._dataset.has_text_vector[matches.items]
        if not is_known.all():
            raise CDSRError(
                f"The run knows nothing of {self._catalogue.item_ids[matches.items[~is_known][0]]!r}: it has no event, "
                "and no text with a word that the encoder knows."
            )
        return matches.items

    def frames(
        self, items: np.ndarray, domains: list[int], rules: ListRules, barred: np.ndarray, columns: ItemColumns
    ) -> Iterator[pd.DataFrame]:
        """`barred` marks item ids that may not be listed."""
        catalogue = self._catalogue
        size = max(1, _SCORES_AT_ONCE // catalogue.n_items)
        spans = [slice(1, catalogue.n_items)] if rules.merge_domains else list(map(catalogue.span, domains))
        domain_names = np.array(catalogue.domains)[catalogue.item_domains]
        for start in range(0, len(items) or 1, size):  # one frame even for no items, so that the result has its columns
            asked = items[start : start + size]
            scores = self._scores(asked, barred)
            best = Entries.joined([_entries(scores[:, span], span, rules) for span in spans])
            own = {
                "item_id": text(catalogue.item_ids[asked[best.rows]]),
                "item_domain": text(domain_names[asked[best.rows]]),
                "domain": text(domain_names[best.items]),
                "rank": best.ranks,
                "similar_item_id": text(catalogue.item_ids[best.items]),
                "score": best.scores,
            }
            yield columns.frame(own, best.items)

    def _scores(self, items: np.ndarray, barred: np.ndarray) -> np.ndarray:
        """[items, item ids] with minus infinity where there is no evidence."""
        scores = np.zeros((len(items), self._catalogue.n_items), dtype=np.float32)
        for own, item in zip(scores, items.tolist(), strict=True):
            others, strengths = self._related.chosen_with(item)
            own[others] = strengths
            if self._dataset.item_text:
                own += TEXT_SHARE * (self._related.likeness(item, slice(None)) - own)
            own[item] = 0
        return np.where((scores > 0) & ~barred, scores, -np.inf)


def _entries(scores: np.ndarray, span: slice, rules: ListRules) -> Entries:
    """From the scores of the item ids in `span`. A cap may have to pass over any number of them."""
    longest = int((scores > -np.inf).sum(1).max(initial=1))
    lists = Lists.empty(len(scores), longest if rules.caps else min(longest, rules.top_k), span)
    lists.put(np.arange(len(scores)), Scores(torch.from_numpy(scores), lists.from_history), Candidates(span))
    return Order.of(lists, scores.shape[1]).entries(rules)
