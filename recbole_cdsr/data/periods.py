"""The targets of lists that stand for a whole period."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.data.splits import SplitEvents
from recbole_cdsr.data.targets import RefreshedTargets
from recbole_cdsr.ingest.times import parse_moment


@dataclass(frozen=True)
class PeriodTargets(RefreshedTargets):
    """Each item that a user takes in one period, once. A user's targets in one domain share a list."""

    @cached_property
    def lists(self) -> np.ndarray:
        return pd.factorize(self.domains * len(self.visible) + self.rows)[0]

    def with_whole_lists(self, indices: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.first_of_each_list, indices)[self.lists])


def period_targets(events: SplitEvents, split: str, start: int, end: int, with_outliers: bool = True) -> PeriodTargets:
    """From `start` to just before `end`. Their lists are made at `start`, from the events strictly before it."""
    sequences = events.sequences
    is_target = (sequences.times >= start) & (sequences.times < end) & sequences.can_be_target
    if not with_outliers:
        is_target &= ~events.outliers.by_outlier
    positions = np.flatnonzero(is_target)
    pairs = sequences.rows[positions] * events.catalogue.n_items + sequences.items[positions]
    positions = positions[~pd.Index(pairs).duplicated()]
    rows = sequences.rows[positions]
    ends, starts = sequences.ends_before(start)[rows], np.full(len(rows), start)
    return PeriodTargets(split, sequences, rows, positions, ends, events.catalogue.item_domains, starts, ends)


def scored_period(time_split: dict[str, Any], split: str, horizon: int) -> tuple[int, int]:
    """The start and the end. The test is the first period from the second date, and validation the last before it."""
    test_from = parse_moment(time_split["TS"][1])
    return (test_from, test_from + horizon) if split == "test" else (test_from - horizon, test_from)
