"""A data set's events, split into training sequences and held-out targets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from recbole_cdsr.config.protocol import PROTOCOLS
from recbole_cdsr.data.outliers import Outliers, find_outliers
from recbole_cdsr.data.sequences import Catalogue, Sequences, ranges
from recbole_cdsr.data.targets import Targets
from recbole_cdsr.datasets.atomic import CONTEXT, SPLITS, TEST, TRAIN, VALID, Tables
from recbole_cdsr.datasets.event_types import is_target
from recbole_cdsr.datasets.sorting import starts_of_runs
from recbole_cdsr.datasets.strays import last_time_of
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.times import parse_moment

NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class SplitRules:
    """The defaults are those of a new run. docs/settings.md explains the last two."""

    whole_orders: bool = True
    cart_completion: bool = False
    bound_users: bool = True

    @staticmethod
    def of(settings: Mapping[str, Any]) -> "SplitRules":
        whole_orders = PROTOCOLS[settings["protocol"]].whole_orders
        return SplitRules(whole_orders, settings["cart_completion"], settings["bound_users"])

    def holds_out_whole_orders(self, tables: Tables) -> bool:
        """Not where the order of the events of one time is a real one."""
        return self.whole_orders and tables.manifest["ties"]["order"] == "hash"

    def hides_own_order(self, tables: Tables) -> bool:
        """Whether a target's history is without the other lines of its order."""
        return self.holds_out_whole_orders(tables) and not self.cart_completion


@dataclass(frozen=True)
class SplitInTime:
    """A split in time that no two dates describe, such as an update's: a role from SPLITS for each event."""

    roles: np.ndarray


class SplitEvents:
    """The events under a value of `eval_args.split`, or a `SplitInTime`. It needs no model and no Config."""

    def __init__(self, tables: Tables, split: Any, rules: SplitRules | None = None) -> None:
        rules = rules or SplitRules()
        self.tables = tables
        self.catalogue = Catalogue(tables)
        self.whole_orders = rules.holds_out_whole_orders(tables)
        """Whether a user's events of one time are held out together."""
        self._hides_own_order = rules.hides_own_order(tables)

        sequences = _sequences_of(tables)
        self.roles = _roles_of(tables, sequences, split, self.whole_orders)
        is_training = self.roles == TRAIN
        self.event_types: list[str] = []
        """By their numbers in `Sequences.types`. Those of training come first, so that no later one moves them."""
        if "event" in tables.events:
            codes, names = tables.events["event"].to_numpy(), tables.manifest["event_types"]
            is_untrained = np.bincount(codes[is_training], minlength=len(names)) == 0
            order = np.argsort(is_untrained, kind="stable")
            self.event_types = [names[code] for code in order]
            self.type_numbers = order.argsort().astype(np.int8)
            sequences = replace(sequences, types=self.type_numbers[codes])
        self.sequences = sequences

        self.outliers = find_outliers(sequences, is_training) if rules.bound_users else Outliers.none(len(self.roles))
        self.trains = is_training & self.outliers.counted
        """Marks the events of `train` among those of `sequences`."""
        self.train = sequences.keep(self.trains)

    @cached_property
    def popularity(self) -> np.ndarray:
        """The number of training events of each item id."""
        return np.bincount(self.train.items, minlength=self.catalogue.n_items)

    @cached_property
    def last_time(self) -> int:
        """Of the latest event, held-out ones included. A few that are dated far ahead are passed over."""
        return self.last_time_among(self.sequences)

    @cached_property
    def last_training_time(self) -> int:
        """The same of the training events."""
        return self.last_time_among(self.train)

    def last_time_among(self, sequences: Sequences) -> int:
        """The same of some of the events."""
        return last_time_of(sequences.times, sequences.rows, self.tables.manifest)

    @cached_property
    def launches(self) -> np.ndarray | None:
        """Each item id's `available_from`, or NEVER if it has none. None where no item has one."""
        return self._item_times("available_from")

    @cached_property
    def ends(self) -> np.ndarray | None:
        """The same of `available_until`."""
        return self._item_times("available_until")

    def _item_times(self, column: str) -> np.ndarray | None:
        if column not in self.tables.items:
            return None
        return np.append(NEVER, self.tables.items[column].to_numpy())

    @cached_property
    def exists_after(self) -> np.ndarray:
        """For each item id, the last moment at which it is not yet a candidate.

        That is just before its launch, or else its first event, held-out ones included. Without either it is NEVER.
        """
        first_events = self.sequences.first_times(self.catalogue.n_items)
        if self.launches is None:
            return first_events
        return np.where(self.launches == NEVER, first_events, self.launches - 1)

    @cached_property
    def served_after(self) -> np.ndarray:
        """The same once all events are past. Every item without a launch exists by then, even one with no event."""
        without_launch = np.minimum(self.exists_after, self.last_time)
        if self.launches is None:
            return without_launch
        return np.where(self.launches == NEVER, without_launch, self.exists_after)

    def targets(self, split: str, with_outliers: bool = True) -> Targets:
        role = SPLITS.index(split)
        # A ready-made split may put a test event before a validation one. It must not steer model selection.
        shown = (self.roles <= role) | (self.roles == CONTEXT)
        chosen = (self.roles == role) & self.sequences.can_be_target
        if not with_outliers:
            chosen &= ~self.outliers.by_outlier
        return self.targets_among(split, self.sequences.keep(shown), np.flatnonzero(chosen[shown]))

    def targets_among(self, split: str, visible: Sequences, positions: np.ndarray) -> Targets:
        history_ends = visible.moment_starts()[positions] if self._hides_own_order else positions
        return Targets(split, visible, visible.rows[positions], positions, history_ends, self.catalogue.item_domains)


def _sequences_of(tables: Tables) -> Sequences:
    events = tables.events
    starts = np.flatnonzero(np.diff(events.get("sequence", events["user"]), prepend=-1))
    # User and item ids start at 1, as in RecBole.
    return Sequences(
        events["item"].to_numpy(np.int64) + 1,
        events["time"].to_numpy(np.int64, copy=True),  # torch warns of an array that it cannot write to
        np.append(starts, len(events)),
        events["user"].to_numpy(np.int64)[starts] + 1,
        is_target=is_target(events["event"].to_numpy(), tables.manifest) if "event" in events else None,
    )


def _roles_of(tables: Tables, sequences: Sequences, split: Any, whole_orders: bool) -> np.ndarray:
    """What each event is for, as an index in SPLITS."""
    if isinstance(split, SplitInTime):
        return split.roles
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
        return _last_two_held_out(sequences, whole_orders)
    valid_from, test_from = (parse_moment(date) for date in split["TS"])
    if valid_from >= test_from:
        raise CDSRError(f"The first date of a time split must be before the second: {', '.join(split['TS'])}.")
    roles[sequences.times >= valid_from] = VALID
    roles[sequences.times >= test_from] = TEST
    return roles


def _last_two_held_out(sequences: Sequences, whole_orders: bool) -> np.ndarray:
    """The roles under leave-one-out, which holds out the last two orders of whoever has an event before them.

    An order is a user's targets of one time. Unless `whole_orders`, each target is an order of its own.

        event  buy    view     buy    buy    view     buy
        time   1      2        2      2      3        4
        role   train  context  valid  valid  context  test
    """
    can_be_target, moment_starts = sequences.can_be_target, sequences.moment_starts()
    order_of_each_event = moment_starts if whole_orders else np.arange(len(can_be_target))
    # An order is known by the position at which it starts.
    orders = order_of_each_event[can_be_target]
    orders = orders[starts_of_runs(orders)]
    bounds = orders.searchsorted(sequences.offsets)
    rows = np.flatnonzero(np.diff(bounds) >= 2)
    has_history = orders[bounds[rows + 1] - 2] > sequences.offsets[rows]
    rows = rows[has_history]
    valid_orders, test_orders = orders[bounds[rows + 1] - 2], orders[bounds[rows + 1] - 1]

    # A view in the very moment of a purchase gives it away.
    training_ends = valid_orders if can_be_target.all() else moment_starts[valid_orders]
    roles = np.full(len(can_be_target), TRAIN, dtype=np.int8)
    roles[ranges(training_ends, sequences.offsets[rows + 1])] = CONTEXT
    for role, held_out in ((VALID, valid_orders), (TEST, test_orders)):
        roles[np.isin(order_of_each_event, held_out, kind="table") & can_be_target] = role
    return roles
