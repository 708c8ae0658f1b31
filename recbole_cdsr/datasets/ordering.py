"""The order of a user's events, and of those that tie in time."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from recbole_cdsr.datasets.event_types import is_target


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
    keys = []
    if ties["order"] == "hash":
        user_hashes = _hashes(f"{ties['seed']}\t{user}" for user in users[1])
        item_hashes = _hashes(f"{domain}\t{item}" for domain, item in items[1])
        hashes = _mix(_mix(user_hashes[users[0]] ^ times.view(np.uint64)) ^ item_hashes[items[0]])
        keys = [hashes] if types is None else [types[0], hashes, is_target(*types)]
    return np.lexsort([*keys, *([] if splits is None else [splits]), times, users[0]])
