"""Removing people from a data set, so that a later export does not bring them back.

The manifest keeps a salted hash of each id, with the time up to which its events are barred:

    "forgotten": {"salt": "5f0c...", "groups": [{"until": 1706140800000000000, "hashes": "base64 of 8 bytes each"}]}
"""

import base64
import hashlib
import logging
import secrets
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.datasets.strays import NO_TIME, last_time_of, latest_of_each
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.cells import objects
from recbole_cdsr.ingest.ids import IdIndex, Ids, as_id

logger = logging.getLogger(__name__)


def without_users(tables: Tables, names: np.ndarray, new: Mapping[str, Any]) -> tuple[Tables, dict[str, int]]:
    """The data set without these users, and counts. `new` has the columns of the events that are about to join it."""
    rows, latest = _rows_and_latest_times(tables, names)
    users, times = tables.events["user"].to_numpy(), tables.events["time"].to_numpy()
    if new:
        new_users = new["user"]
        new_rows = pd.Index(new_users.names, dtype=object).get_indexer(names)
        latest = np.maximum(latest, latest_of_each(new_users.codes, new["time"], len(new_users.names) + 1)[new_rows])
        users, times = np.append(users, len(tables.users) + new_users.codes), np.append(times, new["time"])
    # A stray date far ahead would bar everyone's return for years.
    cut_offs = np.maximum(latest, last_time_of(times, users, tables.manifest))
    if len(names) and (rows < 0).all():
        logger.warning("The run has none of the users to forget. Are their ids written as in the log?")
    return _without(tables, names, rows, cut_offs)


def without_users_until(tables: Tables, requests: Mapping[str, int]) -> tuple[Tables, dict[str, int]]:
    """The same where the time of each user's request is known, as it is to a server."""
    names = objects(list(requests))
    rows, latest = _rows_and_latest_times(tables, names)
    return _without(tables, names, rows, np.maximum(latest, np.fromiter(requests.values(), np.int64)))


def _rows_and_latest_times(tables: Tables, names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = IdIndex(tables.users.to_numpy(object)).find(names)
    users, times = tables.events["user"].to_numpy(), tables.events["time"].to_numpy()
    # A row of -1, for a name that is not there, finds the last place, which is nobody's.
    return rows, latest_of_each(users, times, len(tables.users) + 1)[rows]


def _without(
    tables: Tables, names: np.ndarray, rows: np.ndarray, cut_offs: np.ndarray
) -> tuple[Tables, dict[str, int]]:
    manifest = with_cut_offs(tables.manifest, names, cut_offs)
    is_kept = np.ones(len(tables.users), bool)
    is_kept[rows[rows >= 0]] = False
    events = tables.events[is_kept[tables.events["user"]]].reset_index(drop=True)
    events["user"] = (is_kept.cumsum() - 1)[events["user"]]
    counts = {
        "users forgotten": int((~is_kept).sum()),
        "their events": len(tables.events) - len(events),
        "ids to forget that the run did not have": int((rows < 0).sum()),
    }
    return replace(tables, users=tables.users[is_kept], events=events, manifest=manifest), counts


def are_forgotten(manifest: Mapping[str, Any], users: Ids, times: np.ndarray) -> np.ndarray:
    """Marks the events of forgotten users, up to their cut-offs. A person who returns later is a new user."""
    if "forgotten" not in manifest:
        return np.zeros(len(times), bool)
    cut_offs = _cut_offs(manifest["forgotten"])
    hashes = _hashes(users.names, manifest["forgotten"]["salt"])
    return times <= cut_offs.reindex(hashes, fill_value=NO_TIME).to_numpy()[users.codes]


def _hashes(names: Iterable[str], salt: str) -> np.ndarray:
    key = bytes.fromhex(salt)
    digests = []
    for name in names:
        with suppress(CDSRError):  # an earlier release may have stored 1001 as "1001.0"
            name = as_id(name) or name
        digests.append(hashlib.blake2b(name.encode(), digest_size=8, key=key).digest())
    return np.frombuffer(b"".join(digests), "<i8")


def _cut_offs(record: Mapping[str, Any]) -> pd.Series:
    """By hash."""
    groups = [
        pd.Series(group["until"], np.frombuffer(base64.b64decode(group["hashes"]), "<i8"), np.int64)
        for group in record["groups"]
    ]
    return pd.concat(groups) if groups else pd.Series(index=np.empty(0, np.int64), dtype=np.int64)


def with_cut_offs(manifest: dict[str, Any], names: Collection[str], times: Collection[int]) -> dict[str, Any]:
    if not len(names):
        return manifest
    record = manifest.get("forgotten") or {"salt": secrets.token_hex(16), "groups": []}
    added = pd.Series(list(times), _hashes(names, record["salt"]), np.int64)
    cut_offs = pd.concat([_cut_offs(record), added]).groupby(level=0).max()
    groups = [
        {"until": int(until), "hashes": base64.b64encode(group.index.to_numpy("<i8").tobytes()).decode()}
        for until, group in cut_offs.groupby(cut_offs.to_numpy())
    ]
    return manifest | {"forgotten": record | {"groups": groups}}
