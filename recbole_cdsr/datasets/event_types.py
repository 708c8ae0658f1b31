"""Event types, such as view and buy, and which of them are targets."""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.ingest.ids import Ids, folded
from recbole_cdsr.ingest.returns import is_purchase

MAX_EVENT_TYPES = 100

logger = logging.getLogger(__name__)


def described(names: Iterable[str], targets: Iterable[str] | None) -> dict[str, list[str]]:
    """The manifest's entries for the types in a log. Without `targets`, all are targets."""
    types = sorted({folded(name) for name in names})
    if len(types) > MAX_EVENT_TYPES:
        raise CDSRError(
            f"There are {len(types):,} event types, and the limit is {MAX_EVENT_TYPES}. "
            f"Is {option('event_column')} right?"
        )
    chosen = set()
    for name in targets or types:
        if folded(name) not in types:
            raise unknown("target event", name, types)
        chosen.add(folded(name))
    return {"event_types": types, "target_events": sorted(chosen)}


def with_more(manifest: Mapping[str, Any], found: Ids) -> dict[str, list[str]]:
    """The entries once these types have joined. They are targets only if the user never chose any."""
    types, targets = manifest["event_types"], manifest["target_events"]
    were_chosen = manifest.get("choices", {}).get("target_events") or targets != types
    return described([*types, *found.names], targets if were_chosen else None)


def counts_of_new_types(before: Mapping[str, Any], after: Mapping[str, Any], events: pd.DataFrame) -> dict[str, int]:
    """`before` and `after` are manifests."""
    counts = {}
    for code, name in enumerate(after.get("event_types", ())):
        if name not in before["event_types"]:
            counts[f"of the new type {name} ({role_of(name, after)})"] = int((events["event"] == code).sum())
    return counts


def role_of(name: str, manifest: Mapping[str, Any]) -> str:
    return "target" if name in manifest["target_events"] else "history only"


def _listed(names: Collection[str]) -> str:
    return ", ".join(repr(name[:40]) for name in sorted(names)[:10]) + (" and more" if len(names) > 10 else "")


def object_to_unasked_types(found: Collection[str], can_ask: bool) -> None:
    """For a build that was told nothing of types. Whether a view counts as a purchase is for the user to say."""
    if len(found) < 2:
        return
    problem = f"The log has a column of event types, with {_listed(found)}."
    if not can_ask:
        logger.warning("%s They all count alike. To tell them apart, build a data set with --target_events.", problem)
        return
    raise CDSRError(
        f"{problem} Name those to predict with {option('target_events')}, or those to leave out with "
        f"{option('ignore_events')}. To count all rows alike, give {option('event_column', '')}."
    )


def refuse_further_types(found: set[str], taken: set[str]) -> None:
    """For a data set without types, whose logs have shown the types `taken`, and in which all events count alike."""
    if found <= taken:
        return
    if not taken and len(found) == 1 and is_purchase(min(found)):  # no event is worth more than a purchase
        return
    raise CDSRError(
        f"The log has events of the types {_listed(found - taken)}, and the run has no types, so they would count "
        f"like all its other events. Leave some out with {option('ignore_events')}, and take the rest with "
        f"{option('insist', True)}; later updates remember both. To keep types apart, build the data set again with "
        f"{option('target_events')}."
    )


def type_codes(found: Ids, manifest: Mapping[str, Any]) -> np.ndarray:
    """Each event's index in the data set's types, or -1."""
    indices = {name: index for index, name in enumerate(manifest["event_types"])}
    return np.array([indices.get(folded(name), -1) for name in found.names], np.int8)[found.codes]


def is_target(codes: np.ndarray, manifest: Mapping[str, Any]) -> np.ndarray:
    return np.isin(manifest["event_types"], manifest["target_events"])[codes]
