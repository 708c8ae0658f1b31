"""What people with a like history have chosen lately, and what they chose around the same items."""

from dataclasses import dataclass

import numpy as np

from recbole_cdsr.data.sequences import members, ranges
from recbole_cdsr.signals.base import Evidence, Requests, SparseEvidence, sums_by_cell
from recbole_cdsr.signals.timeline import Timeline

# These bound a request's cost, however popular an item or busy a user.
HISTORY_EVENTS, EVENTS_PER_ITEM, NEIGHBOURS, EVENTS_PER_NEIGHBOUR = 20, 64, 192, 24
BESIDE_EVENTS, BESIDE_REACH = 6, 3
STEP_DECAY, FLOOR = 0.85, 0.02
BESIDE_DECAYS, BESIDE_FLOOR = (0.3, 0.7), 0.05


@dataclass(frozen=True)
class _Links:
    """Each is another person's earlier event with an item of a request's history."""

    requests: np.ndarray
    steps_back: np.ndarray  # of the item in the request's history
    item_events: np.ndarray  # before the request
    events: np.ndarray
    # That person's events before the request.
    firsts: np.ndarray
    ends: np.ndarray


class Neighbours:
    """log(1 + sum / floor) of five sums: `_alike` at three half-lives, and the two of `_beside`."""

    defaults = np.array([0.5, 0.1, 0.4, 0.1, 0.1])

    def __init__(self, timeline: Timeline) -> None:
        self.timeline, self.half_lives = timeline, timeline.clock.half_lives(3)
        events = timeline.by_sequence_and_domain.events
        self._theirs = np.column_stack([timeline.sequences.items[events], timeline.readings_of(events)]).astype(
            np.int32
        )

    def __call__(self, requests: Requests) -> Evidence:
        ticks = self.timeline.ticks(requests.times)
        links = self._links(requests, ticks)
        parts = self._alike(requests, ticks, links), self._beside(requests, links)
        # Marking cells is quicker than sorting them, and places that are never touched cost nothing.
        marks, places = (np.zeros(len(requests) * requests.width, dtype=kind) for kind in (bool, np.int32))
        marks[parts[0][0]] = marks[parts[1][0]] = True
        cells = np.flatnonzero(marks)
        places[cells] = np.arange(len(cells))
        sums = [
            np.bincount(found, each, len(cells))
            for own, weights in parts
            for found in [places[own].astype(np.intp)]
            for each in weights
        ]
        return SparseEvidence(cells, np.log1p(np.array(sums, dtype=np.float32)), requests.width)

    def _links(self, requests: Requests, ticks: np.ndarray) -> _Links:
        timeline, recent = self.timeline, np.flatnonzero(requests.steps_back < HISTORY_EVENTS)
        starts, ends = timeline.by_item.before(requests.histories.items[recent], ticks[requests.rows[recent]])
        source, places = members(np.maximum(starts, ends - EVENTS_PER_ITEM), ends)
        events, rows = timeline.by_item.events[places], requests.rows[recent[source]]
        others = np.flatnonzero(timeline.sequences.users[timeline.rows[events]] != requests.askers[rows])
        source, events, rows = source[others], events[others], rows[others]
        before = timeline.by_sequence.before(timeline.rows[events], ticks[rows])
        return _Links(rows, requests.steps_back[recent[source]], (ends - starts)[source], events, *before)

    def _alike(self, requests: Requests, ticks: np.ndarray, links: _Links) -> tuple[np.ndarray, np.ndarray]:
        """The latest events of the most alike people, each weighing that person's share of the likeness."""
        timeline, people = self.timeline, len(self.timeline.sequences)
        strength = STEP_DECAY**links.steps_back / np.sqrt(links.item_events * (links.ends - links.firsts))
        pairs, (likeness,) = sums_by_cell(links.requests * people + timeline.rows[links.events], strength[None])
        rows, neighbours = np.divmod(pairs, people)
        # Positive floats are in the order of their bits.
        best = np.argsort((rows << 32) - likeness.view(np.int32), kind="stable")[
            np.arange(len(rows)) - rows.searchsorted(rows) < NEIGHBOURS
        ]
        rows, neighbours, likeness = rows[best], neighbours[best], likeness[best]
        shares = likeness / np.bincount(rows, likeness)[rows]
        theirs, groups = timeline.by_sequence_and_domain, neighbours * len(timeline.catalogue.domains) + requests.domain
        starts, ends = theirs.before(groups, ticks[rows])
        starts, counts = (
            np.maximum(starts, ends - EVENTS_PER_NEIGHBOUR),
            np.minimum(ends - starts, EVENTS_PER_NEIGHBOUR),
        )
        items, readings = self._theirs.take(ranges(starts, ends), axis=0).T
        ages = (timeline.readings(requests.times)[rows].repeat(counts) - readings).astype(np.float32)
        weights = np.exp2(np.maximum(ages / -self.half_lives[:, None].astype(np.float32), -60))
        return requests.cells(rows, 0).repeat(counts) + items, weights * (shares / FLOOR).repeat(counts)

    def _beside(self, requests: Requests, links: _Links) -> tuple[np.ndarray, np.ndarray]:
        """The events next to the links of the newest items: all of them, and those at about the same time."""
        sequences, near = self.timeline.sequences, np.flatnonzero(links.steps_back < BESIDE_EVENTS)
        starts = np.maximum(links.firsts[near], links.events[near] - BESIDE_REACH)
        owners, events = members(starts, np.minimum(links.ends[near], links.events[near] + BESIDE_REACH + 1))
        link, items = near[owners], sequences.items[events]
        kept = (items >= requests.span.start) & (items < requests.span.stop) & (events != links.events[link])
        link, events, items = link[kept], events[kept], items[kept]
        shared, back = links.events[link], links.steps_back[link]
        closeness = 1 / (np.minimum(links.item_events[link], EVENTS_PER_ITEM) * np.abs(events - shared) * BESIDE_FLOOR)
        soon = (
            np.abs(sequences.times[events] - sequences.times[shared])
            < self.half_lives[0] * self.timeline.clock.step / 2
        )
        weights = closeness * np.array([BESIDE_DECAYS[0] ** back, BESIDE_DECAYS[1] ** back * soon])
        return requests.cells(links.requests[link], items), weights
