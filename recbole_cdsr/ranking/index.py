"""The index of events: what signals may count, arranged to find what came before any moment."""

import threading
from typing import NamedTuple

import numpy as np

from recbole_cdsr.data.growing import GrowingColumns, spread
from recbole_cdsr.data.sequences import Catalogue, Sequences, offsets_of, ranges
from recbole_cdsr.data.splits import NEVER
from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.datasets.sorting import distinct, stable_order, starts_of_runs
from recbole_cdsr.ranking.clock import Clock
from recbole_cdsr.ranking.event_groups import EventGroups

NO_EVENT = -1
_ITEM, _DOMAIN, _ROW, _ROW_AND_DOMAIN = "item", "domain", "row", "row and domain"


class Version(NamedTuple):
    """How far the index had come, so that whoever keeps a count can ask what has changed since."""

    events: int
    revisions: int


class EventIndex:
    """An event is a position in `items`, `times` and `rows`. New ones come at the end, and none ever moves.

    Elapsed steps tell how long ago something was, with long silences cut short. With steps of 10, and silences of at
    most 3 steps:

        time      12  12  25  31  500  510
        elapsed    0   0   1   2    5    6

    At the time 40, 3 steps have elapsed.

    Several threads may read it at once. `rewrite` and `renumber` need it to themselves.
    """

    def __init__(self, sequences: Sequences, catalogue: Catalogue, clock: Clock) -> None:
        self.catalogue, self.clock = catalogue, clock
        self.first_times = sequences.first_times(catalogue.n_items)
        """Of each item id."""
        moments, ranks = np.unique(sequences.times, return_inverse=True)
        self._by_time: np.ndarray | None = stable_order(ranks).astype(np.int32)
        self._set_steps(distinct(moments // clock.step))
        self._people = GrowingColumns(user_ids=sequences.users)
        self._table = GrowingColumns(
            items=sequences.items,
            times=sequences.times,
            rows=sequences.rows,
            places=_places_in_rows(sequences),
            elapsed=self._elapsed_in_steps(moments // clock.step).astype(np.int32)[ranks],
        )
        if sequences.is_target is not None:
            self._table["is_target"] = sequences.is_target
        self._revised = GrowingColumns(items=np.empty(0, np.int64))
        self._groupings: dict[str, EventGroups] = {}
        self._keys: dict[str, np.ndarray] = {}
        self._taking_keys = threading.Lock()

    @property
    def items(self) -> np.ndarray:
        return self._table["items"]

    @property
    def times(self) -> np.ndarray:
        return self._table["times"]

    @property
    def is_target(self) -> np.ndarray | None:
        if "is_target" not in self._table:
            return None
        return self._table["is_target"]

    @property
    def rows(self) -> np.ndarray:
        """Each event's sequence."""
        return self._table["rows"]

    @property
    def user_ids(self) -> np.ndarray:
        """Each sequence's user."""
        return self._people["user_ids"]

    @property
    def places_in_row(self) -> np.ndarray:
        """For each event, how many of its row come before it in `by_row`."""
        return self._table["places"]

    @property
    def is_first_of_item(self) -> np.ndarray:
        """Marks each item's earliest event."""
        if "is_first_of_item" not in self._table:
            firsts = self._first_events(np.arange(self.catalogue.n_items))
            marks = np.zeros(len(self.items), dtype=bool)
            marks[firsts[firsts != NO_EVENT]] = True
            self._table["is_first_of_item"] = marks
        return self._table["is_first_of_item"]

    @property
    def repeat_gaps(self) -> np.ndarray:
        """For each event, the seconds since its row's previous event with the item. 0 where there is none."""
        if "repeat_gaps" not in self._table:
            events = self.by_row.events_of()
            gaps = np.zeros(len(self.items), dtype=np.float32)
            gaps[events] = self._repeat_gaps_of(events)
            self._table["repeat_gaps"] = gaps
        return self._table["repeat_gaps"]

    def elapsed_at(self, times: np.ndarray) -> np.ndarray:
        steps = times // self.clock.step
        previous = np.maximum(self._steps.searchsorted(steps) - 1, 0)
        steps_since = np.maximum(steps - self._steps[previous], 0)
        return self._elapsed[previous] + np.minimum(steps_since, self.clock.silence)

    def elapsed_of(self, events: np.ndarray) -> np.ndarray:
        return self._table["elapsed"].take(events).astype(np.int64)

    def first_ticks_from(self, elapsed: np.ndarray) -> np.ndarray:
        """The start of the first step that has an event, and at which at least so many steps have elapsed."""
        whole_steps = np.ceil(elapsed).astype(np.int64)  # a search for floats would convert the whole array
        places = self._elapsed.searchsorted(whole_steps)
        return np.where(places < len(self._steps), self._steps.take(places, mode="clip") * self.clock.step, NEVER)

    @property
    def by_item(self) -> EventGroups:
        return self._grouped(_ITEM, self.catalogue.n_items)

    @property
    def by_domain(self) -> EventGroups:
        return self._grouped(_DOMAIN, len(self.catalogue.domains))

    @property
    def by_row(self) -> EventGroups:
        return self._grouped(_ROW, len(self.user_ids))

    @property
    def by_row_and_domain(self) -> EventGroups:
        """The group of a row and a domain is row × the number of domains + domain."""
        return self._grouped(_ROW_AND_DOMAIN, len(self.user_ids) * len(self.catalogue.domains))

    def by_key(self, name: str, keys: np.ndarray) -> EventGroups:
        """Grouped by a number from 0 that each item id has, such as its category. `name` stands for these `keys`."""
        name = f"key {name}"
        with self._taking_keys:  # it may grow a grouping, which two readers must not do at once
            if keys is not self._keys.get(name):
                self._take_keys(name, keys)
        return self._groupings[name]

    @property
    def version(self) -> Version:
        return Version(len(self._table), len(self._revised))

    def added_since(self, version: Version, before: int) -> np.ndarray:
        """The events that have arrived since then, and are earlier than a time. Some may have been removed again."""
        return version.events + np.flatnonzero(self.times[version.events :] < before)

    def revised_since(self, version: Version) -> np.ndarray:
        """The item ids of which an event has been removed since then, or is no longer described as it was."""
        return distinct(self._revised["items"][version.revisions :])

    def is_same_before(self, time: int, version: Version) -> bool:
        """Whether nothing that is earlier than this time has changed since then."""
        if version == self.version:
            return True
        return version.revisions == len(self._revised) and not len(self.added_since(version, time))

    def make_room(self) -> None:
        """Do now what the first `rewrite` would do once, at a cost that follows all events."""
        nothing = np.empty(0, np.int64)
        self._stop_standing_still()
        self._table.reserve(1)
        for groups in self._groupings.values():
            groups.make_room(nothing, nothing)

    def rewrite(self, rows: np.ndarray, sequences: Sequences, events: np.ndarray) -> np.ndarray:
        """These distinct rows now have these sequences. A new row has the next free number.

        `events` says which event of the index each one of the sequences is, or NO_EVENT for a new one. It returns the
        same with the numbers that the new ones got. The cost follows these rows, and the events that a late one passes.
        """
        self._stop_standing_still()
        self._add_rows(rows, sequences.users)
        is_new = events == NO_EVENT
        held = self.by_row.events_of(rows)
        removed = held[:0] if len(held) == len(events) - is_new.sum() else np.setdiff1d(held, events)

        count = len(self._table)
        new = {"items": sequences.items, "times": sequences.times, "is_target": sequences.can_be_target}
        new["rows"] = rows.repeat(sequences.lengths)
        added = np.arange(count, count + is_new.sum())
        self._table.append(len(added), **{name: column[is_new] for name, column in new.items()})
        events = events.copy()
        events[is_new] = added
        self.places_in_row[events] = _places_in_rows(sequences)

        changed = np.append(removed, added)
        if not len(changed):
            return events
        items = self.items[changed]
        first_before = self._first_events(items)
        for name, groups in self._groupings.items():
            if len(removed):
                groups.remove(self._groups_of(name, removed), removed)
            if len(added):
                groups.add(self._groups_of(name, added), added)
        self._revise(removed)
        self._update_first_events(items, first_before)
        self._update_elapsed(added, removed)
        if "repeat_gaps" in self._table:
            gaps = self._repeat_gaps_of(events)
            self._revise(events[~is_new & (gaps != self.repeat_gaps[events])])
            self.repeat_gaps[events] = gaps
        return events

    def renumber(self, catalogue: Catalogue, new_ids: np.ndarray) -> None:
        """For a catalogue in which the item id i is `new_ids[i]`. Counts by item id hold no longer."""
        self.by_item.renumber(new_ids, catalogue.n_items)
        self._table["items"] = new_ids[self.items]
        self._revised["items"] = new_ids[self._revised["items"]]
        self.first_times = spread(self.first_times, new_ids, catalogue.n_items, NEVER)
        self._keys = {name: spread(keys, new_ids, catalogue.n_items) for name, keys in self._keys.items()}
        self.catalogue = catalogue

    def _groups_of(self, name: str, events: np.ndarray | slice) -> np.ndarray:
        """Under the grouping of this name."""
        if name == _ROW:
            return self.rows[events]
        items = self.items[events]
        if name == _ITEM:
            return items
        if name == _DOMAIN:
            return self.catalogue.item_domains[items]
        if name == _ROW_AND_DOMAIN:
            return self.rows[events] * len(self.catalogue.domains) + self.catalogue.item_domains[items]
        return self._keys[name][items]

    def _grouped(self, name: str, count: int) -> EventGroups:
        """Each grouping is made when it is first needed."""
        if name not in self._groupings:
            self._groupings[name] = self._new_groups(self._groups_of(name, slice(None)), count)
        return self._groupings[name]

    def _new_groups(self, groups: np.ndarray, count: int) -> EventGroups:
        by_time = self._by_time
        if by_time is None:
            events = self.by_row.events_of()
            by_time = events[self.times[events].argsort(kind="stable")]
        return EventGroups(self._table, groups, count, by_time)

    def _take_keys(self, name: str, keys: np.ndarray) -> None:
        """A grouping stays as long as the items that have events keep their keys."""
        count, earlier = int(keys.max()) + 1, self._keys.get(name)
        if earlier is not None and (keys == earlier)[self.first_times != NEVER].all():
            self._groupings[name].grow_to(count)
        else:
            self._groupings[name] = self._new_groups(keys[self.items], count)
        self._keys[name] = keys

    def _stop_standing_still(self) -> None:
        """A change needs three groupings, and outdates the order from which they are made most quickly."""
        if self._by_time is not None:
            _ = self.by_row, self.by_item, self.by_domain
            self._by_time = None

    def _add_rows(self, rows: np.ndarray, user_ids: np.ndarray) -> None:
        is_new = rows >= len(self.user_ids)
        if not is_new.any():
            return
        self._people.append(int(is_new.sum()))
        self.user_ids[rows[is_new]] = user_ids[is_new]
        self.by_row.grow_to(len(self.user_ids))
        if _ROW_AND_DOMAIN in self._groupings:
            self.by_row_and_domain.grow_to(len(self.user_ids) * len(self.catalogue.domains))

    def _revise(self, events: np.ndarray) -> None:
        if len(events):
            items = distinct(self.items[events])
            self._revised.append(len(items), items=items)

    def _first_events(self, items: np.ndarray) -> np.ndarray:
        starts, ends = self.by_item.starts[items], self.by_item.ends[items]
        firsts = np.full(len(items), NO_EVENT)
        firsts[ends > starts] = self.by_item.events[starts[ends > starts]]
        return firsts

    def _update_first_events(self, items: np.ndarray, earlier: np.ndarray) -> None:
        firsts = self._first_events(items)
        has_changed = firsts != earlier
        if not has_changed.any():
            return
        items, firsts, earlier = items[has_changed], firsts[has_changed], earlier[has_changed]
        self.first_times[items] = np.where(firsts == NO_EVENT, NEVER, self.times[firsts])
        earlier = earlier[earlier != NO_EVENT]
        self._revise(earlier)
        if "is_first_of_item" in self._table:
            self.is_first_of_item[earlier] = False
            self.is_first_of_item[firsts[firsts != NO_EVENT]] = True

    def _repeat_gaps_of(self, events: np.ndarray) -> np.ndarray:
        """Of whole rows, each in order."""
        keys = self.rows[events] * self.catalogue.n_items + self.items[events]
        order = stable_order(keys)
        repeats = np.flatnonzero(~starts_of_runs(keys[order]))
        times = self.times[events]
        gaps = np.zeros(len(keys), dtype=np.float32)
        gaps[order[repeats]] = (times[order[repeats]] - times[order[repeats - 1]]) / NANOSECONDS
        return gaps

    def _set_steps(self, steps: np.ndarray) -> None:
        """Those that have an event."""
        self._steps = steps
        self._elapsed = offsets_of(np.minimum(np.diff(steps), self.clock.silence))

    def _elapsed_in_steps(self, steps: np.ndarray) -> np.ndarray:
        return self._elapsed[self._steps.searchsorted(steps)]

    def _update_elapsed(self, added: np.ndarray, removed: np.ndarray) -> None:
        """An event in a long silence cuts it in two, and so moves all later events."""
        steps = self.times[added] // self.clock.step
        is_known = self._steps.take(self._steps.searchsorted(steps), mode="clip") == steps
        emptied = self._empty_among(self.times[removed] // self.clock.step) if len(removed) else removed
        if len(emptied) or not is_known.all():
            old_steps, old_elapsed = self._steps, self._elapsed
            stays = ~np.isin(old_steps, emptied)
            new_steps = distinct(np.append(old_steps[stays], steps))
            if not len(new_steps):  # nobody is left
                return
            self._set_steps(new_steps)
            moved = old_steps[stays][self._elapsed_in_steps(old_steps[stays]) != old_elapsed[stays]]
            if len(moved):
                later = self.by_domain.events[ranges(self._places_at(moved[:1])[0], self.by_domain.ends)]
                self._table["elapsed"][later] = self._elapsed_in_steps(self.times[later] // self.clock.step)
                self._revise(later)
        self._table["elapsed"][added] = self._elapsed_in_steps(steps)

    def _places_at(self, steps: np.ndarray) -> np.ndarray:
        """[steps, domains] where the events of each step start in `by_domain`."""
        domains = np.arange(len(self.catalogue.domains))
        times = (steps * self.clock.step).repeat(len(domains))
        return self.by_domain.before(np.tile(domains, len(steps)), times)[1].reshape(len(steps), -1)

    def _empty_among(self, steps: np.ndarray) -> np.ndarray:
        return steps[(self._places_at(steps) == self._places_at(steps + 1)).all(1)]


def _places_in_rows(sequences: Sequences) -> np.ndarray:
    first_of_row = sequences.offsets[:-1].repeat(sequences.lengths)
    return (np.arange(len(first_of_row)) - first_of_row).astype(np.int32)
