"""Negative items for training."""

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.data.host import moved
from recbole_cdsr.data.randomness import seeded_words
from recbole_cdsr.data.sequences import Catalogue, Sequences, members, offsets_of

_FILTER_SIZE = 4096


def _unseen_below(seen: np.ndarray) -> np.ndarray:
    """How many numbers are missing below each of these ascending ones. A search in it finds the k-th missing number.

    Without 1, 2 and 5, the numbers are 0, 3, 4, 6 and so on:

    >>> below = _unseen_below(np.array([1, 2, 5]))
    >>> k = np.arange(4)
    >>> (k + below.searchsorted(k, side="right")).tolist()
    [0, 3, 4, 6]
    """
    return seen - np.arange(len(seen))


class TrainingSampler:
    """Draws uniformly, with replacement, from a domain's items that are not among a user's training events.

    A key stands for a user and an item, as `user * n_items + item`.
    """

    def __init__(self, train: Sequences, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        train = train.of_target_types()
        keys = np.sort(train.users[train.rows] * catalogue.n_items + train.items)
        self.keys = keys[np.diff(keys, prepend=-1) > 0]
        users, self.items = np.divmod(self.keys, catalogue.n_items)
        self.offsets = offsets_of(np.bincount(users, minlength=train.users.max() + 1))
        """Where each user's keys and items start."""
        self._on_devices: dict[torch.device, tuple[Tensor, ...]] = {}

    def seen_range(self, users: np.ndarray, domains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where in `items` each user's training items of each domain start and end."""
        bounds = self.catalogue.bounds
        base = users * self.catalogue.n_items
        return self.keys.searchsorted(base + bounds[domains]), self.keys.searchsorted(base + bounds[domains + 1])

    def sample(self, users: np.ndarray, domains: np.ndarray, count: int) -> np.ndarray:
        """`count` items for each pair of user and domain. They are 0 where the user has the whole domain."""
        drawn = self._from_whole_domains(domains, count)
        # From here on, keys number only these users, which keeps the searches short.
        distinct_users, owners = np.unique(users, return_inverse=True)
        seen_owners, places = members(self.offsets[distinct_users], self.offsets[distinct_users + 1])
        seen_items = self.items[places]
        seen_keys = seen_owners * self.catalogue.n_items + seen_items

        flat = drawn.reshape(-1)
        suspects = _maybe_seen(drawn, owners, seen_owners, seen_items, len(distinct_users))
        keys = owners[suspects // count] * self.catalogue.n_items + flat[suspects]
        is_seen = seen_keys.take(seen_keys.searchsorted(keys), mode="clip") == keys
        clashes = suspects[is_seen]
        rows = clashes // count
        flat[clashes] = self._from_unseen(owners[rows], domains[rows], seen_keys)
        return drawn

    def _from_whole_domains(self, domains: np.ndarray, count: int) -> np.ndarray:
        """[domains, count] items, seen or not."""
        total = len(domains) * count
        noise = seeded_words(total // 2 + 1).view(np.uint32)[:total]
        # noise / 2**32 is uniform in [0, 1).
        drawn = noise.reshape(-1, count) * self.catalogue.sizes[domains, None]
        drawn >>= 32
        drawn += self.catalogue.bounds[domains, None]
        return drawn

    def _from_unseen(self, owners: np.ndarray, domains: np.ndarray, seen_keys: np.ndarray) -> np.ndarray:
        """One item each. Taking the k-th unseen one ends at once, however few are left."""
        base = owners * self.catalogue.n_items
        low = base + self.catalogue.bounds[domains]
        high = base + self.catalogue.bounds[domains + 1]
        # As places among all unseen keys.
        first = low - seen_keys.searchsorted(low)
        unseen_count = high - seen_keys.searchsorted(high) - first
        noise = (seeded_words(len(owners)) >> 1).astype(np.int64)  # without its top bit, a word is not negative
        chosen = first + noise % np.maximum(unseen_count, 1)
        keys = chosen + _unseen_below(seen_keys).searchsorted(chosen, side="right")
        return np.where(unseen_count > 0, keys - base, 0)

    def sample_on_device(self, users: Tensor, domains: Tensor, count: int) -> Tensor:
        """As `sample`, where the arguments are. Each draw is the k-th unseen item, so no size depends on chance."""
        if users.device not in self._on_devices:
            arrays = self.catalogue.bounds, self.keys, _unseen_below(self.keys)
            self._on_devices[users.device] = moved(tuple(map(torch.from_numpy, arrays)), users.device)
        bounds, seen_keys, unseen_below = self._on_devices[users.device]
        base = users[:, None] * self.catalogue.n_items
        edges = base + torch.stack([bounds[domains], bounds[domains + 1]], dim=1)
        # As places among all unseen keys.
        first, end = (edges - torch.searchsorted(seen_keys, edges)).split(1, dim=1)
        noise = torch.randint(2**62, (len(users), count), device=users.device)
        chosen = first + noise % (end - first).clamp(min=1)
        keys = chosen + torch.searchsorted(unseen_below, chosen, right=True)
        return (keys - base) * (end > first)


def _maybe_seen(
    drawn: np.ndarray, owners: np.ndarray, seen_owners: np.ndarray, seen_items: np.ndarray, n_owners: int
) -> np.ndarray:
    """The flat places of the draws that need an exact search. A small hash table for each user clears the others."""
    tables = np.zeros(n_owners * _FILTER_SIZE, dtype=bool)
    tables[seen_owners * _FILTER_SIZE + seen_items % _FILTER_SIZE] = True
    cells = drawn & (_FILTER_SIZE - 1)  # the remainder, and quicker than %
    cells += owners[:, None] * _FILTER_SIZE
    return np.flatnonzero(tables.take(cells))
