"""Which items belong together: those that the same people choose, and those whose text is alike.

Both are 0 unless the evidence is clear. Across domains most apparent ties are chance, so there it must be clearer.
"""

import numpy as np

from recbole_cdsr.data.sequences import members
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.datasets.sorting import distinct
from recbole_cdsr.ranking.index import EventIndex

# These bound the cost of an item, however popular it is or busy its people.
MOST_EVENTS, REACH = 512, 32
FEWEST_PEOPLE, FEWEST_PEOPLE_ACROSS = 2, 3
LEAST_COSINE, LEAST_COSINE_ACROSS, LEAST_COSINE_ACROSS_IF_NEW = 0.5, 0.9, 0.7
SURPRISE = 0.7
"""The least log-likelihood ratio, in logs of the number of items: among more items, more meet by chance."""
TEXT_SHARE = 0.2
"""Of a score that sums up both kinds of evidence."""


class RelatedItems:
    def __init__(self, index: EventIndex, text: ItemText | None, time: int) -> None:
        """Only the events before this time count."""
        self._index, self._text, self._time = index, text, time
        self._domains = index.catalogue.item_domains
        domains = np.arange(len(index.catalogue.domains))
        starts, ends = index.by_domain.before(domains, np.full(len(domains), time))
        self._all_events = int((ends - starts).sum())
        self._least_surprise = SURPRISE * np.log(max(int((index.first_times < time).sum()), 1))

    def chosen_with(self, item: int) -> tuple[np.ndarray, np.ndarray]:
        """Rising item ids, and how strongly each goes with this item, from 0 to 1.

        Of the item's people, it counts those who chose the other within `REACH` events of it, less the number that
        chance would give. That is scaled as a cosine is.
        """
        events = self._one_event_of_each_person(item)
        if len(events) < FEWEST_PEOPLE:
            return np.empty(0, np.int64), np.empty(0)
        choices = self._items_around(events)
        choices = choices[choices != item]
        others, both = np.unique(choices, return_counts=True)
        has_enough = both >= np.where(self._domains[others] == self._domains[item], FEWEST_PEOPLE, FEWEST_PEOPLE_ACROSS)
        others, both = others[has_enough], both[has_enough]
        counts = self._event_counts(others)
        expected = len(choices) * counts / self._all_events
        surprise = both * np.log(both / expected) - (both - expected)  # of a Poisson count
        is_clear = (both > expected) & (surprise > self._least_surprise)
        strengths = (both - expected) / len(events) * np.sqrt(self._event_counts(np.array([item])) / counts)
        return others[is_clear], np.minimum(strengths[is_clear], 1)

    def likeness(self, item: int, others: np.ndarray | slice, least: float = LEAST_COSINE) -> np.ndarray:
        """The cosine of the item's text with that of each of these item ids.

        `least` is the bar in its own domain. An item that is too new for its people to say anything has lower bars.
        """
        is_across = self._domains[others] != self._domains[item]
        if self._text is None:
            return np.zeros(len(is_across))
        least_across = LEAST_COSINE_ACROSS
        if self._event_counts(np.array([item]))[0] < FEWEST_PEOPLE_ACROSS:
            least, least_across = LEAST_COSINE, LEAST_COSINE_ACROSS_IF_NEW
        cosines = self._text.vectors[others] @ self._text.vectors[item]
        return np.where(cosines >= np.where(is_across, least_across, least), np.minimum(cosines, 1), 0)

    def _event_counts(self, items: np.ndarray) -> np.ndarray:
        starts, ends = self._index.by_item.before(items, np.full(len(items), self._time))
        return ends - starts

    def _one_event_of_each_person(self, item: int) -> np.ndarray:
        """Their latest with the item. A popular item's events are sampled evenly over its life."""
        index = self._index
        (start,), (end,) = index.by_item.before(np.array([item]), np.array([self._time]))
        stride = 1 + (end - start) // MOST_EVENTS
        latest_first = index.by_item.events[start:end][::-stride]
        return latest_first[np.unique(index.user_ids[index.rows[latest_first]], return_index=True)[1]]

    def _items_around(self, events: np.ndarray) -> np.ndarray:
        """The item ids that each event's person chose around it, once for each person."""
        index = self._index
        starts, ends = index.by_row.before(index.rows[events], np.full(len(events), self._time))
        own_places = starts + index.places_in_row[events]
        origins, places = members(np.maximum(starts, own_places - REACH), np.minimum(ends, own_places + REACH + 1))
        items = index.items[index.by_row.events[places]]
        return distinct(items * len(events) + origins) // len(events)
