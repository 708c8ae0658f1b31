"""A data set as it stood at some moment."""

from typing import Any

import numpy as np

from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.datasets.merging import Merged


def before(tables: Tables, moment: int, with_all_listed: bool = False) -> Tables:
    """It has no trace of a later event, user, item or event type. A run that is to be served needs all listed items."""
    events = tables.events[tables.events["time"] < moment].drop(columns="split", errors="ignore")
    manifest: dict[str, Any] = tables.manifest | {"settings": {}}
    kept = {
        "user": np.bincount(events["user"], minlength=len(tables.users)) > 0,
        "item": np.bincount(events["item"], minlength=len(tables.items)) > 0,
    }
    if "available_from" in tables.items:
        kept["item"] |= tables.items["available_from"].to_numpy() < moment
    if with_all_listed and "listed" in tables.items:
        kept["item"] |= tables.items["listed"].to_numpy()
    if "event" in events:
        names = np.array(manifest["event_types"])
        kept["event"] = np.isin(names, [*names[events["event"].unique()], *manifest["target_events"]])
        manifest["event_types"] = names[kept["event"]].tolist()
    numbers = {name: (marks.cumsum() - 1).astype(events[name].dtype)[events[name]] for name, marks in kept.items()}
    return Tables(
        tables.domains,
        tables.users[kept["user"]],
        tables.items[kept["item"]].reset_index(drop=True),
        events.assign(**numbers).reset_index(drop=True),
        manifest,
        None if tables.vectors is None else tables.vectors[kept["item"]],
        relations=tables.relations,
    )


def grown(tables: Tables, old: Tables, since: int, until: int, with_all_listed: bool) -> Merged:
    """What an update adds to `old`, which is the data set before `since`."""
    new = before(tables, until, with_all_listed)
    is_old = new.events["time"].to_numpy() < since
    counts = {
        "new events": int((~is_old).sum()),
        "new users": len(new.users) - len(old.users),
        "new items": len(new.items) - len(old.items),
    }
    return Merged(new, np.where(is_old, is_old.cumsum() - 1, -1), counts)
