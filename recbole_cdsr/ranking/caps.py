"""Limits on how many items of a list may share a value, such as their brand."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recbole_cdsr.datasets.sorting import stable_order, starts_of_runs


class Cap(NamedTuple):
    codes: np.ndarray
    """Each item id's value, numbered from 1. An item with 0 has none, and no limit."""
    limit: int

    def room_for(self, items: np.ndarray) -> int:
        """How many of these item ids one list can hold."""
        counts = np.bincount(self.codes[items], minlength=1)
        return int(counts[0] + np.minimum(counts[1:], self.limit).sum())


def within_caps(items: np.ndarray, is_entry: np.ndarray, caps: Sequence[Cap]) -> np.ndarray:
    """Which of [B, K] item ids stay, if each list is read from its top and skips what would pass a limit.

    An item that one cap skips takes no room under another. With one of each brand and one of each colour:

        brand   a  a  b  b
        colour  x  y  y  z
        stays   ✓     ✓
    """
    counters = [_EarlierWithSameValue(cap.codes[items]) for cap in caps]
    stays = is_entry
    while True:  # an item's fate depends on earlier ones alone, so each round settles more of a list
        has_room = is_entry.copy()
        for cap, earlier in zip(caps, counters, strict=True):
            has_room &= earlier(stays) < cap.limit
        if len(caps) == 1 or (has_room == stays).all():
            return has_room
        stays = has_room


class _EarlierWithSameValue:
    def __init__(self, codes: np.ndarray) -> None:
        self._has_value = codes > 0
        keys = (codes + np.arange(len(codes))[:, None] * (codes.max(initial=0) + 1)).ravel()
        self._order = stable_order(keys)
        starts = starts_of_runs(keys[self._order])
        self._first_of_run = np.flatnonzero(starts)[starts.cumsum() - 1]

    def __call__(self, marks: np.ndarray) -> np.ndarray:
        """[B, K] how many marked items before each in its row have its value."""
        in_order = marks.ravel()[self._order]
        before = in_order.cumsum() - in_order
        counts = np.empty(marks.size, dtype=np.int64)
        counts[self._order] = before - before[self._first_of_run]
        return counts.reshape(marks.shape) * self._has_value
