"""What people with a like history have chosen lately, and what they chose around the same items."""

from dataclasses import dataclass

import numpy as np
import torch

from recbole_cdsr.data.sequences import members, offsets_of
from recbole_cdsr.datasets.sorting import stable_order
from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.signals.evidence import JoinedEvidence, SparseEvidence, summed_in_place, sums_by_key

# These bound a request's cost, however popular an item or busy a user.
HISTORY_EVENTS, EVENTS_PER_ITEM, NEIGHBOURS, EVENTS_PER_NEIGHBOUR = 20, 64, 192, 24
BESIDE_EVENTS, BESIDE_REACH = 6, 3
STEP_DECAY, FLOOR = 0.85, 0.02
BESIDE_DECAYS, BESIDE_FLOOR = (0.3, 0.7), 0.05
_MOST_HALVINGS = 60


@dataclass(frozen=True)
class _Links:
    """Each link is another person's earlier event with an item of a request's history."""

    requests: np.ndarray
    steps_back: np.ndarray  # of the item in the request's history
    item_counts: np.ndarray  # the item's events before the request
    events: np.ndarray
    people: np.ndarray  # as rows of the index
    # Where that person's events before the request start and end.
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
        oldest = _MOST_HALVINGS * self._half_lives[-1]
        halvings = np.arange(oldest + 1).astype(np.float32) / self._half_lives[:, None].astype(np.float32)
        self._decays = np.exp2(-np.minimum(halvings, _MOST_HALVINGS))

    def __call__(self, requests: Requests) -> JoinedEvidence:
        ticks = self._index.ticks(requests.times)
        links = self._links(requests, ticks)
        parts = []
        for cells, weights in (self._alike(requests, ticks, links), self._beside(requests, links)):
            sums = torch.from_numpy(summed_in_place(cells, weights, requests))
            parts.append(SparseEvidence(cells, sums.log1p_().numpy(), requests.width))
        return JoinedEvidence([*parts])

    def _links(self, requests: Requests, ticks: np.ndarray) -> _Links:
        index = self._index
        recent = np.flatnonzero(requests.steps_back < HISTORY_EVENTS)
        rows = requests.rows[recent]
        starts, ends = index.by_item.before(requests.histories.items[recent], ticks[rows])
        # For each link, which of the recent events it comes from.
        origins, places = members(np.maximum(starts, ends - EVENTS_PER_ITEM), ends)
        events = index.by_item.events.take(places).astype(np.intp)
        people = index.rows.take(events)
        of_others = np.flatnonzero(index.user_ids.take(people) != requests.user_ids[rows].take(origins))
        origins, events, people = origins[of_others], events[of_others], people[of_others]
        rows = rows[origins]
        their_starts, their_ends = index.by_row.before(people, ticks[rows])
        steps_back, item_counts = requests.steps_back[recent][origins], (ends - starts)[origins]
        return _Links(rows, steps_back, item_counts, events, people, their_starts, their_ends)

    def _nearest(self, links: _Links) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each request's most alike people: the request, the person, and that one's share of the likeness."""
        decays = STEP_DECAY ** np.arange(HISTORY_EVENTS)
        strengths = decays[links.steps_back] / np.sqrt(links.item_counts * (links.ends - links.starts))
        # A request and a person are the high and the low bits of one key.
        bits = len(self._index.user_ids).bit_length()
        pairs, likeness = sums_by_key((links.requests << bits) | links.people, strengths)
        rows, people = pairs >> bits, pairs & ((1 << bits) - 1)
        places_in_row = np.arange(len(rows)) - offsets_of(np.bincount(rows))[rows]
        best = _by_row_and_falling_value(rows, likeness)[places_in_row < NEIGHBOURS]
        rows, likeness = rows[best], likeness[best]
        return rows, people[best], likeness / np.bincount(rows, likeness)[rows]

    def _alike(self, requests: Requests, ticks: np.ndarray, links: _Links) -> tuple[np.ndarray, np.ndarray]:
        """The latest events of the most alike people, each weighing that person's share."""
        index = self._index
        rows, people, shares = self._nearest(links)
        groups = people * len(index.catalogue.domains) + requests.domain
        starts, ends = index.by_row_and_domain.before(groups, ticks[rows])
        neighbours, places = members(np.maximum(starts, ends - EVENTS_PER_NEIGHBOUR), ends)
        events = index.by_row_and_domain.events.take(places)
        are_candidates, cells = requests.candidates.find(rows.take(neighbours), index.items.take(events))
        neighbours, events = neighbours[are_candidates], events[are_candidates]
        ages = index.elapsed_at(requests.times)[rows].take(neighbours) - index.elapsed_of(events)
        weights = self._decays.take(ages, axis=1, mode="clip")
        weights *= (shares / FLOOR).astype(np.float32).take(neighbours)
        return cells, weights

    def _beside(self, requests: Requests, links: _Links) -> tuple[np.ndarray, np.ndarray]:
        """The events next to the links of the newest items: all of them, and those at about the same time."""
        index, span = self._index, requests.span
        newest = np.flatnonzero(links.steps_back < BESIDE_EVENTS)
        linked_events = links.events[newest]
        linked = links.starts[newest] + index.places_in_row.take(linked_events)
        starts = np.maximum(links.starts[newest], linked - BESIDE_REACH)
        ends = np.minimum(links.ends[newest], linked + BESIDE_REACH + 1)
        # For each event beside a link, which of the newest links that is.
        origins, places = members(starts, ends)
        events = index.by_row.events.take(places)
        items, distances = index.items.take(events), np.abs(places - linked.take(origins))
        in_domain = np.flatnonzero((items >= span.start) & (items < span.stop) & (distances > 0))
        rows = links.requests[newest].take(origins.take(in_domain))
        are_candidates, cells = requests.candidates.find(rows, items.take(in_domain))
        kept = in_domain[are_candidates]
        origins, events, distances = origins.take(kept), events.take(kept), distances.take(kept)

        decays = np.array(BESIDE_DECAYS)[:, None] ** np.arange(BESIDE_EVENTS) / BESIDE_FLOOR
        links_per_item = np.minimum(links.item_counts[newest], EVENTS_PER_ITEM)
        link_weights = (decays.take(links.steps_back[newest], axis=1) / links_per_item).astype(np.float32)
        weights = link_weights.take(origins, axis=1) / distances.astype(np.float32)
        gaps = np.abs(index.times.take(events) - index.times[linked_events].take(origins))
        weights[1] *= gaps < self._half_lives[0] * index.clock.step / 2
        return cells, weights


def _by_row_and_falling_value(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`np.lexsort([-values, rows])` in one quick sort. Positive 32-bit floats are in the order of their bits."""
    row_ends = (rows + 1) << 31
    return stable_order(row_ends - values.view(np.int32))
