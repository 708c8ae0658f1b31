"""A user's item ids, and allow and block lists, as items of a run's catalogue."""

import os
from collections.abc import Iterable
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from recbole_cdsr.data.sequences import Catalogue
from recbole_cdsr.ingest.cells import objects
from recbole_cdsr.ingest.ids import IdIndex
from recbole_cdsr.ingest.item_lists import read_item_list
from recbole_cdsr.ingest.reading import LogOptions

Items: TypeAlias = Iterable[Any] | os.PathLike[str] | pd.DataFrame

_INDEXES: WeakKeyDictionary[Catalogue, list[IdIndex]] = WeakKeyDictionary()


class StoredItems:
    """It holds the catalogue's item ids and domain names, as `as_id` asks of its `stored`."""

    def __init__(self, catalogue: Catalogue) -> None:
        if catalogue not in _INDEXES:
            spans = map(catalogue.span, range(len(catalogue.domains)))
            _INDEXES[catalogue] = [IdIndex(catalogue.item_ids[span]) for span in spans]
        self._catalogue, self._indexes = catalogue, _INDEXES[catalogue]

    def __contains__(self, name: object) -> bool:
        return name in self._catalogue.domains or any(name in index for index in self._indexes)

    def find(self, domains: np.ndarray, names: np.ndarray) -> np.ndarray:
        """The internal id of each of the user's ids in its domain, or 0 for an unknown one."""
        found = np.zeros(len(domains), dtype=np.int64)
        for domain in np.unique(domains):
            positions = self._indexes[domain].find(names[domains == domain])
            found[domains == domain] = (positions + self._catalogue.bounds[domain]) * (positions >= 0)
        return found


def entries_found(
    catalogue: Catalogue, items: Items, options: LogOptions | None = None, domain: str | None = None
) -> tuple[list[tuple[str | None, str]], np.ndarray, np.ndarray]:
    """A list's entries, and for each match its entry and its item id. A bare id is of `domain`, or else of any."""
    stored = StoredItems(catalogue)
    listed = read_item_list(items, options, stored)
    places = [domain if place is None else place for place in listed.domains]
    entries = list(zip(places, listed.items, strict=True))
    named = {name: catalogue.domain_index(name) for name in {place for place, _ in entries} if name is not None}
    domains = np.array([-1 if place is None else named[place] for place, _ in entries], dtype=np.int64)
    rows, searched = np.nonzero((domains[:, None] < 0) | (domains[:, None] == np.arange(len(catalogue.domains))))
    found = stored.find(searched, objects([item for _, item in entries])[rows])
    return entries, rows[found > 0], found[found > 0]


def listed_items(catalogue: Catalogue, items: Items, options: LogOptions) -> tuple[np.ndarray, int]:
    """Which item ids are in the list, and how many of its entries are unknown."""
    entries, rows, found = entries_found(catalogue, items, options)
    return np.bincount(found, minlength=catalogue.n_items) > 0, len(entries) - len(np.unique(rows))
