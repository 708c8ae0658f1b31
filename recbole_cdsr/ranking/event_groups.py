"""The index's events by group, such as by item, with a search for those before a time."""

import numpy as np

from recbole_cdsr.data.growing import GrowingColumns, Slabs
from recbole_cdsr.data.sequences import members, offsets_of, ranges
from recbole_cdsr.datasets.sorting import stable_order, starts_of_runs
from recbole_cdsr.datasets.strays import NO_TIME

# A key has a group's start in its high bits, and a time to about half a second in its low ones.
_TIME_BITS = 35
_LAST_TIME_KEY = 2**_TIME_BITS - 1
_FEW_SEARCHES = 512


def _keys_of(starts: np.ndarray, times: np.ndarray) -> np.ndarray:
    coarse_times = (times >> (64 - _TIME_BITS)) + 2 ** (_TIME_BITS - 1)
    return (starts << _TIME_BITS) | coarse_times


class EventGroups:
    """A group's events are `events[starts[group]:ends[group]]`, in order of time, and then of row and place in the row.

    Each has a key. The keys rise through all groups and the spare room between them, so one search serves any groups.
    """

    def __init__(self, table: GrowingColumns, groups: np.ndarray, count: int, by_time: np.ndarray) -> None:
        """`table` has the index's columns, and `groups` each event's group. `by_time` has the events in order."""
        self._table = table
        groups = groups.take(by_time)
        sizes = np.bincount(groups, minlength=count)
        offsets = offsets_of(sizes)
        events = by_time.take(stable_order(groups))
        keys = _keys_of(offsets[:-1].repeat(sizes), table["times"].take(events))
        self._slabs = Slabs(offsets, events=events, keys=keys)
        self._latest = GrowingColumns(times=self._last_times(np.arange(count)))

    def __len__(self) -> int:
        return len(self._slabs)

    @property
    def events(self) -> np.ndarray:
        """What lies between the groups means nothing."""
        return self._slabs.columns["events"]

    @property
    def starts(self) -> np.ndarray:
        return self._slabs.starts

    @property
    def ends(self) -> np.ndarray:
        return self._slabs.ends

    def events_of(self, groups: np.ndarray | slice = slice(None)) -> np.ndarray:
        """One group after another."""
        return self.events[self._slabs.places(groups)]

    def before(self, groups: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each group's events before its time start and end in `events`."""
        starts, ends = self.starts[groups], self.ends[groups]
        has_later_events = (times <= self._latest["times"][groups]).nonzero()[0]
        if len(has_later_events):
            ends[has_later_events] = self._first_from(starts[has_later_events], times[has_later_events])
        return starts, ends

    def _first_from(self, starts: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The place of the first event at or after each time, in groups that have one."""
        all_keys, event_times = self._slabs.columns["keys"][: self._slabs.used], self._table["times"]
        keys = _keys_of(starts, times)
        if len(keys) <= _FEW_SEARCHES:
            places = all_keys.searchsorted(keys)
        else:
            order = keys.argsort()  # searches that are in order stay in the processor's cache
            places = np.empty(len(keys), np.int64)
            places[order] = all_keys.searchsorted(keys[order])
        # A key cannot tell the events of one half second apart.
        unsure = (all_keys.take(places) == keys).nonzero()[0]
        if len(unsure):
            unsure = unsure[event_times.take(self.events.take(places[unsure])) < times[unsure]]
        if len(unsure):
            low, high = places[unsure], all_keys.searchsorted(keys[unsure], side="right")
            while (is_open := low < high).any():
                middle = np.where(is_open, (low + high) // 2, low - 1)
                is_earlier = event_times.take(self.events.take(middle)) < times[unsure]
                low, high = np.where(is_earlier, middle + 1, low), np.where(is_earlier, high, middle)
            places[unsure] = low
        return places

    def grow_to(self, count: int) -> None:
        """To at least so many groups."""
        missing = count - len(self)
        if missing > 0:
            self._slabs.add_groups(missing)
            self._latest.append(missing, times=NO_TIME)

    def renumber(self, new_numbers: np.ndarray, count: int) -> None:
        """The group g becomes `new_numbers[g]`, of so many groups."""
        self._slabs.renumber(new_numbers, count)
        self._latest["times"] = self._last_times(np.arange(count))

    def make_room(self, groups: np.ndarray, more: np.ndarray) -> None:
        """For so many more events in each of these distinct groups."""
        slabs = self._slabs
        moved = slabs.make_room(groups, slabs.sizes(groups) + more)
        if len(moved):
            keys, places = slabs.columns["keys"], slabs.places(moved)
            starts = slabs.starts[moved].repeat(slabs.sizes(moved))
            keys[places] = (starts << _TIME_BITS) | (keys[places] & _LAST_TIME_KEY)
            self._mark_spare_room(moved, slabs.limits[moved])

    def add(self, groups: np.ndarray, events: np.ndarray) -> None:
        """`groups` has the group of each event."""
        table, slabs = self._table, self._slabs
        times = table["times"][events]
        order = np.lexsort([table["places"][events], table["rows"][events], times, groups])
        groups, events, times = groups[order], events[order], times[order]
        firsts = starts_of_runs(groups).nonzero()[0]
        touched, lasts = groups[firsts], np.append(firsts[1:], len(groups)) - 1
        counts = lasts + 1 - firsts
        self.make_room(touched, counts)
        last_times = self._latest["times"][touched]
        if (times[firsts] > last_times).all():
            ends = slabs.ends[touched]
            self._put(ranges(ends, ends + counts), groups, events)
        else:
            self._splice(groups, events, times, adding=True)
        slabs.ends[touched] += counts
        self._latest["times"][touched] = np.maximum(last_times, times[lasts])

    def remove(self, groups: np.ndarray, events: np.ndarray) -> None:
        times = self._table["times"][events]
        order = np.lexsort([times, groups])
        touched, counts = np.unique(groups, return_counts=True)
        self.make_room(touched, np.zeros_like(counts))
        self._splice(groups[order], events[order], times[order], adding=False)
        old_ends = self.ends[touched]
        self.ends[touched] -= counts
        self._mark_spare_room(touched, old_ends)
        self._latest["times"][touched] = self._last_times(touched)

    def _splice(self, groups: np.ndarray, events: np.ndarray, times: np.ndarray, adding: bool) -> None:
        """The events are in order. Each tie that they join or leave is written anew, and what follows it shifts.

        A tie is a group's events of one time, which may be none so far.
        """
        table = self._table
        starts_tie = starts_of_runs(groups) | starts_of_runs(times)
        own_ties = starts_tie.cumsum() - 1
        groups, times = groups[starts_tie], times[starts_tie]
        lefts, rights = self.before(groups, times)[1], self.before(groups, times + 1)[1]
        ties, places = members(lefts, rights)
        tied = self.events[places]
        if adding:
            ties, tied = np.append(ties, own_ties), np.append(tied, events)
            kept = np.lexsort([table["places"][tied], table["rows"][tied], ties])
        else:
            kept = np.flatnonzero(~np.isin(tied, events))

        growth = np.bincount(own_ties) if adding else -np.bincount(own_ties)
        starts_group = starts_of_runs(groups)
        earlier_growth = growth.cumsum() - growth
        earlier_growth -= earlier_growth[starts_group][starts_group.cumsum() - 1]
        ends_group = np.append(starts_group[1:], True)
        next_lefts = np.where(ends_group, self.ends[groups], np.append(lefts[1:], 0))
        self._slabs.shift(rights, next_lefts, earlier_growth + growth)
        self._put(ranges(lefts + earlier_growth, rights + earlier_growth + growth), groups[ties[kept]], tied[kept])

    def _put(self, places: np.ndarray, groups: np.ndarray, events: np.ndarray) -> None:
        self.events[places] = events
        self._slabs.columns["keys"][places] = _keys_of(self.starts[groups], self._table["times"][events])

    def _mark_spare_room(self, groups: np.ndarray, up_to: np.ndarray) -> None:
        owners, places = members(self.ends[groups], up_to)
        self._slabs.columns["keys"][places] = (self.starts[groups][owners] << _TIME_BITS) | _LAST_TIME_KEY

    def _last_times(self, groups: np.ndarray) -> np.ndarray:
        times = np.full(len(groups), NO_TIME)
        has_events = self._slabs.sizes(groups) > 0
        times[has_events] = self._table["times"][self.events[self.ends[groups[has_events]] - 1]]
        return times
