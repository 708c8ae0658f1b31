"""What people with a like history have chosen lately, and what they chose around the same items."""

from dataclasses import dataclass

import numpy as np
import torch

from recbole_cdsr.data.sequences import members, offsets_of
from recbole_cdsr.datasets.sorting import stable_order
from recbole_cdsr.signals.base import JoinedEvidence, Requests, SparseEvidence, summed_in_place, sums_by_key
from recbole_cdsr.signals.timeline import Timeline

# These bound a request's cost, however popular an item or busy a user.
HISTORY_EVENTS, EVENTS_PER_ITEM, NEIGHBOURS, EVENTS_PER_NEIGHBOUR = 20, 64, 192, 24
BESIDE_EVENTS, BESIDE_REACH = 6, 3
STEP_DECAY, FLOOR = 0.85, 0.02
BESIDE_DECAYS, BESIDE_FLOOR = (0.3, 0.7), 0.05
_MOST_HALVINGS = 60


@dataclass(frozen=True)
class _Links:
    """Each is another person's earlier event with an item of a request's history."""

    requests: np.ndarray
    steps_back: np.ndarray  # of the item in the request's history
    item_events: np.ndarray  # before the request
    events: np.ndarray
    people: np.ndarray
    # That person's events before the request.
    firsts: np.ndarray
    ends: np.ndarray


class Neighbours:
    """log(1 + sum / floor) of five sums: `_alike` at three half-lives, and the two of `_beside`."""

    defaults = np.array([0.5, 0.1, 0.4, 0.1, 0.1])

    def __init__(self, timeline: Timeline) -> None:
        self.timeline, self.half_lives = timeline, timeline.clock.half_lives(3)
        events = timeline.by_sequence_and_domain.events
        self._items = timeline.sequences.items.take(events).astype(np.int32)
        self._readings = timeline.readings_of(events)
        ages = np.arange(min(self._readings.max() + timeline.clock.silence, _MOST_HALVINGS * self.half_lives[-1]) + 1)
        halvings = ages.astype(np.float32) / self.half_lives[:, None].astype(np.float32)
        self._decays = np.exp2(-np.minimum(halvings, _MOST_HALVINGS))

    def __call__(self, requests: Requests) -> JoinedEvidence:
        ticks = self.timeline.ticks(requests.times)
        links, parts = self._links(requests, ticks), []
        for cells, weights in (self._alike(requests, ticks, links), self._beside(requests, links)):
            sums = torch.from_numpy(summed_in_place(cells, weights, requests))
            parts.append(SparseEvidence(cells, sums.log1p_().numpy(), requests.width))
        return JoinedEvidence([*parts])

    def _links(self, requests: Requests, ticks: np.ndarray) -> _Links:
        timeline, recent = self.timeline, np.flatnonzero(requests.steps_back < HISTORY_EVENTS)
        rows = requests.rows[recent]
        starts, ends = timeline.by_item.before(requests.histories.items[recent], ticks[rows])
        source, places = members(np.maximum(starts, ends - EVENTS_PER_ITEM), ends)
        events = timeline.by_item.events.take(places).astype(np.intp)
        people = timeline.rows.take(events)
        others = np.flatnonzero(timeline.sequences.users.take(people) != requests.askers[rows].take(source))
        source, events, people = source[others], events[others], people[others]
        rows, back = rows[source], requests.steps_back[recent][source]
        return _Links(
            rows, back, (ends - starts)[source], events, people, *timeline.by_sequence.before(people, ticks[rows])
        )

    def _nearest(self, links: _Links) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each request's most alike people: the request, the person, and that one's share of the likeness."""
        bits, decays = len(self.timeline.sequences).bit_length(), STEP_DECAY ** np.arange(HISTORY_EVENTS)
        strength = decays[links.steps_back] / np.sqrt(links.item_events * (links.ends - links.firsts))
        pairs, likeness = sums_by_key(links.requests << bits | links.people, strength)
        rows, people = pairs >> bits, pairs & (1 << bits) - 1
        places = np.arange(len(rows)) - offsets_of(np.bincount(rows))[rows]
        # Positive floats are in the order of their bits.
        best = stable_order((rows + 1 << 31) - likeness.view(np.int32))[places < NEIGHBOURS]
        rows, likeness = rows[best], likeness[best]
        return rows, people[best], likeness / np.bincount(rows, likeness)[rows]

    def _alike(self, requests: Requests, ticks: np.ndarray, links: _Links) -> tuple[np.ndarray, np.ndarray]:
        """The latest events of the most alike people, each weighing that person's share."""
        timeline, (rows, people, shares) = self.timeline, self._nearest(links)
        groups = people * len(timeline.catalogue.domains) + requests.domain
        starts, ends = timeline.by_sequence_and_domain.before(groups, ticks[rows])
        owners, places = members(np.maximum(starts, ends - EVENTS_PER_NEIGHBOUR), ends)
        kept, cells = requests.candidates.find(rows.take(owners), self._items.take(places))
        owners = owners[kept]
        ages = timeline.readings(requests.times)[rows].take(owners) - self._readings.take(places[kept])
        weights = self._decays.take(ages, axis=1, mode="clip")
        weights *= (shares / FLOOR).astype(np.float32).take(owners)
        return cells, weights

    def _beside(self, requests: Requests, links: _Links) -> tuple[np.ndarray, np.ndarray]:
        """The events next to the links of the newest items: all of them, and those at about the same time."""
        sequences, near = self.timeline.sequences, np.flatnonzero(links.steps_back < BESIDE_EVENTS)
        shared = links.events[near]
        starts = np.maximum(links.firsts[near], shared - BESIDE_REACH)
        owners, events = members(starts, np.minimum(links.ends[near], shared + BESIDE_REACH + 1))
        items, distances = sequences.items.take(events), np.abs(events - shared.take(owners))
        inside = np.flatnonzero((items >= requests.span.start) & (items < requests.span.stop) & (distances > 0))
        kept, cells = requests.candidates.find(links.requests[near].take(owners.take(inside)), items.take(inside))
        owners, events, distances = (each.take(inside[kept]) for each in (owners, events, distances))
        decays = np.array(BESIDE_DECAYS)[:, None] ** np.arange(BESIDE_EVENTS) / BESIDE_FLOOR
        weights = decays.take(links.steps_back[near], axis=1) / np.minimum(links.item_events[near], EVENTS_PER_ITEM)
        weights = weights.astype(np.float32).take(owners, axis=1) / distances.astype(np.float32)
        gaps = np.abs(sequences.times.take(events) - sequences.times[shared].take(owners))
        weights[1] *= gaps < self.half_lives[0] * self.timeline.clock.step / 2
        return cells, weights
