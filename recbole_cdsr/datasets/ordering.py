"""The order of a user's events, and of those that tie in time."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from recbole_cdsr.datasets.event_types import is_target
from recbole_cdsr.datasets.sorting import stable_order, starts_of_runs


def _hashes(texts: Iterable[str]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts), "<u8")


def _mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: every bit of the result depends on every bit of `x`."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def event_order(
    ties: dict[str, Any],
    users: tuple[np.ndarray, Iterable[str]],
    items: tuple[np.ndarray, Iterable[tuple[str, str]]],
    times: np.ndarray,
    splits: np.ndarray | None = None,
    types: tuple[np.ndarray, Mapping[str, Any]] | None = None,
) -> np.ndarray:
    """The permutation that sorts events by user, time, ready-made split, and then the data set's rule for ties.

    `users` is each event's code and the ids that the codes index. `items` is the same, with (domain, id) pairs.
    A fixed order of ties, such as by item id, is one that a model can learn, and it decides which event is the
    target. So the hash differs between users, and depends on nothing but the events themselves and the seed.
    `types` is each event's type and the manifest. Within a tie a target comes last, as a purchase follows its view.
    """
    order = times.argsort()
    order = order.take(stable_order(users[0].take(order)))
    firsts = starts_of_runs(users[0].take(order)) | starts_of_runs(times.take(order))
    if firsts.all():
        return order
    places = np.flatnonzero(~firsts | np.append(~firsts[1:], False))
    tied = order[places]
    keys = [tied]
    if ties["order"] == "hash":
        user_hashes = _hashes(f"{ties['seed']}\t{user}" for user in users[1])
        item_hashes = _hashes(f"{domain}\t{item}" for domain, item in items[1])
        hashes = _mix(_mix(user_hashes[users[0][tied]] ^ times[tied].view(np.uint64)) ^ item_hashes[items[0][tied]])
        keys += [hashes] if types is None else [types[0][tied], hashes, is_target(types[0][tied], types[1])]
    order[places] = tied[np.lexsort([*keys, *([] if splits is None else [splits[tied]]), firsts[places].cumsum()])]
    return order
