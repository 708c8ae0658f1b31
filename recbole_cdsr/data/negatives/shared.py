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
    """T positions in G groups of S, each of one domain. A segment is one user's positions in one group.

    Take five positions in groups of two. The first three are Ann's, the others Bob's, and their targets are in the
    domains 0, 1, 0, 0 and 1:

    >>> positions, places, domains = _laid_out(np.array([0, 1, 0, 0, 1]), size=2)
    >>> positions.tolist()
    [[0, 2], [3, 3], [1, 4]]
    >>> domains.tolist()
    [0, 0, 1]
    >>> places.tolist()
    [0, 4, 1, 2, 5]

    Only the last group has two users, so there are four segments:

    >>> users = np.array([1, 1, 1, 2, 2])
    >>> segments, _ = _segments(users[positions])
    >>> segments.tolist()
    [[0, 0], [1, 1], [2, 3]]
    """

    positions: Tensor  # [G, S], filled up with the group's last
    places: Tensor  # [T], in `positions` once it is flat
    domains: Tensor  # [G]
    segments: Tensor  # [G, S]
    segment_groups: Tensor  # [segments]
    seen_segments: Tensor
    seen_items: Tensor
    """Beside `seen_segments`: each item of the group's domain that the segment's user has trained on."""


@dataclass(frozen=True)
class SharedNegatives:
    """K items for each group. A mask, which is added to their scores, bars those that a segment's user has seen."""

    groups: Groups
    items: Tensor  # [G, K]
    segment_masks: Tensor  # [segments, K], 0 or BARRED

    def masks(self) -> Tensor:
        """[G, S, K] to add to the scores."""
        masks = self.segment_masks.index_select(0, self.groups.segments.flatten())
        return masks.unflatten(0, (len(self.items), -1))

    def of_each_position(self) -> Tensor:
        """[T, K], with 0 for an item that is barred."""
        group_size = self.groups.positions.shape[1]
        items = self.items.repeat_interleave(group_size, 0)
        is_allowed = self.masks().flatten(0, 1) == 0
        return (items * is_allowed)[self.groups.places]


def _laid_out(domains: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `positions`, `places` and `domains` of Groups, for positions that want negatives from these domains."""
    by_domain = domains.argsort(kind="stable")
    counts = np.bincount(domains)
    domain_starts = offsets_of(counts)
    group_counts = (counts + size - 1) // size
    group_domains = np.repeat(np.arange(len(counts)), group_counts)
    # A domain's last group is filled up, which moves all later domains back.
    filling_before = offsets_of(group_counts)[:-1] * size - domain_starts[:-1]

    slots = np.arange(len(group_domains) * size).reshape(-1, size)
    last_of_domain = domain_starts[group_domains + 1, None] - 1
    positions = by_domain[np.minimum(slots - filling_before[group_domains, None], last_of_domain)]

    places = np.empty_like(by_domain)
    places[by_domain] = np.arange(len(by_domain)) + filling_before[domains[by_domain]]
    return positions, places, group_domains


def _segments(users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[G, S] from the user in each slot: its segment, and whether it is that segment's first."""
    is_first = np.diff(users, axis=1, prepend=-1) != 0
    return is_first.cumsum().reshape(is_first.shape) - 1, is_first


def grouped(sampler: TrainingSampler, users: np.ndarray, domains: np.ndarray, size: int) -> Groups:
    """Of positions with these users, that want negatives from these domains."""
    positions, places, group_domains = _laid_out(domains, size)
    slot_users = users[positions]
    segments, is_first = _segments(slot_users)
    segment_groups = is_first.nonzero()[0]
    starts, ends = sampler.seen_range(slot_users[is_first], group_domains[segment_groups])
    seen_segments, seen_places = members(starts, ends)
    return Groups(
        positions=torch.from_numpy(positions),
        places=torch.from_numpy(places),
        domains=torch.from_numpy(group_domains),
        segments=torch.from_numpy(segments),
        segment_groups=torch.from_numpy(segment_groups),
        seen_segments=torch.from_numpy(seen_segments),
        seen_items=torch.from_numpy(sampler.items[seen_places]),
    )


def _walk(size: int) -> tuple[int, int, int]:
    """A start, a stride, and the stride's inverse modulo the size."""
    while True:
        start, stride = (int(word) % size for word in seeded_words(2))
        if math.gcd(stride, size) == 1:
            return start, stride, pow(stride, -1, size)


def drawn_for(groups: Groups, catalogue: Catalogue, count: int) -> SharedNegatives:
    """`count` distinct items for each group, or all of a smaller domain. They are made on the groups' device.

    Step n of a walk is at the domain's item `n * stride % size`, so item i is met at step `i * inverse % size`.
    """
    device = groups.domains.device
    sizes = catalogue.sizes.clip(1).tolist()
    count = min(count, max(sizes))
    walks = [(first_item, size, *_walk(size)) for first_item, size in zip(catalogue.bounds[:-1], sizes, strict=True)]
    group_walks = moved(torch.tensor(walks), device)[groups.domains]
    first_item, size, start, stride, inverse = group_walks.T[:, :, None]  # each [G, 1]
    first_step = start + count * torch.arange(len(start), device=device)[:, None]
    columns = torch.arange(count + 1, device=device)  # the extra one takes the seen items that were not drawn
    items = first_item + (first_step + columns[:-1]) * stride % size

    # In a domain of fewer than `count` items, the walk comes round again.
    masks = (columns >= size[groups.segment_groups]) * BARRED
    group = groups.segment_groups[groups.seen_segments]  # of each seen item
    seen_steps = (groups.seen_items[:, None] - first_item[group]) * inverse[group]
    seen_columns = ((seen_steps - first_step[group]) % size[group])[:, 0].clamp(max=count)
    masks.view(-1).index_fill_(0, groups.seen_segments * (count + 1) + seen_columns, BARRED)
    return SharedNegatives(groups, items, masks[:, :-1])
