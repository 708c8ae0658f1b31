"""A data set's events, split into training sequences and held-out targets."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.data.sequences import Catalogue, Sequences, members, offsets_of, ranges
from recbole_cdsr.datasets.atomic import CONTEXT, SPLITS, TEST, TRAIN, VALID, Tables
from recbole_cdsr.datasets.event_types import is_target
from recbole_cdsr.datasets.sorting import distinct
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.item_files import NO_LAUNCH
from recbole_cdsr.ingest.times import parse_moment

_YEAR, _FEW_STRAYS, _EVENTS_FOR_EACH_STRAY = 366 * 86_400 * 10**9, 3, 1000


def _sequences_of(tables: Tables) -> Sequences:
    events = tables.events
    starts = np.flatnonzero(np.diff(events.get("sequence", events["user"]), prepend=-1))
    # User and item ids start at 1, as in RecBole.
    return Sequences(
        events["item"].to_numpy(np.int64) + 1,
        events["time"].to_numpy(np.int64),
        np.append(starts, len(events)),
        events["user"].to_numpy(np.int64)[starts] + 1,
        is_target=is_target(events["event"].to_numpy(), tables.manifest) if "event" in events else None,
    )


def _last_two_held_out(sequences: Sequences) -> np.ndarray:
    """The roles under leave-one-out, which holds out the last two targets of whoever has an event before them."""
    roles, targets = np.full(len(sequences.items), TRAIN, dtype=np.int8), np.flatnonzero(sequences.can_be_target)
    bounds = targets.searchsorted(sequences.offsets)
    rows = np.flatnonzero(np.diff(bounds) >= 2)
    valid, test, starts = targets[bounds[rows + 1] - 2], targets[bounds[rows + 1] - 1], sequences.offsets[rows]
    cuts = valid
    if len(targets) < len(roles):  # a view in the very moment of a purchase gives it away
        moments = np.flatnonzero(
            np.diff(sequences.times, prepend=-1).astype(bool) | np.diff(sequences.rows, prepend=-1)
        )
        cuts = moments[moments.searchsorted(valid, side="right") - 1]
    held = valid > starts
    roles[ranges(cuts[held], sequences.offsets[rows[held] + 1])] = CONTEXT
    roles[valid[held]], roles[test[held]] = VALID, TEST
    return roles


def _roles_of(tables: Tables, sequences: Sequences, split: Any) -> np.ndarray:
    """What each event is for, as an index in SPLITS."""
    roles = np.full(len(tables.events), TRAIN, dtype=np.int8)
    if split == "none":
        return roles
    if split == "given":
        if "split" not in tables.events:
            raise CDSRError("eval_args.split is 'given', but this data set was not built from ready-made splits.")
        return tables.events["split"].to_numpy(np.int8)
    if "sequence" in tables.events:
        raise CDSRError("This data set is made of overlapping windows, so any split but its given one would leak.")
    if split == "leave_one_out":
        return _last_two_held_out(sequences)
    valid_from, test_from = (parse_moment(date) for date in split["TS"])
    if valid_from >= test_from:
        raise CDSRError(f"The first date of a time split must be before the second: {', '.join(split['TS'])}.")
    times = tables.events["time"].to_numpy()
    roles[times >= valid_from], roles[times >= test_from] = VALID, TEST
    return roles


def shuffled(groups: np.ndarray, most: int, seed: int) -> np.ndarray:
    """The indices in a fixed random order, with only the first so many of each group."""
    order = np.random.default_rng(seed).permutation(len(groups))
    return order[pd.Series(order).groupby(groups[order]).cumcount() < most]


@dataclass(frozen=True)
class Targets:
    """Held-out events. Target `i` is event `positions[i]` of `visible`, in sequence `rows[i]`."""

    split: str
    visible: Sequences
    rows: np.ndarray
    positions: np.ndarray
    item_domains: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: np.ndarray) -> "Targets":
        return replace(self, rows=self.rows[indices], positions=self.positions[indices])

    @cached_property
    def items(self) -> np.ndarray:
        return self.visible.items[self.positions]

    @cached_property
    def users(self) -> np.ndarray:
        return self.visible.users[self.rows]

    @cached_property
    def history_lengths(self) -> np.ndarray:
        return self.positions - self.visible.offsets[self.rows]

    @cached_property
    def times(self) -> np.ndarray:
        return self.visible.times[self.positions]

    def histories(self, indices: np.ndarray, reach: int | None = None) -> Sequences:
        """Everything before each of these targets.

        With `reach`, a long history keeps only what scoring needs: its latest so many events, as many of the target's
        domain, and the first event with each item of that domain. Whole, one user's histories would add up to the
        square of their events.
        """
        rows, ends = self.rows[indices], self.positions[indices]
        starts = self.visible.offsets[rows]
        if reach is None or (ends - starts).max(initial=0) <= 2 * reach:
            return self.visible.cut(rows, starts, ends)
        size, is_long = len(self.visible.items), ends - starts > 2 * reach
        owners, events = ([each] for each in members(np.where(is_long, ends - reach, starts), ends))
        base, long = self.item_domains[self.items[indices]] * size, np.flatnonzero(is_long)
        for keys, limit in zip(self._by_domain(np.unique(rows[long])), (reach, size), strict=True):
            high = keys.searchsorted((base + ends)[long])
            low = np.maximum(keys.searchsorted((base + starts)[long]), high - limit)
            owner, places = members(low, high)
            owners.append(long[owner])
            events.append(keys[places] % size)
        owner, event = np.divmod(distinct(np.concatenate(owners) * size + np.concatenate(events)), size)
        return self.visible.select(event, offsets_of(np.bincount(owner, minlength=len(rows))), self.visible.users[rows])

    def _by_domain(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sorted keys of domain and position: of these rows' events, and of each row's first with an item."""
        own, offsets = self.visible.take(rows), self.visible.offsets
        keys = self.item_domains[own.items] * len(self.visible.items) + ranges(offsets[rows], offsets[rows + 1])
        return np.sort(keys), np.sort(keys[~own.repeats()])


class SplitEvents:
    """The events under one value of `eval_args.split`. It needs no model and no Config."""

    def __init__(self, tables: Tables, split: Any) -> None:
        self.tables, self.catalogue, self.sequences = tables, Catalogue(tables), _sequences_of(tables)
        self.roles = _roles_of(tables, self.sequences, split)
        self.event_types: list[str] = []
        """By their numbers in `Sequences.types`. Those of training come first, so that no later one moves them."""
        if "event" in tables.events:
            codes, names = tables.events["event"].to_numpy(), tables.manifest["event_types"]
            order = np.argsort(np.bincount(codes[self.roles == TRAIN], minlength=len(names)) == 0, kind="stable")
            self.event_types, self.type_numbers = [names[code] for code in order], order.argsort().astype(np.int8)
            self.sequences = replace(self.sequences, types=self.type_numbers[codes])
        self.train = self.sequences.keep(self.roles == TRAIN)

    @cached_property
    def popularity(self) -> np.ndarray:
        """The number of training events of each item id."""
        return np.bincount(self.train.items, minlength=self.catalogue.n_items)

    @cached_property
    def last_time(self) -> int:
        """Of the latest event. A few that come over a year after all others are mistakes, and are passed over."""
        times = self.sequences.times
        count = min(len(times), 1 + max(_FEW_STRAYS, len(times) // _EVENTS_FOR_EACH_STRAY))
        latest = np.sort(np.partition(times, -count)[-count:])
        return int(latest[np.argmax(np.append(np.diff(latest) > _YEAR, True))])

    @cached_property
    def exists_after(self) -> np.ndarray:
        """For each item id, the last moment at which it is not yet a candidate.

        That is just before its launch, or else its first event, held-out ones included. Once all events are past,
        every listed item exists.
        """
        times = self.sequences.first_times(self.catalogue.n_items)
        times[times == NO_LAUNCH] = self.last_time
        if "available_from" in self.tables.items:
            launches = self.tables.items["available_from"].to_numpy()
            times[1:] = np.where(launches == NO_LAUNCH, times[1:], launches - 1)
        return times

    def targets(self, split: str) -> Targets:
        role = SPLITS.index(split)
        # A ready-made split may put a test event before a validation one. It must not steer model selection.
        shown = (self.roles <= role) | (self.roles == CONTEXT)
        visible = self.sequences.keep(shown)
        positions = np.flatnonzero((self.roles[shown] == role) & visible.can_be_target)
        return Targets(split, visible, visible.rows[positions], positions, self.catalogue.item_domains)
