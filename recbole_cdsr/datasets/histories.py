"""Reading the events that come with a request, by the rules of the run's data set."""

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recbole_cdsr.datasets.event_types import type_codes
from recbole_cdsr.datasets.plausibility import are_counters, check_clock
from recbole_cdsr.datasets.reading_rules import precedents_of, reading_options
from recbole_cdsr.ingest.ids import domain_numbers
from recbole_cdsr.ingest.reading import INCOMPLETE, UNASKED_TYPES, Log, LogOptions, read_log
from recbole_cdsr.ingest.returns import NEGATIVE, OF_TYPE


@dataclass(frozen=True)
class History:
    user_ids: np.ndarray
    """In order of first appearance."""
    events: dict[str, np.ndarray]
    """In the log's order: `user` (an index in `user_ids`), `item` (as `find` gave it), `time`, and in a data set with
    types `event` (an index in the manifest's `event_types`)."""
    skipped: dict[str, int]
    """`unknown_items`, `incomplete_rows`, and `unknown_types`, which includes left-out types and returns."""


def read_history(
    manifest: Mapping[str, Any],
    domains: Sequence[str],
    log: Log,
    given: Mapping[str, Any],
    stored: Container[str],
    find: Callable[[np.ndarray, np.ndarray], np.ndarray],
    *,
    last_time: int,
    append: bool = False,
) -> History:
    """The events of `log` whose item and type the data set knows.

    `given` has the reading options that the caller set, and `stored` is as in `as_id`. `find` turns the indices of
    domains and the user's item ids into internal ids, with 0 for an unknown item. `last_time` is the data set's.
    With `append` the events are to join the stored ones. Without it they stand alone, so their times may be
    counters, and their user may be called "guest".
    """
    options = reading_options(manifest, given, LogOptions)
    precedents = precedents_of(manifest)
    if not append:
        precedents = replace(precedents, placeholders={}, any_placeholder=False)
    needed, optional = ([], ["domain"]) if len(domains) == 1 else (["domain"], [])
    if "event_types" in manifest:
        needed.append("event")
    left_out: Counter[str] = Counter()
    read = read_log(log, options, needed, left_out, optional, stored, precedents)
    times = read["time"]
    if len(times) and not options.insist:
        is_in_another_unit = options.time_unit and not are_counters(times, options)
        if append or is_in_another_unit:
            check_clock(np.array([last_time]), times, options)

    domain_indices = np.zeros(len(times), np.int64)
    if "domain" in read:
        domain_indices = domain_numbers(read["domain"].names, domains)[read["domain"].codes]
    items = find(domain_indices, read["item"].names[read["item"].codes])
    events = {"user": read["user"].codes, "item": items, "time": times}
    has_known_type = np.ones(len(times), bool)
    if "event" in read:
        events["event"] = type_codes(read["event"], manifest)
        has_known_type = events["event"] >= 0
    elif UNASKED_TYPES in read and precedents.event_types:
        is_known = [name in precedents.event_types for name in read[UNASKED_TYPES].names]
        has_known_type = np.array([*is_known, True])[read[UNASKED_TYPES].codes]  # the last is for rows without a type

    ignored = sum(count for reason, count in left_out.items() if reason.startswith((OF_TYPE, NEGATIVE)))
    skipped = {
        "unknown_items": int((has_known_type & (items == 0)).sum()),
        "unknown_types": int((~has_known_type).sum()) + ignored,
        "incomplete_rows": left_out[INCOMPLETE],
    }
    is_kept = has_known_type & (items > 0)
    return History(read["user"].names, {name: column[is_kept] for name, column in events.items()}, skipped)
