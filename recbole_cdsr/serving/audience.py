"""The people who are most likely to take an item, or anything in a domain, within a run's horizon."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from recbole_cdsr.config.settings import Count, Settings
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ranking.horizon import summary_of
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.rules import BARRED, Filters
from recbole_cdsr.serving.frames import text
from recbole_cdsr.serving.histories import UserHistories


class AudienceOptions(Settings):
    top_k: Count = 200
    seen: Literal["only", "never"] | None = None
    at: Any = None


class _People(NamedTuple):
    places: np.ndarray
    """Among the users who were asked about."""
    scores: np.ndarray
    items: np.ndarray


class Audience:
    """Of one item id, or with None of the whole domain. It keeps only the best people so far."""

    def __init__(self, pipeline: Pipeline, domain: int, item: int | None, options: AudienceOptions) -> None:
        self._pipeline, self._domain, self._item, self._options = pipeline, domain, item, options

    def among(self, users: UserHistories, batches: Iterable[slice]) -> pd.DataFrame:
        best = _People(np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.int64))
        for batch in batches:
            requests = self._pipeline.requests(
                users.batch(batch), self._domain, users.times[batch], users.user_ids[batch]
            )
            rows = np.flatnonzero(requests.has_history & self._fit_the_rule(requests))
            if len(rows):
                found = _People(rows + batch.start, *self._scores(requests.take(rows)))
                best = self._best_of(_People(*map(np.concatenate, zip(best, found, strict=True))))
        catalogue = self._pipeline.catalogue
        columns = {
            "user_id": text(users.names[best.places]),
            "rank": np.arange(1, len(best.places) + 1),
            "score": best.scores,
            "domain": text(np.full(len(best.places), catalogue.domains[self._domain])),
            "item_id": text(catalogue.item_ids[best.items]),
        }
        return pd.DataFrame(columns)

    def _fit_the_rule(self, requests: Requests) -> np.ndarray:
        """`seen` is about the item, or else about the whole domain."""
        if self._options.seen is None:
            return np.ones(len(requests), dtype=bool)
        own = requests.own
        counts = requests.histories.can_be_target[own.events]
        if self._item is not None:
            counts = counts & (own.items == self._item)
        has_seen = np.bincount(own.rows[counts], minlength=len(requests)) > 0
        return has_seen == (self._options.seen == "only")

    def _scores(self, requests: Requests) -> tuple[np.ndarray, np.ndarray]:
        """Each user's probability, and their item id."""
        if self._item is None:
            return self._of_the_domain(requests)
        items = np.full(len(requests), self._item)
        scores = self._pipeline.scores(requests.with_sample(items[:, None] - requests.span.start)).values
        return scores[:, 0].numpy(), items

    def _of_the_domain(self, requests: Requests) -> tuple[np.ndarray, np.ndarray]:
        """A basket's items come together, so the chance of any is no sum of theirs. It has a ranker of its own."""
        blend, state = self._pipeline.blend, self._pipeline.state
        assert blend and state and state.horizon and state.horizon.any_item
        log_odds, items = blend.of_shortlists(requests, Filters())
        of_shortlists = summary_of(log_odds).T[:, :, None].numpy()
        of_any = state.horizon.any_item(of_shortlists, blend.request_features(requests))[:, 0]
        of_best, places = log_odds.max(1)
        scores = of_any.maximum(of_best).sigmoid().masked_fill_(of_best == BARRED, BARRED)
        return scores.numpy(), items[np.arange(len(items)), places.numpy()] + requests.span.start

    def _best_of(self, people: _People) -> _People:
        order = np.argsort(-people.scores, kind="stable")[: self._options.top_k]
        order = order[people.scores[order] > BARRED]
        return _People(*(column[order] for column in people))


def check_has_probabilities(pipeline: Pipeline) -> None:
    if not pipeline.gives_probabilities:
        raise CDSRError(
            "An audience needs scores that compare across users. Only a run with a horizon and the blend has those: "
            f"train one with {option('model', 'ABXILive')} and {option('horizon', '7d')}."
        )
