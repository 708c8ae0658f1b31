"""One plain reason for each listed item, which is true of its score.

The history suggests a cause: the item itself, or the items that are related to it. The item is then scored again
without those events. Only if its score falls are they the reason. So this works for any model, and any ranker.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from recbole_cdsr.datasets.sorting import find, stable_order
from recbole_cdsr.model.recommenders.pop import Pop
from recbole_cdsr.model.recommenders.repeat import Repeat
from recbole_cdsr.ranking.candidates import Candidates
from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.lister import Entries, Lister
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.related import TEXT_SHARE, RelatedItems
from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.sources.lists import TrendingSource

BOUGHT, VIEWED, GOES_WITH, LIKE = "bought before", "viewed before", "goes with", "like"
TRENDING, POPULAR, NEW, FOR_YOU = "trending", "popular", "new", "for you"

RELATED_EVENTS, STEP_DECAY = 32, 0.95
PLAINLY_ALIKE = 0.7
"""Below this cosine, two titles often share no more than a word such as "set"."""
YARDSTICK_ITEMS, LEAST_FALL = 16, 0.05
"""A score must fall against those of so many other items, by this share of their standard deviation."""
MOST_LEADERS, ITEMS_FOR_EACH_LEADER = 100, 10
SPAN_IN_NEW_PERIODS = 32


class _Cause(NamedTuple):
    reason: str
    because_of: int
    events: np.ndarray
    """Of the requests' histories."""


class Reasons:
    def __init__(self, pipeline: Pipeline, index: EventIndex, time: int) -> None:
        """Items are related by the events before this time."""
        self._pipeline, self._index = pipeline, index
        self._related = RelatedItems(index, pipeline.dataset.item_text, time)
        self._only_counts = isinstance(pipeline.model, Pop) and not pipeline.blend
        self._chosen_with = cache(self._related.chosen_with)
        self._by_popularity = cache(self._sorted_by_popularity)

    def __call__(self, lister: Lister, entries: Entries) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's reason, and the item id that it names, or 0."""
        reasons, because_of = np.empty(len(entries.rows), dtype=object), np.zeros(len(entries.rows), dtype=np.int64)
        domains = self._pipeline.catalogue.item_domains[entries.items]
        for domain in np.unique(domains).tolist():
            places = np.flatnonzero(domains == domain)
            requests, own = lister.requests(domain), entries.take(places)
            reasons[places] = self._without_a_cause(requests, own)
            for number, cause in self._true_causes(requests, own).items():
                reasons[places[number]], because_of[places[number]] = cause.reason, cause.because_of
        return reasons, because_of

    def _true_causes(self, requests: Requests, entries: Entries) -> dict[int, _Cause]:
        """By the number of the entry."""
        causes = {}
        for number in np.flatnonzero(entries.from_history & ~entries.is_filler).tolist():
            cause = self._suspected_cause(requests, int(entries.rows[number]), int(entries.items[number]))
            if cause and self._can_matter(cause.reason):
                causes[number] = cause
        numbers, size = list(causes), self._pipeline.batch_size
        for start in range(0, len(numbers), size):
            few = numbers[start : start + size]
            falls = self._falls(requests, entries.take(np.array(few)), [causes[number].events for number in few])
            for number in np.array(few)[~falls].tolist():
                del causes[number]
        return causes

    def _can_matter(self, reason: str) -> bool:
        return not self._only_counts or (reason == BOUGHT and isinstance(self._pipeline.model, Repeat))

    def _suspected_cause(self, requests: Requests, row: int, item: int) -> _Cause | None:
        histories = requests.histories
        start, end = histories.offsets[row : row + 2]
        own = start + np.flatnonzero(histories.items[start:end] == item)
        if len(own):
            is_bought = histories.is_target is None or histories.is_target[own].any()
            return _Cause(BOUGHT if is_bought else VIEWED, 0, own)

        latest = histories.items[max(start, end - RELATED_EVENTS) : end][::-1]
        others, strengths = self._chosen_with(item)
        found, places = find(others, latest)
        together = np.zeros(len(latest))
        together[found] = (1 - TEXT_SHARE) * strengths[places]
        alike = TEXT_SHARE * self._related.likeness(item, latest, PLAINLY_ALIKE)
        ties = together + alike
        if not ties.any():
            return None
        best = int(np.argmax(ties * STEP_DECAY ** np.arange(len(latest))))
        events = start + np.flatnonzero(np.isin(histories.items[start:end], latest[ties > 0]))
        return _Cause(GOES_WITH if together[best] >= alike[best] else LIKE, int(latest[best]), events)

    def _falls(self, requests: Requests, entries: Entries, causes: list[np.ndarray]) -> np.ndarray:
        """Whether each entry's score falls without these events. If they are all that is usable, it rests on them."""
        rows, rows_of_entries = np.unique(entries.rows, return_inverse=True)
        leads, spreads, _ = self._leads(requests.take(rows), rows_of_entries, entries.items)

        one_each, offsets = requests.take(entries.rows), requests.histories.offsets
        stays = np.ones(len(one_each.histories.items), dtype=bool)
        shifts = one_each.histories.offsets[:-1] - offsets[entries.rows]
        stays[np.concatenate([events + shift for events, shift in zip(causes, shifts, strict=True)])] = False
        without = replace(one_each, histories=one_each.histories.keep(stays))
        leads_without, _, has_history = self._leads(without, np.arange(len(without)), entries.items)
        return (leads - leads_without > LEAST_FALL * spreads) | ~has_history

    def _leads(self, requests: Requests, rows: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, ...]:
        """For these items of these requests: the score less the yardstick's median, its spread, and `from_history`.

        A score alone says nothing, since a change of the history may move all scores alike.
        """
        yardstick = self._yardstick(requests.domain)
        all_rows = np.append(rows, np.arange(len(requests)).repeat(len(yardstick)))
        all_items = np.append(items, np.tile(yardstick, len(requests)))
        candidates = Candidates.of_pairs(requests.span, all_rows, all_items, len(requests))
        values, from_history = self._pipeline.scores_before_rules(replace(requests, candidates=candidates))
        scores = values.cpu().numpy().ravel()[candidates.find(all_rows, all_items)[1]].clip(-1e30, 1e30).astype(float)
        of_yardstick = scores[len(rows) :].reshape(len(requests), -1)
        return scores[: len(rows)] - np.median(of_yardstick, 1)[rows], of_yardstick.std(1)[rows], from_history[rows]

    def _yardstick(self, domain: int) -> np.ndarray:
        """Item ids from the domain's most popular down to its rare ones."""
        items = self._by_popularity(domain)
        ranks = np.geomspace(1, len(items), YARDSTICK_ITEMS).round().astype(int)
        return items[np.unique(ranks) - 1]

    def _sorted_by_popularity(self, domain: int) -> np.ndarray:
        """The item ids with a training event, or else any one."""
        span = self._pipeline.catalogue.span(domain)
        popularity = self._pipeline.dataset.popularity[span]
        count = max(int((popularity > 0).sum()), 1)
        return span.start + stable_order(popularity.max() - popularity)[:count]

    def _without_a_cause(self, requests: Requests, entries: Entries) -> np.ndarray:
        """The reasons that hold for anyone, and where none does, the history as a whole."""
        pipeline = self._pipeline
        reasons = np.full(len(entries.rows), TRENDING if pipeline.clock else POPULAR, dtype=object)
        ages = requests.times[entries.rows].astype(float) - self._index.first_times[entries.items]
        if not self._only_counts:
            is_personal = entries.from_history & ~(entries.is_filler & (pipeline.clock is not None))
            reasons[is_personal] = FOR_YOU
            if pipeline.clock and pipeline.blend and "trend" in pipeline.blend.signals:
                is_young = ages < pipeline.clock.span * pipeline.clock.step / SPAN_IN_NEW_PERIODS
                reasons[is_personal & is_young] = NEW
                reasons[self._is_trending(requests, entries)] = TRENDING
            else:
                best_sellers = self._by_popularity(requests.domain)[: self._leader_count(requests.domain)]
                reasons[is_personal & np.isin(entries.items, best_sellers)] = POPULAR
        reasons[ages <= 0] = NEW
        return reasons

    def _is_trending(self, requests: Requests, entries: Entries) -> np.ndarray:
        assert isinstance(self._pipeline.source, TrendingSource)
        strengths, items = self._pipeline.source.leaders(requests, self._leader_count(requests.domain))
        leaders = np.where(strengths > 0, items + requests.span.start, 0)
        return (leaders[entries.rows] == entries.items[:, None]).any(1)

    def _leader_count(self, domain: int) -> int:
        return min(1 + len(self._by_popularity(domain)) // ITEMS_FOR_EACH_LEADER, MOST_LEADERS)
