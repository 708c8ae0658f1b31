"""What a data set is like."""

from pathlib import Path
from typing import Any

import numpy as np

from recbole_cdsr.config.properties import shipped
from recbole_cdsr.data.splits import SplitEvents
from recbole_cdsr.datasets.atomic import TEST, TRAIN, VALID
from recbole_cdsr.datasets.named import dataset_settings, open_dataset
from recbole_cdsr.storage import PathLike


def inspect(name: str, data_path: PathLike = "dataset_atomic") -> dict[str, Any]:
    """Figures for each domain, and for each pair of domains the users they share and the moves between them."""
    tables = open_dataset(name, Path(data_path))
    protocol = dataset_settings(name, Path(data_path)).get("eval_args", {})
    split = (shipped("overall.yaml")["eval_args"] | protocol)["split"]
    events = SplitEvents(tables, split)
    catalogue, sequences, roles = events.catalogue, events.sequences, events.roles
    rows, names = sequences.rows, tables.domains
    domains = catalogue.item_domains[sequences.items]
    follows = np.diff(rows, prepend=-1) == 0
    tied = follows & (np.diff(tables.events["time"], prepend=0) == 0)
    repeats = sequences.repeats()
    unseen = events.popularity[sequences.items] == 0
    present = np.zeros((len(names), len(tables.users)), dtype=bool)
    present[domains, tables.events["user"]] = True
    pairs = (domains[:-1] * len(names) + domains[1:])[follows[1:]]
    moves = np.bincount(pairs, minlength=len(names) ** 2).reshape(len(names), -1)

    def figures(own: np.ndarray, users: np.ndarray, items: int) -> dict[str, Any]:
        lengths = np.bincount(rows[own])
        lengths = lengths[lengths > 0] if own.any() else np.zeros(1, dtype=np.int64)
        return {
            "users": int(users.sum()),
            "users also in another domain": int((users & (present.sum(0) > 1)).sum()),
            "items": items,
            "events": int(own.sum()),
            "history length, mean": float(lengths.mean()),
            "history length, median": float(np.median(lengths)),
            "history length, longest": int(lengths.max()),
            "training events": int((own & (roles == TRAIN)).sum()),
            "validation targets": int((own & (roles == VALID)).sum()),
            "test targets": int((own & (roles == TEST)).sum()),
            "validation targets never seen in training": int((own & (roles == VALID) & unseen).sum()),
            "test targets never seen in training": int((own & (roles == TEST) & unseen).sum()),
            "share tied in time with the event before": float((own & tied).sum() / max(1, (own & follows).sum())),
            "repeats of an earlier item": int((own & repeats).sum()),
        }

    numbered = list(enumerate(names))
    return {
        "description": tables.manifest.get("description", ""),
        "split": split,
        "ties": tables.manifest["ties"]["order"],
        "domains": {name: figures(domains == d, present[d], int(catalogue.sizes[d])) for d, name in numbered},
        "total": figures(domains >= 0, present.sum(0) > 0, len(tables.items)),
        "users in all domains": int(present.all(0).sum()),
        "shared users": {a: {b: int((present[i] & present[j]).sum()) for j, b in numbered} for i, a in numbered},
        "transitions": {a: {b: int(moves[i, j]) for j, b in numbered} for i, a in numbered},
    }
