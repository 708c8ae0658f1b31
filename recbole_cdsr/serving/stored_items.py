"""A user's item ids, and allow and block lists, as items of a run's catalogue."""

import os
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from recbole_cdsr.data.sequences import Catalogue
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.cells import objects
from recbole_cdsr.ingest.ids import IdIndex, as_id, domain_numbers
from recbole_cdsr.ingest.item_lists import ItemList, read_item_list
from recbole_cdsr.ingest.tables import TableOptions
from recbole_cdsr.ranking.rules import ListedItems
from recbole_cdsr.serving.names import Names

Items: TypeAlias = Iterable[Any] | os.PathLike[str] | pd.DataFrame
_ANY_DOMAIN = -1
_KEPT_LISTS = 4


@dataclass(frozen=True)
class Matches:
    """The entry `entries[i]` of a list names the item id `items[i]`. A bare id may match in several domains."""

    listed: ItemList
    entries: np.ndarray
    items: np.ndarray

    @cached_property
    def counts(self) -> np.ndarray:
        """Of each entry."""
        return np.bincount(self.entries, minlength=len(self.listed))

    def check_one_each(self, domain: str | None) -> None:
        """Refuse the first entry that names no item, or several. `domain` is that of the entries that name none."""
        if (self.counts == 1).all():
            return
        entry = int(np.argmax(self.counts != 1))
        name, place = self.listed.items[entry], self.listed.domains[entry] or domain
        if self.counts[entry]:
            raise CDSRError(f"Several domains have an item {name!r}. Name one with {option('item_domain')}.")
        raise CDSRError(f"The run has no item {name!r}{f' in {place}' if place else ''}.")

    @cached_property
    def is_personal(self) -> np.ndarray:
        """Marks the entries that hold for one user."""
        return ~pd.isna(self.listed.users)


class StoredItems:
    """It holds the catalogue's item ids and domain names, as `as_id` asks of its `stored`."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self._indexes = [Names(catalogue.item_ids[span].copy()) for span in catalogue.spans]
        # A server is sent the same long list again and again, and reading it takes longer than the request.
        self._of_plain_list = lru_cache(_KEPT_LISTS)(self._matches_of_bare_ids)

    def __contains__(self, name: object) -> bool:
        return name in self.catalogue.domains or any(name in index for index in self._indexes)

    def find(self, domains: np.ndarray, names: np.ndarray) -> np.ndarray:
        """The internal id of each of the user's ids in its domain, or 0 for an unknown one."""
        found = np.zeros(len(domains), dtype=np.int64)
        for domain in np.unique(domains):
            of_domain = domains == domain
            positions = self._indexes[domain].find(names[of_domain])
            found[of_domain] = np.where(positions >= 0, positions + self.catalogue.bounds[domain], 0)
        return found

    def add(self, domains: np.ndarray, names: np.ndarray, ids: np.ndarray) -> None:
        """These items have taken these vacant ids."""
        self._of_plain_list.cache_clear()
        for domain in np.unique(domains):
            of_domain = domains == domain
            self._indexes[domain].add(names[of_domain], ids[of_domain] - self.catalogue.bounds[domain])

    def matches(
        self, items: Items, options: TableOptions | None = None, domain: str | None = None, users: Container[str] = ()
    ) -> Matches:
        """An entry that names no domain is of `domain`, or else of any. The stored `users` tell a column of them."""
        if isinstance(items, list | tuple | set) and domain is None and set(map(type, items)) <= {str, int}:
            return self._of_plain_list(tuple(items))
        return self._matches(items, options, domain, users)

    def _matches_of_bare_ids(self, items: tuple[str | int, ...]) -> Matches:
        """A stored id passes as typed, so only the others need the rule for ids, which is slow on a long list."""
        names = objects([*map(str, items)])
        positions = np.column_stack([index.find(names) for index in self._indexes])
        if not all(map(_passes_as_typed, names[positions.max(1) < 0])):
            return self._matches(items)
        entries, domains = np.nonzero(positions >= 0)
        unnamed = np.full(len(names), None)
        found = positions[entries, domains] + self.catalogue.bounds[domains]
        return Matches(ItemList(names, unnamed, unnamed), entries, found)

    def _matches(
        self, items: Items, options: TableOptions | None = None, domain: str | None = None, users: Container[str] = ()
    ) -> Matches:
        listed = read_item_list(items, options, self, users=users)
        all_domains = self.catalogue.domains
        codes, names = pd.factorize(listed.domains)
        unnamed = _ANY_DOMAIN if domain is None else self.catalogue.domain_index(domain)
        domains = np.append(domain_numbers(names, all_domains), unnamed)[codes, None]  # the code of None is -1
        entries, searched = np.nonzero((domains == _ANY_DOMAIN) | (domains == np.arange(len(all_domains))))
        found = self.find(searched, listed.items[entries])
        return Matches(listed, entries[found > 0], found[found > 0])


def _passes_as_typed(name: str) -> bool:
    try:
        return as_id(name) == name
    except CDSRError:
        return False


class ListForUsers:
    """An allow or block list, for the users of one call. Rows for any other user are passed over."""

    def __init__(self, matches: Matches, user_ids: np.ndarray, item_count: int) -> None:
        self.unknown_entries = int((matches.counts == 0).sum())
        is_personal = matches.is_personal[matches.entries]
        users = matches.listed.users[matches.entries[is_personal]]
        self._for_everyone = np.zeros(item_count, dtype=bool)
        self._for_everyone[matches.items[~is_personal]] = True
        rows = IdIndex(user_ids).find(users) if len(users) else np.empty(0, dtype=np.int64)
        order = rows.argsort()
        self._rows, self._items = rows[order], matches.items[is_personal][order]
        self.users_without_rows = 0
        """In a table that has a row for each user."""
        if matches.is_personal.any():
            self.users_without_rows = len(user_ids) - len(np.unique(rows[rows >= 0]))

    def batch(self, users: slice) -> ListedItems:
        start, end = self._rows.searchsorted([users.start, users.stop])
        return ListedItems(self._for_everyone, self._rows[start:end] - users.start, self._items[start:end])
