"""Joining new events to their users' stored ones, by the rules of the data set.

Events are columns here: `user` (an index among the users at hand), `item` (an item id), `time`, any `event` (a type's
number), and `number` (the event's in the index). The stored ones are in order.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.data.sequences import Catalogue, Sequences, offsets_of
from recbole_cdsr.datasets import event_types
from recbole_cdsr.datasets.filters import FilterOptions, apply_filters
from recbole_cdsr.datasets.new_events import not_yet_stored
from recbole_cdsr.datasets.ordering import event_order
from recbole_cdsr.datasets.sorting import starts_of_runs
from recbole_cdsr.ingest.cells import objects
from recbole_cdsr.ingest.ids import Ids

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class EventRules:
    """A data set's manifest, with the event types that have come since. A type never gets another number."""

    manifest: dict[str, Any]
    types: list[str]
    """By their numbers in `Sequences.types`."""

    def with_types(self, names: list[str]) -> "EventRules":
        """Of folded names that are new."""
        entries = event_types.with_more(self.manifest, Ids(np.arange(len(names)), objects(names)))
        return EventRules(self.manifest | entries, self.types + names)

    @property
    def choices(self) -> Mapping[str, Any]:
        return self.manifest.get("choices", {})

    @cached_property
    def codes(self) -> np.ndarray:
        """Each type's index in the manifest's list."""
        return np.array([self.manifest["event_types"].index(name) for name in self.types], np.int8)

    @cached_property
    def are_targets(self) -> np.ndarray:
        return event_types.is_target(self.codes, self.manifest)

    def sequences(self, events: Columns, user_ids: np.ndarray) -> Sequences:
        """Of events that are in order."""
        offsets = offsets_of(np.bincount(events["user"], minlength=len(user_ids)))
        if not self.types:
            return Sequences(events["item"], events["time"], offsets, user_ids)
        types = events["event"].astype(np.int8)
        return Sequences(events["item"], events["time"], offsets, user_ids, types, self.are_targets[types])


def taken(events: Columns, rows: np.ndarray) -> Columns:
    return {name: column[rows] for name, column in events.items()}


def concatenated(first: Columns, second: Columns) -> Columns:
    """The columns that `second` has."""
    return {name: np.concatenate([first[name], column]) for name, column in second.items()}


def are_not_stored(stored: Columns, new: Columns) -> np.ndarray:
    """As `not_yet_stored`, which is slow to start, and so is asked only where an event may be stored."""
    is_suspect = np.isin(stored["time"] ^ stored["item"], new["time"] ^ new["item"])
    if not is_suspect.any():
        return np.ones(len(new["time"]), dtype=bool)
    return not_yet_stored(taken(stored, is_suspect), new)


def without_repeats(
    stored: Columns, new: Columns, logs: np.ndarray | None, rules: EventRules, left_out: Counter[str]
) -> Columns:
    """The new events that are left once each stored one, and each of an earlier log, has cancelled an equal one."""

    def keep(is_kept: np.ndarray, reason: str) -> Columns:
        left_out[reason] += int((~is_kept).sum())
        return taken(new, is_kept)

    if logs is not None and logs.any():
        frame = pd.DataFrame(new)
        occurrences = frame.groupby([logs, *frame], sort=False).cumcount()
        new = keep(~frame.assign(occurrence=occurrences).duplicated().to_numpy(), "in an earlier file too")
    if rules.choices.get("duplicates", "keep") != "keep" and len(new["time"]) > 1:
        new = keep(~pd.DataFrame(new).duplicated().to_numpy(), "duplicates")
    return keep(are_not_stored(stored, new), "already stored")


def order_of(
    events: Columns, is_new: np.ndarray, names: np.ndarray, catalogue: Catalogue, rules: EventRules
) -> np.ndarray:
    """By user and time. A tie that has a new event is ordered as the data set's own are. `names` are the users'."""
    order = np.lexsort([events["time"], events["user"]])
    starts_tie = starts_of_runs(events["time"][order]) | starts_of_runs(events["user"][order])
    if starts_tie.all():
        return order
    ties = starts_tie.cumsum() - 1
    is_open = (np.bincount(ties) > 1) & (np.bincount(ties, is_new[order]) > 0)
    places = np.flatnonzero(is_open[ties])
    if not len(places):
        return order
    tied = {name: events[name][order[places]] for name in ("user", "item", "time")}
    if rules.types:
        tied["event"] = rules.codes[events["event"][order[places]]]
    items, tied["item"] = np.unique(tied["item"], return_inverse=True)
    named_items = ((catalogue.domains[catalogue.item_domains[item]], catalogue.item_ids[item]) for item in items)
    order[places] = order[places][event_order(tied, names, named_items, rules.manifest)]
    return order


def without_duplicates(events: Columns, order: np.ndarray, rules: EventRules, left_out: Counter[str]) -> np.ndarray:
    """What is left of the `order` where the data set keeps only the first or the last event with each item."""
    duplicates = rules.choices.get("duplicates")
    if duplicates not in ("first", "last"):
        return order
    frame = pd.DataFrame(taken(events, order), index=order)
    return apply_filters(frame, FilterOptions(duplicates=duplicates), 0, left_out).index.to_numpy()
