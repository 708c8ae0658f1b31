"""Putting logs together as the tables of a data set."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from recbole_cdsr.config.settings import ListOf, Seed
from recbole_cdsr.datasets.atomic import NANOSECONDS, TEST, TRAIN, VALID, Tables
from recbole_cdsr.datasets.filters import FilterOptions, apply_filters
from recbole_cdsr.datasets.ordering import event_order
from recbole_cdsr.errors import CDSRError, unknown
from recbole_cdsr.logs.formats import check_event_count
from recbole_cdsr.logs.reading import Log, LogOptions, log_name, read_log
from recbole_cdsr.logs.times import CALENDAR_FROM_SECONDS, parse_moment

MAX_DOMAINS = 64
MAX_ITEMS = 5_000_000

logger = logging.getLogger(__name__)

Logs: TypeAlias = Log | list[Log]
Sources: TypeAlias = Logs | Mapping[str, Logs]


class BuildOptions(LogOptions, FilterOptions):
    ties: Literal["hash", "file"] = "hash"
    tie_seed: Seed = 0
    split_dates: Annotated[ListOf[Annotated[str, BeforeValidator(str)]], Field(min_length=2, max_length=2)] | None = (
        None
    )


def _each_log(sources: Sources | None) -> Iterator[tuple[str | None, Log]]:
    by_domain: Mapping[Any, Any] = sources if isinstance(sources, Mapping) else {None: sources}
    for domain, logs in by_domain.items():
        if domain is not None and not (str(domain).strip() and str(domain).isprintable()):
            raise CDSRError(f"{domain!r} cannot name a domain.")
        for log in logs if isinstance(logs, list | tuple) else [] if logs is None else [logs]:
            yield domain, log


def _read_logs(sources: Mapping[int, Sources | None], options: BuildOptions, skipped: Counter[str]) -> pd.DataFrame:
    in_files = sources[VALID] is not None or sources[TEST] is not None
    if in_files + bool(options.split_column) + bool(options.split_dates) > 1:
        raise CDSRError("Give only one of: --valid and --test files, --split_column, and --split_dates.")
    extra = ["rating"] * (options.min_rating is not None) + ["split"] * bool(options.split_column)
    parts, kinds_of_time = [], {}
    for split, logs in sources.items():
        for domain, log in _each_log(logs):
            part = read_log(log, options, extra + ["domain"] * (domain is None), skipped)
            if part.empty:
                raise CDSRError(f"{log_name(log)} holds no events.")
            part["domain"] = part["domain"] if domain is None else str(domain)
            parts.append(part.assign(split=np.int8(split)) if in_files else part)
            check_event_count(sum(map(len, parts)), "The data set")
            kinds_of_time[part["time"].abs().max() >= CALENDAR_FROM_SECONDS * NANOSECONDS] = log_name(log)
    if not parts:
        raise CDSRError("No log was given.")
    if len(kinds_of_time) == 2 and not options.time_unit:
        raise CDSRError(
            f"{kinds_of_time[True]} has calendar times, and {kinds_of_time[False]} has small numbers, so their events "
            "cannot be put in one order. Save both as dates, or give --time_unit if both count from 1970."
        )
    return pd.concat(parts, ignore_index=True)


def _number_domains(names: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Spellings that differ only in letter case or surrounding space are one domain."""
    codes, spellings = pd.factorize(names, sort=True)
    merged, folded = pd.factorize(spellings.str.strip().str.casefold(), sort=True)
    if len(folded) > MAX_DOMAINS:
        raise CDSRError(f"There are {len(folded):,} domains, and the limit is {MAX_DOMAINS}. Check --domain_column.")
    variants = [set(spellings[merged == index].str.strip()) for index in range(len(folded))]
    return merged[codes], [name if len(found) > 1 else min(found) for name, found in zip(folded, variants, strict=True)]


def _number_ids(ids: pd.Series, role: str) -> tuple[np.ndarray, pd.Index]:
    codes, distinct = pd.factorize(ids, sort=True)
    bare = distinct.str.strip()
    if (bare != distinct).any() and bare.has_duplicates:
        first, second, *_ = distinct[bare == bare[bare.duplicated()][0]]
        raise CDSRError(
            f"The {role} ids {first!r} and {second!r} differ only in spaces around them. Remove the spaces."
        )
    if len(twins := distinct[distinct.str.endswith(".0")].str.removesuffix(".0").intersection(distinct)):
        logger.warning("The %s ids '%s' and '%s.0' are kept apart, as typed. Check the export.", role, *twins[[0, 0]])
    return codes, distinct


def _protocol(events: pd.DataFrame, options: BuildOptions) -> dict[str, Any]:
    if "split" in events:
        return {"eval_args": {"split": "given"}}
    if not options.split_dates:
        return {}
    valid_from, test_from = map(parse_moment, options.split_dates)
    first, last = events["time"].min(), events["time"].max()
    if not first < valid_from < test_from <= last:
        raise CDSRError(
            "--split_dates needs two dates in order, within the events' times: "
            f"{pd.Timestamp(first)} to {pd.Timestamp(last)} UTC."
        )
    return {"eval_args": {"split": {"TS": options.split_dates}}}


def from_logs(sources: Mapping[int, Sources | None], options: BuildOptions) -> Tables:
    dropped: Counter[str] = Counter()
    events = _read_logs(sources, options, dropped)
    dropped = +dropped
    rows_read = len(events) + dropped.total()
    events["domain"], domains = _number_domains(events["domain"])
    if "split" in events:
        trained = events["domain"][events["split"] == TRAIN].unique()
        for untrained in np.delete(domains, trained):
            raise unknown("domain among the training events", untrained, np.take(domains, trained))
    events["user"], users = _number_ids(events["user"], "user")
    id_codes, item_ids = _number_ids(events["item"], "item")
    events["item"], keys = pd.factorize(events["domain"].to_numpy() * len(item_ids) + id_codes, sort=True)
    items = pd.DataFrame({"domain": keys // len(item_ids), "item_id": item_ids.take(keys % len(item_ids))})

    ties = {"order": "hash", "seed": options.tie_seed} if options.ties == "hash" else {"order": "file"}
    named_items = zip((domains[domain] for domain in items["domain"]), items["item_id"].tolist(), strict=True)
    order = event_order(
        ties,
        (events["user"].to_numpy(), users.tolist()),
        (events["item"].to_numpy(), named_items),
        events["time"].to_numpy(),
        events["split"].to_numpy() if "split" in events else None,
    )
    events = apply_filters(events.take(order).reset_index(drop=True), options, len(domains), dropped)
    counts = {"rows read": rows_read, **dropped, "events kept": len(events)}
    for domain, count in zip(domains, np.bincount(events["domain"], minlength=len(domains)), strict=True):
        if not count:
            raise CDSRError(
                f"No event of '{domain}' is left: {', '.join(f'{step}: {n:,}' for step, n in counts.items())}."
            )

    events = events.drop(columns=["domain", "rating"], errors="ignore").reset_index(drop=True)
    events["user"], kept_users = pd.factorize(events["user"], sort=True)
    events["item"], kept_items = pd.factorize(events["item"], sort=True)
    if len(kept_items) > MAX_ITEMS:
        raise CDSRError(
            f"There are {len(kept_items):,} items, and the limit is {MAX_ITEMS:,}. Raise --min_item_events."
        )
    if copies := int((events[["user", "item", "time"]].diff() == 0).all(axis=1).sum()):
        logger.warning(
            "%s events have the user, item and time of the event before. They are kept; if they are copies, "
            "they make targets too easy, so build with --duplicates=exact.",
            f"{copies:,}",
        )
    manifest = {"settings": _protocol(events, options), "ties": ties, "choices": options.model_dump(), "counts": counts}
    return Tables(domains, users.take(kept_users), items.take(kept_items).reset_index(drop=True), events, manifest)
