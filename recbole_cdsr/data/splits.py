"""A data set's events, split into training sequences and held-out targets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from recbole_cdsr.data.sequences import Catalogue, Sequences
from recbole_cdsr.datasets.atomic import CONTEXT, SPLITS, TEST, TRAIN, VALID, Tables
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.logs.times import parse_moment

MIN_EVENTS_TO_HOLD_OUT = 3


def _sequences_of(tables: Tables) -> Sequences:
    events = tables.events
    starts = np.flatnonzero(np.diff(events.get("sequence", events["user"]), prepend=-1))
    # User and item ids start at 1, as in RecBole.
    return Sequences(
        events["item"].to_numpy(np.int64) + 1,
        events["time"].to_numpy(np.int64),
        np.append(starts, len(events)),
        events["user"].to_numpy(np.int64)[starts] + 1,
    )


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
        ends = sequences.offsets[1:][sequences.lengths >= MIN_EVENTS_TO_HOLD_OUT]
        roles[ends - 2], roles[ends - 1] = VALID, TEST
        return roles
    valid_from, test_from = (parse_moment(date) for date in split["TS"])
    if valid_from >= test_from:
        raise CDSRError(f"The first date of a time split must be before the second: {', '.join(split['TS'])}.")
    times = tables.events["time"].to_numpy()
    roles[times >= valid_from], roles[times >= test_from] = VALID, TEST
    return roles


@dataclass(frozen=True)
class Targets:
    """Held-out events. Target `i` is event `positions[i]` of `visible`, in sequence `rows[i]`."""

    split: str
    visible: Sequences
    rows: np.ndarray
    positions: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def items(self) -> np.ndarray:
        return self.visible.items[self.positions]

    @cached_property
    def users(self) -> np.ndarray:
        return self.visible.users[self.rows]

    @cached_property
    def history_lengths(self) -> np.ndarray:
        return self.positions - self.visible.offsets[self.rows]

    def histories(self, indices: np.ndarray) -> Sequences:
        """Everything before each of these targets."""
        rows = self.rows[indices]
        return self.visible.cut(rows, self.visible.offsets[rows], self.positions[indices])


class SplitEvents:
    """The events under one value of `eval_args.split`. It needs no model and no Config."""

    def __init__(self, tables: Tables, split: Any) -> None:
        self.tables, self.catalogue, self.sequences = tables, Catalogue(tables), _sequences_of(tables)
        self.roles = _roles_of(tables, self.sequences, split)
        self.train = self.sequences.keep(self.roles == TRAIN)

    @cached_property
    def popularity(self) -> np.ndarray:
        """The number of training events of each item id."""
        return np.bincount(self.train.items, minlength=self.catalogue.n_items)

    def targets(self, split: str) -> Targets:
        role = SPLITS.index(split)
        # A ready-made split may put a test event before a validation one. It must not steer model selection.
        shown = (self.roles <= role) | (self.roles == CONTEXT)
        visible = self.sequences.keep(shown)
        positions = np.flatnonzero(self.roles[shown] == role)
        return Targets(split, visible, visible.rows[positions], positions)
