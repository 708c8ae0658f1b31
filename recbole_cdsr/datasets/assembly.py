"""Putting logs together as the tables of a data set."""

import logging
from collections import Counter
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from recbole_cdsr.config.settings import ListOf, Seed
from recbole_cdsr.datasets import event_types
from recbole_cdsr.datasets.atomic import TEST, TRAIN, VALID, Tables
from recbole_cdsr.datasets.filters import FilterOptions, apply_filters
from recbole_cdsr.datasets.item_table import check_item_count
from recbole_cdsr.datasets.ordering import in_order
from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.ingest.cells import objects
from recbole_cdsr.ingest.columns import Wanted
from recbole_cdsr.ingest.ids import Ids, folded
from recbole_cdsr.ingest.item_files import ItemOptions
from recbole_cdsr.ingest.reading import INCOMPLETE, Name, Sources, each_source, read_log, too_frequent
from recbole_cdsr.ingest.tables import NoContent, table_name
from recbole_cdsr.ingest.times import are_calendar_times, parse_moment

MAX_DOMAINS = 64

logger = logging.getLogger(__name__)


class BuildOptions(ItemOptions, FilterOptions):
    target_events: Annotated[ListOf[Name], Field(min_length=1)] | None = None
    ties: Literal["hash", "file"] = "hash"
    tie_seed: Seed = 0
    split_dates: Annotated[ListOf[Annotated[str, BeforeValidator(str)]], Field(min_length=2, max_length=2)] | None = (
        None
    )


def read_logs(
    name: str | None,
    sources: Mapping[int, Sources | None],
    options: BuildOptions,
    skipped: Counter[str],
    stored: Container[str] = (),
) -> dict[str, Any]:
    """The columns of `read_log`, for all logs together. Where no log names a domain, it is `name`.

    `stored` has the ids of a data set that the events will join. Logs may then be empty, and so may the result,
    whose `log` numbers the log of each event.
    """
    in_files = sources.get(VALID) is not None or sources.get(TEST) is not None
    if in_files + bool(options.split_column) + bool(options.split_dates) > 1:
        raise CDSRError(
            f"Give only one kind of split: {option('valid')} and {option('test')} logs, or {option('split_column')} "
            f"or {option('split_dates')} alone."
        )
    extra = ["rating"] * (options.min_rating is not None) + ["split"] * bool(options.split_column)
    extra += ["event"] * bool(options.event_column or options.target_events)
    parts, is_calendar, has_domain = list[dict[str, Any]](), {}, {}
    for split, logs in sources.items():
        empty, filled = {}, set()
        for domain, log in each_source(logs):
            part = {}
            with suppress(NoContent):
                in_column = ["domain"] * (domain is None)
                part = read_log(
                    log, options, extra + in_column * (name is None), skipped, in_column * bool(name), stored
                )
            if not (rows := len(part.get("time", ()))):
                empty[domain] = table_name(log)
                continue
            filled.add(domain)
            has_domain[bool(domain) or "domain" in part] = table_name(log)
            is_calendar[are_calendar_times(part["time"])] = table_name(log)
            part.setdefault("domain", Ids(np.zeros(rows, np.int8), objects([domain or name])))
            if stored:
                part["log"] = np.full(rows, len(parts))
            parts.append(part | {"split": np.full(rows, split, np.int8)} if in_files else part)
            Wanted((), (), options).check_count(sum(len(part["time"]) for part in parts), "The data set")
        for domain in () if stored else empty.keys() - filled:
            raise CDSRError(f"{empty[domain]} holds no events.")
    if not parts and stored:
        return {}
    if not parts:
        raise CDSRError("No log was given.")
    if len(has_domain) == 2:
        raise CDSRError(f"{has_domain[False]} has no domain column, and {has_domain[True]} has a domain.")
    if False in has_domain and not stored and not has_domain[False].endswith(".inter"):  # as is usual for RecBole
        logger.info("%s has no domain column, so all its events are of one domain, '%s'.", has_domain[False], name)
    if len(is_calendar) == 2 and not options.time_unit:
        raise CDSRError(
            f"{is_calendar[True]} has calendar times, and {is_calendar[False]} has small numbers, so their events "
            f"cannot be put in one order. Save both as dates, or give {option('time_unit')} if both count from 1970."
        )
    columns: dict[str, Any] = {
        role: (Ids.joined if isinstance(first, Ids) else np.concatenate)([part[role] for part in parts])
        for role, first in parts[0].items()
    }
    # A word such as NULL may be rare in each day's file, and frequent in a year of them.
    for role in ("user", "item") if len(parts) > 1 and options.missing_ids is None else ():
        if nobody := columns[role].placeholders(stored):
            if not options.drop_incomplete:
                cure = f"Leave them out with {option('drop_incomplete', True)}.{too_frequent(nobody[0], role)}"
                raise CDSRError(f"Some rows of the logs have no {role}. {cure}")
            whole = columns[role].without(nobody).codes >= 0
            skipped[INCOMPLETE] += int((~whole).sum())
            columns = {
                key: Ids.joined([each[whole]]) if isinstance(each, Ids) else each[whole]
                for key, each in columns.items()
            }
    return columns


def _number_domains(spellings: Ids) -> tuple[np.ndarray, list[str]]:
    merged, keys = pd.factorize(objects([folded(name) for name in spellings.names]), sort=True)
    if len(keys) > MAX_DOMAINS:
        raise CDSRError(
            f"There are {len(keys):,} domains, and the limit is {MAX_DOMAINS}. Is {option('domain_column')} right?"
        )
    variants = [spellings.names[merged == index] for index in range(len(keys))]
    names = [name if len(found) > 1 else found[0] for name, found in zip(keys, variants, strict=True)]
    return merged[spellings.codes], names


def _protocol(events: pd.DataFrame, options: BuildOptions) -> dict[str, Any]:
    if "split" in events:
        return {"eval_args": {"split": "given"}}
    if not options.split_dates:
        return {}
    valid_from, test_from = moments = [parse_moment(date, options) for date in options.split_dates]
    first, last = events["time"].min(), events["time"].max()
    if not first < valid_from < test_from <= last:
        raise CDSRError(
            f"{option('split_dates')} needs two dates in order, within the events' times: "
            f"{pd.Timestamp(first)} to {pd.Timestamp(last)} UTC."
        )
    # A stored cut is read with no options, so one that may depend on them is written out.
    if options.timezone or options.time_unit or options.time_format:
        zoned = (pd.Timestamp(moment, tz="UTC").tz_convert(options.timezone or "UTC") for moment in moments)
        return {"eval_args": {"split": {"TS": [moment.isoformat() for moment in zoned]}}}
    return {"eval_args": {"split": {"TS": options.split_dates}}}


def from_logs(name: str, sources: Mapping[int, Sources | None], options: BuildOptions) -> Tables:
    """`sources` has the logs of TRAIN, and of VALID and TEST where the split is ready-made."""
    dropped: Counter[str] = Counter()
    columns = read_logs(name, sources, options, dropped)
    users, item_ids = (pd.Index(columns[role].names, dtype="str") for role in ("user", "item"))
    columns["domain"], domains = _number_domains(columns["domain"])
    columns |= {role: columns[role].codes for role in ("user", "item")}
    types = event_types.described(columns["event"], options.target_events) if "event" in columns else {}
    if types:
        columns["event"] = event_types.type_codes(columns["event"], types)
    events = pd.DataFrame({role: columns.pop(role) for role in list(columns)}, copy=False)
    dropped = +dropped
    rows_read = len(events) + dropped.total()
    if "split" in events:
        trained = events["domain"][events["split"] == TRAIN].unique()
        for untrained in np.delete(domains, trained):
            raise unknown("domain among the training events", untrained, np.take(domains, trained))
    events["item"], keys = pd.factorize(events["domain"].to_numpy() * len(item_ids) + events["item"], sort=True)
    items = pd.DataFrame({"domain": keys // len(item_ids), "item_id": item_ids.take(keys % len(item_ids))})

    ties = {"order": "hash", "seed": options.tie_seed} if options.ties == "hash" else {"order": "file"}
    events = in_order(events, users, items, domains, {"ties": ties, **types})
    events = apply_filters(events, options, len(domains), dropped)
    counts = {"rows read": rows_read, **dropped, "events kept": len(events)}
    for domain, count in zip(domains, np.bincount(events["domain"], minlength=len(domains)), strict=True):
        if not count:
            raise CDSRError(
                f"No event of '{domain}' is left: {', '.join(f'{step}: {n:,}' for step, n in counts.items())}."
            )

    events = events.drop(columns=["domain", "rating"], errors="ignore").reset_index(drop=True)
    events["user"], kept_users = pd.factorize(events["user"], sort=True)
    events["item"], kept_items = pd.factorize(events["item"], sort=True)
    check_item_count(len(kept_items))
    if types and not event_types.is_target(events["event"].to_numpy(), types).any():
        raise CDSRError(f"The filters leave no event of the types {', '.join(types['target_events'])}.")
    if copies := int((events.filter(["user", "item", "time", "event"]).diff() == 0).all(axis=1).sum()):
        logger.warning(
            "%s events have the user, item and time of the event before. They are kept; if they are copies, "
            "they make targets too easy, so build with %s.",
            f"{copies:,}",
            option("duplicates", "exact"),
        )
    manifest = {"settings": _protocol(events, options), "ties": ties, "choices": options.as_used(), "counts": counts}
    kept, filtered_out = items.take(kept_items).reset_index(drop=True), items.drop(kept_items)
    return Tables(domains, users.take(kept_users), kept, events, manifest | types, filtered_out=filtered_out)
