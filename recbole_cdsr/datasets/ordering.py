"""The order of a user's events, and of those that tie in time."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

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
    events: Any, users: Iterable[str], items: Iterable[tuple[str, str]], manifest: Mapping[str, Any]
) -> np.ndarray:
    """The permutation that sorts events by user, time, ready-made split, and then the data set's rule for ties.

    `events` has columns as in `Tables`, whose codes index the ids in `users` and the (domain, id) pairs in `items`.
    A fixed order of ties, such as by item id, is one that a model can learn, and it decides which event is the
    target. So the hash differs between users, and depends on nothing but the events themselves and the seed.
    Within a tie a target comes last, as a purchase follows its view.
    """
    user_codes, item_codes, times = (np.asarray(events[name]) for name in ("user", "item", "time"))
    order = times.argsort()
    order = order.take(stable_order(user_codes.take(order)))
    firsts = starts_of_runs(user_codes.take(order)) | starts_of_runs(times.take(order))
    if firsts.all():
        return order
    ties_with_previous = ~firsts
    ties_with_next = np.append(ties_with_previous[1:], False)
    places = np.flatnonzero(ties_with_previous | ties_with_next)
    tied = order[places]
    ties = manifest["ties"]
    keys = [tied]  # for np.lexsort, where a later key outranks an earlier one
    if ties["order"] == "hash":
        user_hashes = _hashes(f"{ties['seed']}\t{user}" for user in users)[user_codes[tied]]
        item_hashes = _hashes(f"{domain}\t{item}" for domain, item in items)[item_codes[tied]]
        hashes = _mix(_mix(user_hashes ^ times[tied].view(np.uint64)) ^ item_hashes)
        keys = [tied, hashes]
        if "event" in events:
            types = np.asarray(events["event"])[tied]
            keys = [tied, types, hashes, is_target(types, manifest)]
    if "split" in events:
        keys.append(np.asarray(events["split"])[tied])
    order[places] = tied[np.lexsort([*keys, firsts[places].cumsum()])]
    return order


def in_order(
    events: pd.DataFrame, users: pd.Index, items: pd.DataFrame, domains: Sequence[str], manifest: Mapping[str, Any]
) -> pd.DataFrame:
    """The events in `event_order`, from the parts of `Tables`."""
    named = zip((domains[domain] for domain in items["domain"]), items["item_id"].tolist(), strict=True)
    return events.take(event_order(events, users.tolist(), named, manifest)).reset_index(drop=True)
