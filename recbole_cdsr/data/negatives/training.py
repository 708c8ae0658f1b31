"""Negative items for training."""

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.data.host import moved
from recbole_cdsr.data.randomness import seeded_words
from recbole_cdsr.data.sequences import Catalogue, Sequences, members, offsets_of

_FILTER_SIZE = 4096


class TrainingSampler:
    """Draws uniformly, with replacement, from a domain's items that are not among a user's training events."""

    def __init__(self, train: Sequences, catalogue: Catalogue) -> None:
        self.catalogue, train = catalogue, train.of_target_types()
        keys = np.sort(train.users[train.rows] * catalogue.n_items + train.items)
        self.keys = keys[np.diff(keys, prepend=-1) > 0]
        users, self.items = np.divmod(self.keys, catalogue.n_items)
        self.offsets = offsets_of(np.bincount(users, minlength=train.users.max() + 1))
        self._on_devices: dict[torch.device, tuple[Tensor, ...]] = {}

    def seen_range(self, users: np.ndarray, domains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where in `items` each user's training items of each domain start and end."""
        bounds, base = self.catalogue.bounds, users * self.catalogue.n_items
        return self.keys.searchsorted(base + bounds[domains]), self.keys.searchsorted(base + bounds[domains + 1])

    def sample_on_device(self, users: Tensor, domains: Tensor, count: int) -> Tensor:
        """As `sample`, where the arguments are. Each draw is the k-th unseen item, so no size depends on chance."""
        if users.device not in self._on_devices:
            arrays = self.catalogue.bounds, self.keys, self.keys - np.arange(len(self.keys))
            self._on_devices[users.device] = moved(tuple(map(torch.from_numpy, arrays)), users.device)
        bounds, seen, unseen_below = self._on_devices[users.device]
        base = users[:, None] * self.catalogue.n_items
        edges = base + torch.stack([bounds[domains], bounds[domains + 1]], dim=1)
        low, high = (edges - torch.searchsorted(seen, edges)).split(1, dim=1)
        chosen = low + torch.randint(2**62, (len(users), count), device=users.device) % (high - low).clamp(min=1)
        return (chosen + torch.searchsorted(unseen_below, chosen, right=True) - base) * (high > low)

    def sample(self, users: np.ndarray, domains: np.ndarray, count: int) -> np.ndarray:
        """`count` items for each pair of user and domain. They are 0 where the user has the whole domain."""
        bounds, n_items = self.catalogue.bounds, self.catalogue.n_items
        noise = seeded_words(len(users) * count // 2 + 1).view(np.uint32)[: len(users) * count]
        drawn = noise.reshape(-1, count) * self.catalogue.sizes[domains, None]
        drawn >>= 32
        drawn += bounds[domains, None]

        distinct, owners = np.unique(users, return_inverse=True)
        starts, ends = self.offsets[distinct], self.offsets[distinct + 1]
        seen_owners, places = members(starts, ends)
        seen_items = self.items[places]
        seen = seen_owners * n_items + seen_items

        # A small hashed table clears nearly every draw, so that few need the exact search.
        maybe_seen = np.zeros(len(distinct) * _FILTER_SIZE, dtype=bool)
        maybe_seen[seen_owners * _FILTER_SIZE + seen_items % _FILTER_SIZE] = True
        slots = drawn & (_FILTER_SIZE - 1)
        slots += owners[:, None] * _FILTER_SIZE
        suspects = np.flatnonzero(maybe_seen.take(slots))
        flat = drawn.reshape(-1)
        keys = owners[suspects // count] * n_items + flat[suspects]
        clashes = suspects[seen.take(np.searchsorted(seen, keys), mode="clip") == keys]

        # Redraw each clash as the k-th unseen item, which ends at once however few are left.
        base, domain = owners[clashes // count] * n_items, domains[clashes // count]
        low, high = base + bounds[domain], base + bounds[domain + 1]
        seen_below = np.searchsorted(seen, low)
        free = high - low - (np.searchsorted(seen, high) - seen_below)
        unseen_index = low - seen_below + (seeded_words(len(clashes)) >> 1).astype(np.int64) % np.maximum(free, 1)
        redrawn = unseen_index + np.searchsorted(seen - np.arange(len(seen)), unseen_index, side="right")
        flat[clashes] = np.where(free > 0, redrawn - base, 0)
        return drawn
