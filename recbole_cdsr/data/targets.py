"""Events that are to be predicted, and their histories."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from recbole_cdsr.data.sequences import Sequences, members, offsets_of, ranges
from recbole_cdsr.datasets.sorting import distinct

_MOST_EVENTS_OF_A_NEWCOMER = 3
NEWCOMERS_IN_WORDS = (
    f"Newcomers have up to {_MOST_EVENTS_OF_A_NEWCOMER} earlier events in the domain, and some elsewhere."
)


def shuffled(groups: np.ndarray, most: int, seed: int) -> np.ndarray:
    """The indices in a fixed random order, with only the first so many of each group."""
    order = np.random.default_rng(seed).permutation(len(groups))
    return order[pd.Series(order).groupby(groups[order]).cumcount() < most]


@dataclass(frozen=True)
class Targets:
    """Target `i` is event `positions[i]` of `visible`, in the sequence `rows[i]`.

    Its history is the events of that sequence before `history_ends[i]`. That is the target's own position or, where
    an order does not predict itself, that of the order's first line:

        items         a  b  c  d
        times         1  5  5  5
        positions        1  2  3
        history_ends     1  1  1     each of b, c and d is predicted from a alone
    """

    split: str
    visible: Sequences
    rows: np.ndarray
    positions: np.ndarray
    history_ends: np.ndarray
    item_domains: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: np.ndarray) -> "Targets":
        return replace(
            self, rows=self.rows[indices], positions=self.positions[indices], history_ends=self.history_ends[indices]
        )

    @cached_property
    def items(self) -> np.ndarray:
        return self.visible.items[self.positions]

    @cached_property
    def domains(self) -> np.ndarray:
        return self.item_domains[self.items]

    @cached_property
    def users(self) -> np.ndarray:
        return self.visible.users[self.rows]

    @cached_property
    def times(self) -> np.ndarray:
        """Of the requests."""
        return self.visible.times[self.positions]

    @cached_property
    def history_lengths(self) -> np.ndarray:
        return self.history_ends - self.visible.offsets[self.rows]

    @cached_property
    def places_in_sequence(self) -> np.ndarray:
        return self.positions - self.visible.offsets[self.rows]

    @cached_property
    def are_of_newcomers(self) -> np.ndarray:
        """Whether each history has few events in its target's domain, or none, and some in another."""
        size = len(self.visible.items)
        keys = np.sort(self.item_domains[self.visible.items] * size + np.arange(size))
        domain_base, starts = self.domains * size, self.visible.offsets[self.rows]
        in_domain = keys.searchsorted(domain_base + self.history_ends) - keys.searchsorted(domain_base + starts)
        return (in_domain <= _MOST_EVENTS_OF_A_NEWCOMER) & (in_domain < self.history_lengths)

    @cached_property
    def are_repeats(self) -> np.ndarray:
        """Whether each history has its target's item, as an event of a target type."""
        visible = self.visible
        positions = np.flatnonzero(visible.can_be_target)
        firsts = pd.Series(positions).groupby([visible.rows[positions], visible.items[positions]]).transform("first")
        return firsts.to_numpy()[positions.searchsorted(self.positions)] < self.history_ends

    @cached_property
    def lists(self) -> np.ndarray | None:
        """Where several targets are scored together as one list, the number of each one's, in order of appearance."""
        return None

    @cached_property
    def first_of_each_list(self) -> np.ndarray:
        """Indices. Without `lists`, each target has a list of its own."""
        return np.arange(len(self)) if self.lists is None else np.unique(self.lists, return_index=True)[1]

    def with_whole_lists(self, indices: np.ndarray) -> np.ndarray:
        """In place of a random sample of the targets, one that splits no list."""
        return indices

    def as_of(self, refreshes: np.ndarray) -> "RefreshedTargets":
        """The same targets, each in a list that was made at an earlier moment, from the events strictly before that."""
        moments, own_moments = np.unique(refreshes, return_inverse=True)
        # A sequence and the number of moments that have come make one rising key, so one search cuts every history.
        stride = len(moments) + 1
        keys = self.visible.rows * stride + moments.searchsorted(self.visible.times, side="right")
        ends = keys.searchsorted(self.rows * stride + own_moments, side="right")
        return RefreshedTargets(
            self.split, self.visible, self.rows, self.positions, ends, self.item_domains, refreshes, self.history_ends
        )

    def with_live_events(self) -> "Targets":
        return self

    def histories(self, indices: np.ndarray, reach: int | None = None) -> Sequences:
        """The histories of these targets.

        With `reach`, a long history keeps only what scoring needs. Whole, one user's histories would add up to the
        square of their events.
        """
        chosen = self.take(indices)
        if reach is None or chosen.history_lengths.max(initial=0) <= 2 * reach:
            return self.visible.cut(chosen.rows, self.visible.offsets[chosen.rows], chosen.history_ends)
        return chosen._shortened_histories(reach)

    def _shortened_histories(self, reach: int) -> Sequences:
        """A long one keeps its latest events, as many of the target's domain, and its first with each item there.

        With a reach of 2 and a target in a, the history a1 a2 a1 a1 b1 a2 a1 b2 b3 becomes a1 a2 a2 a1 b2 b3.
        """
        size = len(self.visible.items)
        starts, ends = self.visible.offsets[self.rows], self.history_ends
        is_long = self.history_lengths > 2 * reach
        # A kept event is one number, target × size + position, so that one sort merges the three kinds.
        targets, positions = members(np.where(is_long, ends - reach, starts), ends)
        kept = [targets * size + positions]

        long = np.flatnonzero(is_long)
        domain_base = self.domains[long] * size
        of_all_events, of_first_events = self._keys_by_domain(np.unique(self.rows[long]))
        for keys, most in ((of_all_events, reach), (of_first_events, size)):
            high = keys.searchsorted(domain_base + ends[long])
            low = np.maximum(keys.searchsorted(domain_base + starts[long]), high - most)
            owners, places = members(low, high)
            kept.append(long[owners] * size + keys[places] % size)

        targets, positions = np.divmod(distinct(np.concatenate(kept)), size)
        return self.visible.select(positions, offsets_of(np.bincount(targets, minlength=len(self))), self.users)

    def _keys_by_domain(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sorted keys, domain × size + position: of these rows' events, and of each row's first with an item."""
        own, offsets = self.visible.take(rows), self.visible.offsets
        positions = ranges(offsets[rows], offsets[rows + 1])
        keys = self.item_domains[own.items] * len(self.visible.items) + positions
        return np.sort(keys), np.sort(keys[~own.repeats()])


@dataclass(frozen=True)
class RefreshedTargets(Targets):
    """Targets whose requests were made before their own time. With refreshes at 0 and 10:

    items          a  b   c   d   e
    times          3  7  10  12  15
    refreshes      0  0  10  10  10
    history_ends   0  0   2   2   2     c, d and e share one request, which knows a and b
    """

    refreshes: np.ndarray
    live_history_ends: np.ndarray

    def take(self, indices: np.ndarray) -> "RefreshedTargets":
        return replace(
            self,
            rows=self.rows[indices],
            positions=self.positions[indices],
            history_ends=self.history_ends[indices],
            refreshes=self.refreshes[indices],
            live_history_ends=self.live_history_ends[indices],
        )

    @cached_property
    def times(self) -> np.ndarray:
        return self.refreshes

    def with_live_events(self) -> Targets:
        return Targets(self.split, self.visible, self.rows, self.positions, self.live_history_ends, self.item_domains)
