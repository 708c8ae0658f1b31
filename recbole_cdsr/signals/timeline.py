"""The events that signals may count, arranged to find what came before any moment."""

from functools import cached_property

import numpy as np

from recbole_cdsr.data.sequences import Catalogue, Sequences, offsets_of
from recbole_cdsr.datasets.sorting import stable_order
from recbole_cdsr.signals.clock import Clock


class Grouped:
    """Events by group, each group in order of time. `events` are their positions in the timeline's sequences."""

    def __init__(self, groups: np.ndarray, count: int, in_time: np.ndarray, ticks: np.ndarray, tick_count: int) -> None:
        """`in_time` has all the events in order of time."""
        sizes = np.bincount(groups, minlength=count)
        self.stride, self.offsets = tick_count + 1, offsets_of(sizes)
        self.events = in_time.take(stable_order(groups.take(in_time)))
        self.keys = (np.arange(count) * self.stride).repeat(sizes)
        self.keys += ticks.take(self.events)
        self._last_ticks = np.where(sizes > 0, ticks[self.events[self.offsets[1:] - 1]], -1)

    def before(self, groups: np.ndarray, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each group's events before its tick start and end in `events`."""
        starts, ends = self.offsets[groups], self.offsets[groups + 1]
        if len(searched := np.flatnonzero(ticks <= self._last_ticks[groups])):
            keys = groups[searched] * self.stride + ticks[searched]
            order = stable_order(keys)  # searches that are in order stay in the processor's cache
            ends[searched[order]] = self.keys.searchsorted(keys[order])
        return starts, ends


class Timeline:
    """A tick is the place of a time among the distinct times, so that a group and a time make one sortable number.

    A reading is what the clock shows: the steps gone by, with long silences cut short.
    """

    def __init__(self, sequences: Sequences, catalogue: Catalogue, clock: Clock) -> None:
        self.sequences, self.catalogue, self.clock, self.rows = sequences, catalogue, clock, sequences.rows
        self.moments, self._ticks = np.unique(sequences.times, return_inverse=True)
        self._in_time = stable_order(self._ticks).astype(np.int32)
        self._ticks = self._ticks.astype(np.int32)
        self._steps = self.moments // clock.step
        self._readings = offsets_of(np.minimum(np.diff(self._steps), clock.silence))

    def ticks(self, times: np.ndarray) -> np.ndarray:
        """An event is strictly before a time exactly if its tick is lower."""
        return self.moments.searchsorted(times)

    def readings(self, times: np.ndarray) -> np.ndarray:
        last = np.maximum(self.ticks(times) - 1, 0)
        return self._readings[last] + np.clip(times // self.clock.step - self._steps[last], 0, self.clock.silence)

    def readings_of(self, events: np.ndarray) -> np.ndarray:
        return self._readings[self._ticks[events]]

    def ticks_from(self, readings: np.ndarray) -> np.ndarray:
        """The first tick with at least this reading."""
        return self._readings.searchsorted(np.ceil(readings).astype(np.int64))  # a float would have them all converted

    def _grouped(self, groups: np.ndarray, count: int) -> Grouped:
        return Grouped(groups, count, self._in_time, self._ticks, len(self.moments))

    @cached_property
    def by_item(self) -> Grouped:
        return self._grouped(self.sequences.items, self.catalogue.n_items)

    @cached_property
    def is_first(self) -> np.ndarray:
        """Marks one event of each item, at its earliest time."""
        marks, offsets = np.zeros(len(self.rows), dtype=bool), self.by_item.offsets
        marks[self.by_item.events[offsets[:-1][np.diff(offsets) > 0]]] = True
        return marks

    @cached_property
    def first_times(self) -> np.ndarray:
        return self.sequences.first_times(self.catalogue.n_items)

    @cached_property
    def by_domain(self) -> Grouped:
        return self._grouped(self.catalogue.item_domains[self.sequences.items], len(self.catalogue.domains))

    @cached_property
    def by_sequence(self) -> Grouped:
        return self._grouped(self.rows, len(self.sequences))

    @cached_property
    def by_sequence_and_domain(self) -> Grouped:
        count = len(self.catalogue.domains)
        groups = self.rows * count + self.catalogue.item_domains[self.sequences.items]
        return self._grouped(groups, len(self.sequences) * count)
