"""Importing a folder in the format of C2DSR's release, with its windows and its split."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_cdsr.datasets.atomic import CONTEXT, NANOSECONDS, TEST, TRAIN, VALID, Tables
from recbole_cdsr.errors import CDSRError

_FILES = {TRAIN: "traindata_new.txt", VALID: "validdata_new.txt", TEST: "testdata_new.txt"}


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise CDSRError(
            f"Cannot read {path}: {getattr(error, 'strerror', error)}. "
            f"A C2DSR folder has Alist.txt, Blist.txt and {', '.join(_FILES.values())}."
        ) from None
    return ((number, line.strip().split("\t")) for number, line in enumerate(lines, start=1) if line.strip())


def _ids_by_index(path: Path) -> dict[int, str]:
    """Each line ends with an id and its index."""
    ids = {}
    for number, cells in _rows(path):
        if len(cells) < 2 or not cells[-1].isdecimal():
            raise CDSRError(f"{path}, line {number} does not end with an id, a tab and an index.")
        ids[int(cells[-1])] = cells[-2]
    return dict(sorted(ids.items()))


def _windows(path: Path, n_items: int) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Each row's user, and its (item, seconds) events. The target is the last after a stable sort by time."""
    for number, cells in _rows(path):
        try:
            user = int(cells[0])
            events = [(int(item), int(time)) for item, time, *_ in (cell.split("|") for cell in cells[2:] if cell)]
        except ValueError:
            events = []
        if not events or not all(0 <= item < n_items and abs(time) < 9e9 for item, time in events):
            raise CDSRError(
                f"{path}, line {number} is not a user, a sequence id and events such as 12|1393113600|, "
                f"separated by tabs, with items below {n_items}."
            )
        yield user, sorted(events, key=lambda event: event[1])


def _domain_names(folder: Path) -> list[str]:
    """From a folder's name such as Food-Kitchen."""
    names = folder.resolve().name.lower().split("-")
    if len(names) == 2 and all(names) and names[0] != names[1]:
        return names
    return ["a", "b"]


def _read_items(folder: Path) -> pd.DataFrame:
    # B's indices restart at 0 in some releases and follow A's in others. In the rows they always follow.
    of_a, of_b = (list(_ids_by_index(folder / name).values()) for name in ("Alist.txt", "Blist.txt"))
    items = pd.DataFrame({"domain": np.repeat([0, 1], [len(of_a), len(of_b)]), "item_id": of_a + of_b})
    repeated = items["item_id"][items.duplicated()]
    if len(repeated):
        raise CDSRError(f"{folder} lists the item {repeated.iloc[0]!r} twice in one domain.")
    return items


def read_c2dsr(folder: Path) -> Tables:
    items = _read_items(folder)
    user_ids = _ids_by_index(folder / "userlist.txt") if (folder / "userlist.txt").exists() else {}

    rows, sequence = [], 0
    for split, name in _FILES.items():
        for user, window in _windows(folder / name, len(items)):
            role_of_history = TRAIN if split == TRAIN else CONTEXT
            roles = [role_of_history] * (len(window) - 1) + [split]
            for (item, seconds), role in zip(window, roles, strict=True):
                rows.append((user_ids.get(user, str(user)), item, seconds * NANOSECONDS, role, sequence))
            sequence += 1
    if not rows:
        raise CDSRError(f"{folder} holds no events.")
    events = pd.DataFrame(rows, columns=["user", "item", "time", "split", "sequence"])
    events["user"], users = pd.factorize(events["user"])
    manifest = {
        "description": "Imported from C2DSR's format.",
        "settings": {"MAX_ITEM_LIST_LENGTH": 30, "eval_args": {"mode": "full", "split": "given"}},
        "ties": {"order": "file"},
        "counts": {"rows read": len(events), "events kept": len(events)},
    }
    return Tables(_domain_names(folder), users, items, events, manifest)
