"""Negatives that small groups of positions share, so that their scores are one batched product.

A step walks through each domain from a random item, in a random stride that is coprime with the domain's size, and
hands out consecutive stretches. So an item is used about as often as any other, and where it falls is arithmetic.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.data.host import moved
from recbole_cdsr.data.negatives.training import TrainingSampler
from recbole_cdsr.data.randomness import seeded_words
from recbole_cdsr.data.sequences import Catalogue, members, offsets_of

# Finite, so that a position with no negative left has a loss of zero and not NaN.
BARRED = -1e9


@dataclass(frozen=True)
class Groups:
    """T positions in G groups of S, each of one domain. A segment is one user's positions in one group."""

    positions: Tensor  # [G, S], filled up with the group's last
    places: Tensor  # [T], in `positions` once it is flat
    domains: Tensor  # [G]
    segments: Tensor  # [G, S]
    segment_groups: Tensor
    seen_segments: Tensor
    seen_items: Tensor
    """Beside `seen_segments`: each item of the group's domain that the segment's user has trained on."""


@dataclass(frozen=True)
class SharedNegatives:
    groups: Groups
    items: Tensor  # [G, K]
    segment_handicaps: Tensor  # [segments, K], 0 or BARRED

    def handicaps(self) -> Tensor:
        """[G, S, K] to add to the scores."""
        return self.segment_handicaps.index_select(0, self.groups.segments.flatten()).unflatten(
            0, (len(self.items), -1)
        )

    def of_each_position(self) -> Tensor:
        """[T, K], with 0 for an item that is barred."""
        size = self.groups.positions.shape[1]
        return (self.items.repeat_interleave(size, 0) * (self.handicaps().flatten(0, 1) == 0))[self.groups.places]


def grouped(sampler: TrainingSampler, users: np.ndarray, domains: np.ndarray, size: int) -> Groups:
    """Of positions with these users, that want negatives from these domains."""
    order, counts = domains.argsort(kind="stable"), np.bincount(domains)
    firsts, first_groups = offsets_of(counts), offsets_of(-(-counts // size))
    group_domains = np.repeat(np.arange(len(counts)), np.diff(first_groups))
    shifts = first_groups[:-1] * size - firsts[:-1]
    in_order = np.arange(len(group_domains) * size).reshape(-1, size) - shifts[group_domains, None]
    positions = order[np.minimum(in_order, firsts[group_domains + 1, None] - 1)]
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) + shifts[domains[order]]
    begins = np.diff(users[positions], axis=1, prepend=-1) != 0
    segment_groups = begins.nonzero()[0]
    seen_segments, seen = members(*sampler.seen_range(users[positions[begins]], group_domains[segment_groups]))
    segments = begins.cumsum().reshape(begins.shape) - 1
    arrays = positions, places, group_domains, segments, segment_groups, seen_segments, sampler.items[seen]
    return Groups(*(torch.from_numpy(array) for array in arrays))


def _walk(size: int) -> tuple[int, int, int]:
    """A start, a stride, and the stride's inverse modulo the size."""
    while True:
        start, stride = (int(word) % size for word in seeded_words(2))
        if math.gcd(stride, size) == 1:
            return start, stride, pow(stride, -1, size)


def drawn_for(groups: Groups, catalogue: Catalogue, count: int) -> SharedNegatives:
    """`count` distinct items for each group, or all of a smaller domain. They are made on the groups' device."""
    device, sizes = groups.domains.device, catalogue.sizes.clip(1).tolist()
    count = min(count, max(sizes))
    walks = torch.tensor([(first, size, *_walk(size)) for first, size in zip(catalogue.bounds, sizes, strict=False)])
    first, size, start, stride, inverse = moved(walks, device)[groups.domains].T[:, :, None]
    columns, start = (
        torch.arange(count + 1, device=device),
        start + count * torch.arange(len(start), device=device)[:, None],
    )
    items = first + (start + columns[:-1]) * stride % size

    own = groups.segment_groups[groups.seen_segments]
    seen_columns = ((groups.seen_items[:, None] - first[own]) * inverse[own] - start[own]) % size[own]
    handicaps = (columns >= size[groups.segment_groups]) * BARRED
    # The last column takes the seen items that were not drawn.
    handicaps.view(-1).index_fill_(0, groups.seen_segments * (count + 1) + seen_columns[:, 0].clamp(max=count), BARRED)
    return SharedNegatives(groups, items, handicaps[:, :-1])
