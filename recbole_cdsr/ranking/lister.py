"""The last stage: from each domain's best items to the lists that are sent.

each domain's best items → one list, if they are merged → caps → the top of each list
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.ranking import merging
from recbole_cdsr.ranking.caps import Cap, within_caps
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.request import Lists, Requests
from recbole_cdsr.ranking.rules import Filters

_FIRST_DEPTH, _DEEPER_EACH_TIME = 96, 8
_LEAST_SHARE_TO_SIFT = 0.2
_ITEMS_AT_ONCE = 2**21


@dataclass(frozen=True)
class ListRules:
    top_k: int
    merge_domains: bool = False
    caps: tuple[Cap, ...] = ()


class Entries(NamedTuple):
    """Those of some lists, one request after another."""

    rows: np.ndarray
    ranks: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    from_history: np.ndarray
    """As in `Scores`."""
    is_filler: np.ndarray
    """Whether it follows a shortlist that was too short."""

    def take(self, places: np.ndarray) -> "Entries":
        return Entries(*(column[places] for column in self))

    @staticmethod
    def joined(parts: list["Entries"]) -> "Entries":
        """A request's entries stay in the order of the parts."""
        if len(parts) == 1:
            return parts[0]
        together = Entries(*(np.concatenate(column) for column in zip(*parts, strict=True)))
        return together.take(together.rows.argsort(kind="stable"))


class Order(NamedTuple):
    """The top of each request's order of items. The first four are [B, width], and as in `Entries`."""

    items: np.ndarray
    scores: np.ndarray
    from_history: np.ndarray
    is_filler: np.ndarray
    goes_on: np.ndarray
    """For each request, whether more items may follow."""

    @staticmethod
    def of(lists: Lists, item_count: int) -> "Order":
        """Of the best among so many items."""
        width = lists.scores.shape[1]
        from_history = np.broadcast_to(lists.from_history[:, None], lists.scores.shape)
        is_filler = np.arange(width) >= lists.filled_from[:, None]
        goes_on = (lists.scores[:, -1] > -np.inf) & (width < item_count)
        return Order(lists.items, lists.scores, from_history, is_filler, goes_on)

    def entries(self, rules: ListRules) -> Entries:
        stays = self.scores > -np.inf
        if rules.caps:
            stays = within_caps(self.items, stays, rules.caps)
        ranks = stays.cumsum(1)
        rows, places = np.nonzero(stays & (ranks <= rules.top_k))
        return Entries(rows, ranks[rows, places], *(column[rows, places] for column in self[:4]))


class Lister:
    def __init__(
        self, pipeline: Pipeline, histories: Sequences, times: np.ndarray, user_ids: np.ndarray, filters: Filters
    ) -> None:
        """For a batch of users. The arguments are those of `Pipeline.requests`."""
        self._pipeline, self._filters = pipeline, filters
        self._histories, self._times, self._user_ids = histories, times, user_ids

    def requests(self, domain: int) -> Requests:
        return self._pipeline.requests(self._histories, domain, self._times, self._user_ids)

    def entries(self, domains: list[int], rules: ListRules) -> Entries:
        """A list for each request and domain, or one of all these domains."""
        if rules.merge_domains:
            return self._list(domains, rules, _FIRST_DEPTH, sifting=self._may_sift())
        return Entries.joined([self._list([domain], rules, _FIRST_DEPTH if rules.caps else 0) for domain in domains])

    def _may_sift(self) -> bool:
        """Merging needs a blend's unfiltered lists anyway. Where the filters leave enough of those, they will do."""
        filters = self._filters
        if not self._pipeline.blend or self._pipeline.gives_probabilities or not filters:
            return False
        names_items = filters.only_seen or (filters.allow is not None and len(filters.allow.rows) > 0)
        leaves_many = filters.eligible is None or filters.eligible.mean() >= _LEAST_SHARE_TO_SIFT
        return bool(leaves_many) and not names_items and filters.exclude_seen is not False

    def _list(self, domains: list[int], rules: ListRules, depth: int, sifting: bool = False) -> Entries:
        """From each domain's best `depth` items. Where too few of those are left, it looks further."""
        depth = max(depth, rules.top_k)
        order = self._merged(domains, depth, sifting) if rules.merge_domains else self._of_one_domain(domains[0], depth)
        entries = order.entries(rules)
        lengths = np.bincount(entries.rows, minlength=len(self._histories))
        is_short = order.goes_on & (lengths < rules.top_k)
        if not is_short.any():
            return entries

        is_short &= lengths < self._room(domains, rules)
        parts = [entries.take(~is_short[entries.rows])]
        depth *= 1 if sifting else _DEEPER_EACH_TIME
        short_rows, size = np.flatnonzero(is_short), 1 + _ITEMS_AT_ONCE // (depth * len(domains))
        for start in range(0, len(short_rows), size):
            few = short_rows[start : start + size]
            further = self._of_some(few)._list(domains, rules, depth)
            parts.append(further._replace(rows=few[further.rows]))
        return Entries.joined(parts)

    def _of_some(self, rows: np.ndarray) -> "Lister":
        histories, filters = self._histories.take(rows), self._filters.take(rows)
        return Lister(self._pipeline, histories, self._times[rows], self._user_ids[rows], filters)

    def _room(self, domains: list[int], rules: ListRules) -> int:
        """No list can be longer. With three brands and two of each, nobody need look for a seventh item."""
        is_open = np.isin(self._pipeline.catalogue.item_domains, domains)
        if self._filters.eligible is not None:
            is_open &= self._filters.eligible
        return min((cap.room_for(np.flatnonzero(is_open)) for cap in rules.caps), default=rules.top_k)

    def _of_one_domain(self, domain: int, depth: int) -> Order:
        requests = self.requests(domain)
        return Order.of(self._pipeline.best(requests, self._filters, depth), requests.width)

    def _merged(self, domains: list[int], depth: int, sifting: bool) -> Order:
        pipeline, filters = self._pipeline, Filters() if sifting else self._filters
        chances = merging.domain_chances(self._histories, pipeline.dataset)
        orders, known_down_to = [], np.full(len(self._histories), -np.inf)
        for domain in domains:
            requests = self.requests(domain)
            lists = pipeline.best(requests, filters, depth)
            scores = self._across_domains(lists, requests, filters, chances[:, [domain]]).astype(np.float32)
            order = Order.of(lists._replace(scores=scores), requests.width)
            # Below the last item of a domain that has more, the merged order is not known yet.
            known_down_to = np.maximum(known_down_to, np.where(order.goes_on, scores[:, -1], -np.inf))
            if sifting:
                scores[~pipeline.rules.allow(requests, self._filters, lists.items)] = -np.inf
            orders.append(order[:4])
        items, scores, from_history, is_filler = map(np.hstack, zip(*orders, strict=True))
        scores[scores < known_down_to[:, None]] = -np.inf
        if sifting:
            scores[is_filler & from_history] = -np.inf  # a shortlist under the filters would do better
        places = np.argsort(-scores, axis=1, kind="stable")
        columns = (np.take_along_axis(column, places, 1) for column in (items, scores, from_history, is_filler))
        return Order._make([*columns, (known_down_to > -np.inf) | sifting])

    def _across_domains(self, lists: Lists, requests: Requests, filters: Filters, chances: np.ndarray) -> np.ndarray:
        """One domain's scores, on a scale that all domains share."""
        if self._pipeline.gives_probabilities:
            return lists.scores
        within_domain = merging.log_chances_by_rank(lists)
        if self._pipeline.blend:
            unfiltered = self._pipeline.best(requests, Filters(), merging.SHARING_ITEMS) if filters else lists
            # The trending list's scores are logs of counts, and so suit a softmax too. The popular list's do not.
            has_logs = lists.from_history | (self._pipeline.clock is not None)
            within_domain[has_logs] = merging.log_chances_by_softmax(lists, unfiltered)[has_logs]
        return np.log(chances) + within_domain
