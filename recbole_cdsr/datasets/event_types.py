"""Event types, such as view and buy, and which of them are targets."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.ingest.ids import Ids, folded

MAX_EVENT_TYPES = 100


def _indices(names: Any, types: list[str], what: str) -> list[int]:
    for name in names:
        if folded(name) not in types:
            raise unknown(what, name, types)
    return [types.index(folded(name)) for name in names]


def described(found: Ids, targets: list[str] | None) -> dict[str, list[str]]:
    """The manifest's entries for a log's column of types."""
    types = sorted({folded(name) for name in found.names})
    if len(types) > MAX_EVENT_TYPES:
        raise CDSRError(
            f"There are {len(types):,} event types, and the limit is {MAX_EVENT_TYPES}. "
            f"Is {option('event_column')} right?"
        )
    chosen = sorted(set(_indices(targets or types, types, "target event")))
    return {"event_types": types, "target_events": [types[index] for index in chosen]}


def with_more(manifest: Mapping[str, Any], found: Ids) -> dict[str, list[str]]:
    """The entries once these types have joined. They are targets only if all types were."""
    types, targets = manifest["event_types"], manifest["target_events"]
    names = np.array([*types, *found.names], dtype=object)
    return described(Ids(np.arange(len(names)), names), None if targets == types else targets)


def type_codes(found: Ids, manifest: Mapping[str, Any]) -> np.ndarray:
    """Each event's index in the data set's types."""
    return np.array(_indices(found.names, manifest["event_types"], "event type"), np.int8)[found.codes]


def is_target(codes: np.ndarray, manifest: Mapping[str, Any]) -> np.ndarray:
    return np.isin(manifest["event_types"], manifest["target_events"])[codes]
