"""Item ids by domain, and event sequences as flat arrays with offsets."""

from dataclasses import dataclass

import numpy as np

from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.datasets.sorting import stable_order, starts_of_runs
from recbole_cdsr.ingest.ids import domain_numbers


def ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """`arange(start, end)` for each pair, joined."""
    lengths = ends - starts
    if len(lengths) == 1:  # as for a lone request
        return np.arange(starts[0], ends[0], dtype=np.int64)
    shifts = (ends - lengths.cumsum()).repeat(lengths)
    return np.arange(len(shifts)) + shifts


def members(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each number in `ranges`: the index of its range, and the number.

    The ranges from 4 to 6 and from 9 to 10 give [0, 0, 1] and [4, 5, 9].
    """
    return np.arange(len(ends)).repeat(ends - starts), ranges(starts, ends)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


class Catalogue:
    """Domain `d` owns the item ids from `bounds[d]` up to `bounds[d + 1]`. Id 0 is RecBole's padding."""

    def __init__(self, tables: Tables) -> None:
        self.domains = tables.domains
        self.sizes = np.bincount(tables.items["domain"], minlength=len(self.domains))
        self.bounds = 1 + offsets_of(self.sizes)
        self.n_items = int(self.bounds[-1])
        self.item_domains = np.concatenate([[-1], tables.items["domain"]])
        self.item_ids = np.concatenate([["[PAD]"], tables.items["item_id"].to_numpy(object)])

    def span(self, domain: int) -> slice:
        return slice(int(self.bounds[domain]), int(self.bounds[domain + 1]))

    @property
    def spans(self) -> list[slice]:
        return [self.span(domain) for domain in range(len(self.domains))]

    def domain_index(self, name: str) -> int:
        """Letter case and surrounding space do not tell domains apart."""
        return int(domain_numbers([name], self.domains)[0])


@dataclass(frozen=True)
class Sequences:
    """Sequence `i` belongs to `users[i]`, and is `items[offsets[i]:offsets[i + 1]]`, oldest first.

    With the items [7, 3, 9, 3, 5] and the offsets [0, 2, 2, 5], the sequences are [7, 3], [] and [9, 3, 5].
    An event's position is its index in `items`, and its row is the index of its sequence: [0, 0, 2, 2, 2].
    """

    items: np.ndarray
    times: np.ndarray  # of each event, in nanoseconds
    offsets: np.ndarray
    users: np.ndarray
    # Of each event, where the data set has event types.
    types: np.ndarray | None = None
    is_target: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.users)

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def rows(self) -> np.ndarray:
        """The sequence of each event."""
        return np.arange(len(self)).repeat(self.lengths)

    def select(self, events: np.ndarray | slice, offsets: np.ndarray, users: np.ndarray) -> "Sequences":
        typed = (None if column is None else column[events] for column in (self.types, self.is_target))
        return Sequences(self.items[events], self.times[events], offsets, users, *typed)

    @property
    def can_be_target(self) -> np.ndarray:
        return np.ones(len(self.items), dtype=bool) if self.is_target is None else self.is_target

    def of_target_types(self) -> "Sequences":
        """The events that count as seen, and as repeats."""
        return self if self.is_target is None else self.keep(self.is_target)

    def keep(self, mask: np.ndarray) -> "Sequences":
        """The same sequences with only the marked events. Some may become empty."""
        if mask.all():
            return self
        return self.select(mask, offsets_of(mask)[self.offsets], self.users)

    def ends_before(self, time: int) -> np.ndarray:
        """For each sequence, the position at which its events before this time end."""
        return self.offsets[:-1] + np.bincount(self.rows[self.times < time], minlength=len(self))

    def cut(self, rows: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> "Sequences":
        """New sequences from stretches of events that lie in these rows."""
        return self.select(ranges(starts, ends), offsets_of(ends - starts), self.users[rows])

    def take(self, rows: np.ndarray | slice) -> "Sequences":
        if isinstance(rows, slice):
            offsets = self.offsets[rows.start : rows.stop + 1]
            return self.select(slice(offsets[0], offsets[-1]), offsets - offsets[0], self.users[rows])
        return self.cut(rows, self.offsets[rows], self.offsets[rows + 1])

    def latest(self, limit: int) -> "Sequences":
        if len(self.items) <= limit:
            return self
        ends = self.offsets[1:]
        return self.cut(np.arange(len(self)), np.maximum(self.offsets[:-1], ends - limit), ends)

    def in_domain(self, catalogue: Catalogue, domain: int) -> "Sequences":
        return self.keep(catalogue.item_domains[self.items] == domain)

    def by_domain(self, catalogue: Catalogue) -> "Sequences":
        """Each sequence split into one per domain."""
        groups = catalogue.item_domains[self.items] * len(self) + self.rows
        offsets = offsets_of(np.bincount(groups, minlength=len(catalogue.domains) * len(self)))
        return self.select(self.order_by_domain(catalogue), offsets, np.tile(self.users, len(catalogue.domains)))

    def order_by_domain(self, catalogue: Catalogue) -> np.ndarray:
        """The events in the order that `by_domain` gives them."""
        return stable_order(catalogue.item_domains[self.items])

    def first_times(self, n_items: int) -> np.ndarray:
        """The time of each item id's first event, or the end of time."""
        times = np.full(n_items, np.iinfo(np.int64).max)
        np.minimum.at(times, self.items, self.times)
        return times

    def moment_starts(self) -> np.ndarray:
        """For each event, the position of the first event that has its sequence and its time."""
        starts_moment = starts_of_runs(self.times) | starts_of_runs(self.rows)
        return np.maximum.accumulate(np.arange(len(self.times)) * starts_moment)

    def transitions(self) -> tuple[np.ndarray, np.ndarray]:
        """Every pair of neighbouring events, as the earlier items and the later ones."""
        rows = self.rows
        together = rows[1:] == rows[:-1]
        return self.items[:-1][together], self.items[1:][together]

    def repeats(self) -> np.ndarray:
        """Whether each event's item came earlier in its sequence. Target types and the others are counted apart."""
        sequence_and_item = self.rows * (self.items.max(initial=0) + 1) + self.items
        keys = 2 * sequence_and_item + self.can_be_target
        order = stable_order(keys)
        marks = np.zeros(len(keys), dtype=bool)
        marks[order] = ~starts_of_runs(keys[order])
        return marks
