"""What people with a like history have chosen lately, and what they chose around the same items."""

from dataclasses import dataclass

import numpy as np

from recbole_cdsr.data.sequences import members, offsets_of
from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.signals.cells import Cells, by_row_and_falling_value, cells_of
from recbole_cdsr.ranking.signals.evidence import Evidence

# These bound a request's cost, however popular an item or busy a user.
HISTORY_EVENTS, EVENTS_PER_ITEM, NEIGHBOURS, EVENTS_PER_NEIGHBOUR = 20, 64, 192, 24
BESIDE_EVENTS, BESIDE_REACH = 6, 3
STEP_DECAY, FLOOR = 0.85, 0.02
BESIDE_DECAYS, BESIDE_FLOOR = (0.3, 0.7), 0.05
_MOST_HALVINGS = 60
_PROPOSING = np.array([[16], [4], [1]], dtype=np.float32)  # the weight of each half-life in what alike people propose


@dataclass(frozen=True)
class _Links:
    """Each link is another person's earlier event with an item of a request's history."""

    requests: np.ndarray
    steps_back: np.ndarray  # of the item in the request's history
    item_counts: np.ndarray  # the item's events before the request
    events: np.ndarray
    people: np.ndarray  # as rows of the index
    # Where that person's events before the request start and end, in the index's `by_row`.
    starts: np.ndarray
    ends: np.ndarray


class Neighbours:
    """Each feature is log(1 + sum / floor)."""

    def __init__(self, index: EventIndex) -> None:
        self.features = {
            # The latest events of the most alike people, at three half-lives.
            "alike_0": 0.5,
            "alike_1": 0.1,
            "alike_2": 0.4,
            "beside": 0.1,  # what people chose just before and after the history's newest items
            "beside_in_one_visit": 0.1,
        }
        self._index, self._half_lives = index, index.clock.half_lives(3)
        # Looking a decay up by its age is quicker than a power.
        ages = np.arange(_MOST_HALVINGS * self._half_lives[-1] + 1, dtype=np.float32)
        halvings = ages / self._half_lives[:, None].astype(np.float32)
        self._decays = np.exp2(-np.minimum(halvings, _MOST_HALVINGS))

    def __call__(self, requests: Requests) -> Evidence:
        links = self._links(requests)
        alike, alike_sums = self._alike(requests, links)
        beside, beside_sums = self._beside(requests, links)

        def features_of(items: np.ndarray) -> np.ndarray:
            return np.log1p(np.concatenate([alike.read(alike_sums, items), beside.read(beside_sums, items)]))

        return Evidence(
            features_of, [alike.proposer((_PROPOSING * alike_sums).sum(0)), beside.proposer(beside_sums.sum(0))]
        )

    def _links(self, requests: Requests) -> _Links:
        index = self._index
        recent = np.flatnonzero(requests.steps_back < HISTORY_EVENTS)
        rows = requests.rows[recent]
        starts, ends = index.by_item.before(requests.histories.items[recent], requests.times[rows])
        # For each link, which of the recent events it comes from.
        origins, places = members(np.maximum(starts, ends - EVENTS_PER_ITEM), ends)
        events = index.by_item.events.take(places)
        people = index.rows.take(events)
        of_others = np.flatnonzero(index.user_ids.take(people) != requests.user_ids[rows].take(origins))
        origins, events, people = origins[of_others], events[of_others], people[of_others]
        rows = rows[origins]
        their_starts, their_ends = index.by_row.before(people, requests.times[rows])
        steps_back, item_counts = requests.steps_back[recent][origins], (ends - starts)[origins]
        return _Links(rows, steps_back, item_counts, events, people, their_starts, their_ends)

    def _nearest(self, links: _Links, request_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each request's most alike people: the request, the person, and that one's share of the likeness."""
        decays = STEP_DECAY ** np.arange(HISTORY_EVENTS)
        strengths = decays[links.steps_back] / np.sqrt(links.item_counts * (links.ends - links.starts))
        people_count = len(self._index.user_ids)
        pairs = Cells(links.requests, links.people, (request_count, people_count))
        likeness = pairs.sums(strengths[None])[0]
        rows, people = np.divmod(pairs.keys, people_count)
        places_in_row = np.arange(len(rows)) - offsets_of(np.bincount(rows))[rows]
        best = by_row_and_falling_value(rows, likeness)[places_in_row < NEIGHBOURS]
        rows, likeness = rows[best], likeness[best]
        return rows, people[best], likeness / np.bincount(rows, likeness)[rows]

    def _alike(self, requests: Requests, links: _Links) -> tuple[Cells, np.ndarray]:
        """The latest events of the most alike people, each weighing that person's share."""
        index = self._index
        rows, people, shares = self._nearest(links, len(requests))
        groups = people * len(index.catalogue.domains) + requests.domain
        starts, ends = index.by_row_and_domain.before(groups, requests.times[rows])
        neighbours, places = members(np.maximum(starts, ends - EVENTS_PER_NEIGHBOUR), ends)
        events = index.by_row_and_domain.events.take(places)
        ages = index.elapsed_at(requests.times)[rows].take(neighbours) - index.elapsed_of(events)
        weights = self._decays.take(ages, axis=1, mode="clip")
        weights *= (shares / FLOOR).astype(np.float32).take(neighbours)
        cells = cells_of(requests, rows.take(neighbours), index.items.take(events))
        return cells, cells.sums(weights)

    def _beside(self, requests: Requests, links: _Links) -> tuple[Cells, np.ndarray]:
        """The events next to the links of the newest items: all of them, and those at about the same time."""
        index, span = self._index, requests.span
        newest = np.flatnonzero(links.steps_back < BESIDE_EVENTS)
        linked = links.events[newest]
        linked_places = links.starts[newest] + index.places_in_row.take(linked)
        starts = np.maximum(links.starts[newest], linked_places - BESIDE_REACH)
        ends = np.minimum(links.ends[newest], linked_places + BESIDE_REACH + 1)
        # For each event beside a link, which of the newest links that is.
        origins, places = members(starts, ends)
        events = index.by_row.events.take(places)
        items, distances = index.items.take(events), np.abs(places - linked_places.take(origins))
        kept = np.flatnonzero((items >= span.start) & (items < span.stop) & (distances > 0))
        origins, events, distances = origins.take(kept), events.take(kept), distances.take(kept)
        cells = cells_of(requests, links.requests[newest].take(origins), items.take(kept))

        decays = np.array(BESIDE_DECAYS)[:, None] ** np.arange(BESIDE_EVENTS) / BESIDE_FLOOR
        links_per_item = np.minimum(links.item_counts[newest], EVENTS_PER_ITEM)
        link_weights = (decays.take(links.steps_back[newest], axis=1) / links_per_item).astype(np.float32)
        weights = link_weights.take(origins, axis=1) / distances.astype(np.float32)
        gaps = np.abs(index.times.take(events) - index.times[linked].take(origins))
        weights[1] *= gaps < self._half_lives[0] * index.clock.step / 2
        return cells, cells.sums(weights)
