"""Putting logs together as the tables of a data set."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from recbole_cdsr.config.settings import ListOf, Seed
from recbole_cdsr.datasets import event_types
from recbole_cdsr.datasets.atomic import TEST, TRAIN, VALID, Tables
from recbole_cdsr.datasets.filters import FilterOptions, apply_filters
from recbole_cdsr.datasets.forgetting import are_forgotten, with_cut_offs
from recbole_cdsr.datasets.from_journal import journal_among
from recbole_cdsr.datasets.item_table import check_item_count
from recbole_cdsr.datasets.logs import Columns, LogReader, kept_rows
from recbole_cdsr.datasets.ordering import in_order
from recbole_cdsr.datasets.reading_rules import with_precedents
from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.ingest.columns import NO_COLUMN
from recbole_cdsr.ingest.ids import domain_numbers, folded
from recbole_cdsr.ingest.item_files import ItemOptions
from recbole_cdsr.ingest.reading import Name, Precedents, Sources
from recbole_cdsr.ingest.returns import NEGATIVE, OF_TYPE
from recbole_cdsr.ingest.times import parse_moment

MAX_DOMAINS = 64

logger = logging.getLogger(__name__)


class BuildOptions(ItemOptions, FilterOptions):
    target_events: Annotated[ListOf[Name], Field(min_length=1)] | None = None
    ties: Literal["hash", "file"] = "hash"
    tie_seed: Seed = 0
    split_dates: Annotated[ListOf[Annotated[str, BeforeValidator(str)]], Field(min_length=2, max_length=2)] | None = (
        None
    )


def _roles(options: BuildOptions) -> list[str]:
    """Those besides user, item, time and domain."""
    roles = []
    if options.min_rating is not None:
        roles.append("rating")
    if options.split_column:
        roles.append("split")
    if options.target_events or any(options.event_column or ()) or any(options.ignore_events or ()):
        roles.append("event")
    return roles


def _read(reader: LogReader, sources: Mapping[int, Sources | None], options: BuildOptions) -> Columns:
    in_files = sources.get(VALID) is not None or sources.get(TEST) is not None
    if in_files + bool(options.split_column) + bool(options.split_dates) > 1:
        raise CDSRError(
            f"Give only one kind of split: {option('valid')} and {option('test')} logs, or {option('split_column')} "
            f"or {option('split_dates')} alone."
        )
    columns = reader.read(sources)
    if not columns:
        raise CDSRError("No log was given.")
    if reader.skipped[NEGATIVE] > len(columns["time"]) and not options.quantity_column:
        raise CDSRError(
            "Most rows of the log have a negative quantity, and would be left out as returns. If they are sales, give "
            f"{option('quantity_column', '')}. If they are returns, name the column with {option('quantity_column')}."
        )
    for name in options.ignore_events or ():
        if name and not reader.skipped[OF_TYPE + folded(name)]:
            logger.warning("No event has the type %r, which %s names.", name, option("ignore_events"))
    return columns


def _domain_names(spellings: np.ndarray) -> list[str]:
    """A domain that is spelt in several ways gets what they have in common."""
    by_domain: dict[str, list[str]] = {}
    for spelling in spellings:
        by_domain.setdefault(folded(spelling), []).append(spelling)
    if len(by_domain) > MAX_DOMAINS:
        raise CDSRError(
            f"There are {len(by_domain):,} domains, and the limit is {MAX_DOMAINS}. Is {option('domain_column')} right?"
        )
    return [common if len(found) > 1 else found[0] for common, found in sorted(by_domain.items())]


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


def from_logs(
    name: str, sources: Mapping[int, Sources | None], options: BuildOptions, ask_about_types: bool = False
) -> Tables:
    """`sources` has the logs of TRAIN, and of VALID and TEST where the split is ready-made.

    `ask_about_types` is for a caller whose user can answer with options, as that of a RecBole folder cannot.
    """
    precedents = Precedents(event_types={folded(target) for target in options.target_events or ()})
    reader = LogReader(options, _roles(options), name, precedents)
    columns = _read(reader, sources, options)
    of_journal: dict[str, Any] = {}
    if journal := journal_among(sources.get(TRAIN)):  # those whom it has forgotten may still be in the other logs
        of_journal = with_cut_offs(journal.recorded_in({}), journal.forgotten.keys(), journal.forgotten.values())
        is_barred = are_forgotten(of_journal, columns["user"], columns["time"])
        columns = kept_rows(columns, ~is_barred, "events of forgotten users", reader.skipped)
    choices = options.as_used()
    del choices["insist"]  # it is for these files only
    if len(reader.unasked_types) > event_types.MAX_EVENT_TYPES:  # such as the names of concerts
        choices["event_column"] = NO_COLUMN
    else:
        event_types.object_to_unasked_types(reader.unasked_types, ask_about_types)
        precedents.event_types |= reader.unasked_types

    users, item_ids = (pd.Index(columns[role].names, dtype="str") for role in ("user", "item"))
    domains = _domain_names(columns["domain"].names)
    columns["domain"] = domain_numbers(columns["domain"].names, domains)[columns["domain"].codes]
    columns |= {role: columns[role].codes for role in ("user", "item")}
    types = {}
    if "event" in columns:
        types = event_types.described(columns["event"].names, options.target_events)
        columns["event"] = event_types.type_codes(columns["event"], types)
    events = pd.DataFrame({role: columns.pop(role) for role in list(columns)}, copy=False)
    dropped = +reader.skipped
    rows_read = len(events) + dropped.total()
    if "split" in events:
        _check_all_domains_train(events, domains)
    # The same id in two domains is two items.
    events["item"], keys = pd.factorize(events["domain"].to_numpy() * len(item_ids) + events["item"], sort=True)
    items = pd.DataFrame({"domain": keys // len(item_ids), "item_id": item_ids.take(keys % len(item_ids))})

    ties = {"order": "hash", "seed": options.tie_seed} if options.ties == "hash" else {"order": "file"}
    events = in_order(events, users, items, domains, {"ties": ties, **types})
    events = apply_filters(events, options, len(domains), dropped)
    counts = {"rows read": rows_read, **dropped, "events kept": len(events)}
    _check_what_is_left(events, domains, types, counts)

    events = events.drop(columns=["domain", "rating"], errors="ignore").reset_index(drop=True)
    events["user"], kept_users = pd.factorize(events["user"], sort=True)
    events["item"], kept_items = pd.factorize(events["item"], sort=True)
    check_item_count(len(kept_items))
    _warn_of_copies(events)
    manifest = {"settings": _protocol(events, options), "ties": ties, "choices": choices, "counts": counts}
    return Tables(
        domains,
        users.take(kept_users),
        items.take(kept_items).reset_index(drop=True),
        events,
        with_precedents(manifest | types | of_journal, precedents),
        filtered_out=items.drop(kept_items),
    )


def _check_all_domains_train(events: pd.DataFrame, domains: list[str]) -> None:
    trained = events["domain"][events["split"] == TRAIN].unique()
    untrained = np.delete(domains, trained)
    if len(untrained):
        raise unknown("domain among the training events", untrained[0], np.take(domains, trained))


def _check_what_is_left(
    events: pd.DataFrame, domains: list[str], types: Mapping[str, list[str]], counts: Mapping[str, int]
) -> None:
    for domain, count in zip(domains, np.bincount(events["domain"], minlength=len(domains)), strict=True):
        if not count:
            steps = ", ".join(f"{step}: {rows:,}" for step, rows in counts.items())
            raise CDSRError(f"No event of '{domain}' is left: {steps}.")
    if types and not event_types.is_target(events["event"].to_numpy(), types).any():
        raise CDSRError(f"The filters leave no event of the types {', '.join(types['target_events'])}.")


def _warn_of_copies(events: pd.DataFrame) -> None:
    is_copy = (events.filter(["user", "item", "time", "event"]).diff() == 0).all(axis=1)
    if is_copy.any():
        logger.warning(
            "%s events have the user, item and time of the event before. They are kept; if they are copies, "
            "they make targets too easy, so build with %s.",
            f"{is_copy.sum():,}",
            option("duplicates", "exact"),
        )
