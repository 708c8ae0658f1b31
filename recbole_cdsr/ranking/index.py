"""The index of events: what signals may count, arranged to find what came before any moment."""

from functools import cached_property

import numpy as np

from recbole_cdsr.data.sequences import Catalogue, Sequences, offsets_of
from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.datasets.sorting import stable_order, starts_of_runs
from recbole_cdsr.ranking.clock import Clock


class EventGroups:
    """The index's events by group, such as by item. `events` has one group after another, each in order of time."""

    def __init__(self, groups: np.ndarray, count: int, by_time: np.ndarray, ticks: np.ndarray, tick_count: int) -> None:
        """`groups` and `ticks` are those of each event. `by_time` has all the events in order of time."""
        sizes = np.bincount(groups, minlength=count)
        self.offsets = offsets_of(sizes)
        self.events = by_time.take(stable_order(groups.take(by_time)))
        # A group and a tick make one rising number, so that one search finds both.
        self._stride = tick_count + 1
        self._keys = (np.arange(count) * self._stride).repeat(sizes)
        self._keys += ticks.take(self.events)
        self._last_ticks = np.where(sizes > 0, ticks[self.events[self.offsets[1:] - 1]], -1)

    def before(self, groups: np.ndarray, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each group's events before its tick start and end in `events`."""
        starts, ends = self.offsets[groups], self.offsets[groups + 1]
        has_later_events = np.flatnonzero(ticks <= self._last_ticks[groups])
        if len(has_later_events):
            keys = groups[has_later_events] * self._stride + ticks[has_later_events]
            order = stable_order(keys)  # searches that are in order stay in the processor's cache
            ends[has_later_events[order]] = self._keys.searchsorted(keys[order])
        return starts, ends


class EventIndex:
    """An event is a position in `items`, `times` and `rows`. A user's events are next to each other, in order.

    Time has two measures here. A tick numbers the distinct times, and tells what came before a request. Elapsed steps
    tell how long before, with long silences cut short. With steps of 10, and silences of at most 3 steps:

        time      12  12  25  31  500  510
        tick       0   0   1   2    3    4
        elapsed    0   0   1   2    5    6

    A request at the time 40 has the tick 3, so the first four events are before it. Its elapsed steps are 3.
    """

    def __init__(self, sequences: Sequences, catalogue: Catalogue, clock: Clock) -> None:
        self.catalogue, self.clock = catalogue, clock
        self.items, self.times, self.is_target = sequences.items, sequences.times, sequences.is_target
        self.rows = sequences.rows
        """Each event's sequence."""
        self.user_ids = sequences.users
        """Each sequence's user."""
        self.first_times = sequences.first_times(catalogue.n_items)
        """Of each item id."""
        self._moments, ticks = np.unique(sequences.times, return_inverse=True)
        self._by_time = stable_order(ticks).astype(np.int32)
        self._ticks = ticks.astype(np.int32)
        self._steps = self._moments // clock.step
        self._elapsed = offsets_of(np.minimum(np.diff(self._steps), clock.silence))
        self._by_key: dict[str, EventGroups] = {}

    def ticks(self, times: np.ndarray) -> np.ndarray:
        """An event is strictly before a time exactly if its tick is lower."""
        return self._moments.searchsorted(times)

    def elapsed_at(self, times: np.ndarray) -> np.ndarray:
        previous = np.maximum(self.ticks(times) - 1, 0)
        steps_since = times // self.clock.step - self._steps[previous]
        return self._elapsed[previous] + np.clip(steps_since, 0, self.clock.silence)

    def elapsed_of(self, events: np.ndarray) -> np.ndarray:
        return self._elapsed[self._ticks[events]]

    def first_ticks_from(self, elapsed: np.ndarray) -> np.ndarray:
        """The first tick at which at least so many steps have elapsed."""
        whole_steps = np.ceil(elapsed).astype(np.int64)  # a search for floats would convert the whole array
        return self._elapsed.searchsorted(whole_steps)

    @cached_property
    def places_in_row(self) -> np.ndarray:
        """For each event, how many of its row come before it in `by_row`."""
        return (np.arange(len(self.rows)) - self.by_row.offsets[self.rows]).astype(np.int32)

    @cached_property
    def is_first_of_item(self) -> np.ndarray:
        """Marks each item's earliest event."""
        offsets = self.by_item.offsets
        starts = offsets[:-1][np.diff(offsets) > 0]
        marks = np.zeros(len(self.items), dtype=bool)
        marks[self.by_item.events[starts]] = True
        return marks

    @cached_property
    def repeat_gaps(self) -> np.ndarray:
        """For each event, the seconds since its row's previous event with the item. 0 where there is none."""
        keys = self.rows * self.catalogue.n_items + self.items
        order = stable_order(keys)
        repeats = np.flatnonzero(~starts_of_runs(keys[order]))
        gaps = np.zeros(len(keys), dtype=np.float32)
        gaps[order[repeats]] = (self.times[order[repeats]] - self.times[order[repeats - 1]]) / NANOSECONDS
        return gaps

    def by_key(self, name: str, keys: np.ndarray) -> EventGroups:
        """Grouped by a number from 0 that each item id has, such as its category. `name` stands for these `keys`."""
        if name not in self._by_key:
            self._by_key[name] = self._grouped(keys[self.items], int(keys.max()) + 1)
        return self._by_key[name]

    @cached_property
    def by_item(self) -> EventGroups:
        return self._grouped(self.items, self.catalogue.n_items)

    @cached_property
    def by_domain(self) -> EventGroups:
        return self._grouped(self.catalogue.item_domains[self.items], len(self.catalogue.domains))

    @cached_property
    def by_row(self) -> EventGroups:
        return self._grouped(self.rows, len(self.user_ids))

    @cached_property
    def by_row_and_domain(self) -> EventGroups:
        """The group of a row and a domain is row × the number of domains + domain."""
        domain_count = len(self.catalogue.domains)
        groups = self.rows * domain_count + self.catalogue.item_domains[self.items]
        return self._grouped(groups, len(self.user_ids) * domain_count)

    def _grouped(self, groups: np.ndarray, count: int) -> EventGroups:
        return EventGroups(groups, count, self._by_time, self._ticks, len(self._moments))
