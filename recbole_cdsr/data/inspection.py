"""What a data set is like."""

from pathlib import Path
from typing import Any

import numpy as np

from recbole_cdsr.config.properties import shipped
from recbole_cdsr.data.splits import SplitEvents
from recbole_cdsr.datasets.atomic import TEST, TRAIN, VALID, Tables
from recbole_cdsr.datasets.event_types import role_of
from recbole_cdsr.datasets.named import dataset_settings, open_dataset
from recbole_cdsr.ingest.availability import NO_END
from recbole_cdsr.ingest.item_files import NO_LAUNCH
from recbole_cdsr.storage import PathLike


def _marked(tables: Tables) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The items and the events that each further figure counts."""
    items, of_events = tables.items, tables.events["item"].to_numpy()
    on_items, on_events = {}, {}
    if "listed" in items:
        has_text = (items["text"] != "").to_numpy() if "text" in items else np.zeros(len(items), bool)
        on_items["listed items"] = items["listed"].to_numpy()
        on_items["items without events"] = np.bincount(of_events, minlength=len(items)) == 0
        on_items["items with text"], on_events["events with text"] = has_text, has_text[of_events]
    if "available_from" in items:
        on_items["items with a launch time"] = items["available_from"].to_numpy() != NO_LAUNCH
    if "available_until" in items:
        on_items["items with an end time"] = items["available_until"].to_numpy() != NO_END
    if tables.vectors is not None:
        on_items["items with a vector"] = tables.vectors.any(1)
    for code, name in enumerate(tables.manifest.get("event_types", ())):
        role = role_of(name, tables.manifest)
        on_events[f"events of type {name} ({role})"] = tables.events["event"].to_numpy() == code
    return on_items, on_events


def inspect(name: str, data_path: PathLike = "dataset_atomic") -> dict[str, Any]:
    """Describe a data set.

    Args:
        name: A named data set, or one of your own.
        data_path: The folder of data sets.

    Returns:
        Figures for each domain. For each pair of domains, the users that they share and the moves between them.
    """
    tables = open_dataset(name, Path(data_path))
    protocol = dataset_settings(name, Path(data_path)).get("eval_args", {})
    split = (shipped("overall.yaml")["eval_args"] | protocol)["split"]
    events = SplitEvents(tables, split)
    catalogue, sequences, roles = events.catalogue, events.sequences, events.roles
    rows, names = sequences.rows, tables.domains
    domains = catalogue.item_domains[sequences.items]
    follows = np.diff(rows, prepend=-1) == 0
    tied = follows & (np.diff(tables.events["time"], prepend=0) == 0)
    repeats = sequences.repeats() & sequences.can_be_target
    valid, test = ((roles == role) & sequences.can_be_target for role in (VALID, TEST))
    unseen = events.popularity[sequences.items] == 0
    present = np.zeros((len(names), len(tables.users)), dtype=bool)
    present[domains, tables.events["user"]] = True
    pairs = (domains[:-1] * len(names) + domains[1:])[follows[1:]]
    moves = np.bincount(pairs, minlength=len(names) ** 2).reshape(len(names), -1)

    item_domains, marked = tables.items["domain"].to_numpy(), _marked(tables)

    def figures(own: np.ndarray, users: np.ndarray, items: np.ndarray) -> dict[str, Any]:
        lengths = np.bincount(rows[own])
        lengths = lengths[lengths > 0] if own.any() else np.zeros(1, dtype=np.int64)
        return {
            "users": int(users.sum()),
            "users also in another domain": int((users & (present.sum(0) > 1)).sum()),
            "items": int(items.sum()),
            **{figure: int((items & marks).sum()) for figure, marks in marked[0].items()},
            "events": int(own.sum()),
            **{figure: int((own & marks).sum()) for figure, marks in marked[1].items()},
            "history length, mean": float(lengths.mean()),
            "history length, median": float(np.median(lengths)),
            "history length, longest": int(lengths.max()),
            "training events": int((own & (roles == TRAIN)).sum()),
            "validation targets": int((own & valid).sum()),
            "test targets": int((own & test).sum()),
            "validation targets never seen in training": int((own & valid & unseen).sum()),
            "test targets never seen in training": int((own & test & unseen).sum()),
            "share tied in time with the event before": float((own & tied).sum() / max(1, (own & follows).sum())),
            "repeats of an earlier item": int((own & repeats).sum()),
        }

    numbered = list(enumerate(names))
    return {
        "description": tables.manifest.get("description", ""),
        "split": split,
        "ties": tables.manifest["ties"]["order"],
        "domains": {name: figures(domains == d, present[d], item_domains == d) for d, name in numbered},
        "total": figures(domains >= 0, present.sum(0) > 0, item_domains >= 0),
        "users in all domains": int(present.all(0).sum()),
        "shared users": {a: {b: int((present[i] & present[j]).sum()) for j, b in numbered} for i, a in numbered},
        "transitions": {a: {b: int(moves[i, j]) for j, b in numbered} for i, a in numbered},
    }
