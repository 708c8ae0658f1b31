"""Several logs, read as one set of columns."""

import logging
from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.datasets.atomic import TEST, VALID
from recbole_cdsr.datasets.from_journal import JournalLog
from recbole_cdsr.datasets.plausibility import are_counters
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.cells import objects
from recbole_cdsr.ingest.columns import NO_COLUMN, Wanted
from recbole_cdsr.ingest.ids import Ids, folded
from recbole_cdsr.ingest.reading import (
    INCOMPLETE,
    UNASKED_TYPES,
    Log,
    LogOptions,
    Precedents,
    Sources,
    each_source,
    read_log,
    too_frequent,
)
from recbole_cdsr.ingest.returns import NEGATIVE, OF_TYPE
from recbole_cdsr.ingest.tables import NoContent, table_name
from recbole_cdsr.ingest.times import are_calendar_times

Columns = dict[str, Any]

logger = logging.getLogger(__name__)


@dataclass
class LogReader:
    """Reads the logs of one build or update, and gathers what they show."""

    options: LogOptions
    roles: Sequence[str]
    """Those besides user, item, time and domain."""
    default_domain: str | None
    """Of a log that names none. Without it, a log must."""
    precedents: Precedents
    known: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By role, the ids of a data set that the events will join. Logs may then be empty."""
    stored: Container[str] = ()
    """The same ids together, as in `as_id`."""
    skipped: Counter[str] = field(default_factory=Counter)
    unasked_types: set[str] = field(default_factory=set)
    """The event types that the logs have, where `roles` does not ask for them."""

    def read(self, sources: Mapping[int, Sources | None]) -> Columns:
        """The columns of `read_log` for all logs together, or none at all if they are empty.

        `sources` has the logs of TRAIN, and of VALID and TEST where the split is ready-made, which adds `split`.
        Where the events join a data set, `log` numbers the log of each.
        """
        is_split = sources.get(VALID) is not None or sources.get(TEST) is not None
        parts: list[Columns] = []
        with_domain, with_calendar = dict[bool, str](), dict[bool, str]()  # an example of either answer
        has_counters = True
        for split, logs in sources.items():
            empty, filled = {}, set()
            for domain, log in each_source(logs):
                part = self._read_one(log, domain)
                rows = len(part.get("time", ()))
                if not rows:
                    empty[domain] = table_name(log)
                    continue
                filled.add(domain)
                with_domain[bool(domain) or "domain" in part] = table_name(log)
                is_calendar = are_calendar_times(part["time"])
                with_calendar[is_calendar] = table_name(log)
                has_counters &= is_calendar or are_counters(part["time"], self.options)
                part.setdefault("domain", Ids(np.zeros(rows, np.int8), objects([domain or self.default_domain])))
                if self.known:
                    part["log"] = np.full(rows, len(parts))
                if is_split:
                    part["split"] = np.full(rows, split, np.int8)
                parts.append(part)
                Wanted((), (), self.options).check_count(sum(len(each["time"]) for each in parts), "The data set")
            without_events = [name for domain, name in empty.items() if domain not in filled]
            if without_events and not self.known:
                raise CDSRError(" ".join([f"{without_events[0]} holds no events.", *self._notes_on_returns()]))
        for note in self._notes_on_returns():
            logger.warning("%s", note)
        if not parts:
            return {}
        self._check_domains(with_domain)
        if len(with_calendar) == 2:
            self._check_clocks(with_calendar, has_counters)
        columns = {role: _joined([part[role] for part in parts]) for role in parts[0]}
        return self._without_placeholders(columns) if len(parts) > 1 else columns

    def _read_one(self, log: Log, domain: str | None) -> Columns:
        try:
            part = self._read_journal(log) if isinstance(log, JournalLog) else self._read_table(log, domain)
        except NoContent:
            return {}
        if UNASKED_TYPES in part:
            self.unasked_types.update(part.pop(UNASKED_TYPES).names)
        return part

    def _read_table(self, log: Log, domain: str | None) -> Columns:
        needed, optional = list(self.roles), []
        if domain is None and self.default_domain is None:
            needed.append("domain")
        elif domain is None:
            optional.append("domain")
        return read_log(log, self.options, needed, self.skipped, optional, self.stored, self.precedents, self.known)

    def _read_journal(self, journal: JournalLog) -> Columns:
        """A server has read these events already, so no option on columns or times applies, and no rating is low."""
        if self.known:
            journal = journal.within(self.known["domain"], self.skipped)
        events = journal.events.assign(timestamp=pd.to_datetime(journal.events["timestamp"], unit="ns", utc=True))
        options = LogOptions(
            event_column=NO_COLUMN if self.options.event_column == NO_COLUMN else None,
            ignore_events=self.options.ignore_events,
            missing_ids=[],
            drop_incomplete=True,  # a run without types has left them empty
        )
        roles = [role for role in self.roles if role != "rating"]
        part = read_log(events, options, [*roles, "domain"], self.skipped, (), self.stored, self.precedents)
        if "rating" in self.roles:
            part["rating"] = np.full(len(part["time"]), np.inf)
        return part

    def _notes_on_returns(self) -> list[str]:
        """On the rows that were left out though nobody said so."""
        notes = []
        named = {OF_TYPE + folded(name) for name in self.options.ignore_events or ()}
        for reason, count in self.skipped.items():
            if reason.startswith(OF_TYPE) and reason not in named:
                notes.append(
                    f"Left out {count:,} {reason}, which undo others. {option('ignore_events', '')} keeps them."
                )
        if self.skipped[NEGATIVE] and not self.options.quantity_column:
            cure = option("quantity_column", "")
            notes.append(f"Left out {self.skipped[NEGATIVE]:,} {NEGATIVE}, as returns. {cure} keeps them.")
        return notes

    def _check_domains(self, with_domain: Mapping[bool, str]) -> None:
        if len(with_domain) == 2:
            raise CDSRError(f"{with_domain[False]} has no domain column, and {with_domain[True]} has a domain.")
        name = with_domain.get(False)
        if name and not self.known and not name.endswith(".inter"):  # as is usual for RecBole
            logger.info(
                "%s has no domain column, so all its events are of one domain, '%s'.", name, self.default_domain
            )

    def _check_clocks(self, with_calendar: Mapping[bool, str], has_counters: bool) -> None:
        if self.options.insist or (self.options.time_unit and has_counters):
            return
        cure = f"Save both as dates, or give {option('time_unit')} if both count from 1970."
        if self.options.time_unit:
            cure = (
                f"Its numbers seem not to fit {option('time_unit', self.options.time_unit)}. Write both in one unit, "
                f"or give {option('insist', True)} if the times are right."
            )
        raise CDSRError(
            f"{with_calendar[True]} has calendar times, and {with_calendar[False]} has small numbers, so their events "
            f"cannot be put in one order. {cure}"
        )

    def _without_placeholders(self, columns: Columns) -> Columns:
        """A word such as NULL may be rare in each day's file, and frequent in a year of them."""
        if self.options.missing_ids is not None:
            return columns
        for role in ("user", "item"):
            nobody = self.precedents.judge(columns[role], role, self.stored)
            if not nobody:
                continue
            if not self.options.drop_incomplete:
                cure = f"Leave them out with {option('drop_incomplete', True)}.{too_frequent(nobody[0], role)}"
                raise CDSRError(f"Some rows of the logs have no {role}. {cure}")
            is_whole = columns[role].without(nobody).codes >= 0
            columns = kept_rows(columns, is_whole, INCOMPLETE, self.skipped)
        return columns


def _joined(parts: list[Any]) -> Any:
    return Ids.joined(parts) if isinstance(parts[0], Ids) else np.concatenate(parts)


def kept_rows(columns: Columns, is_kept: np.ndarray, reason: str, skipped: Counter[str]) -> Columns:
    """The other rows are counted under `reason`."""
    if is_kept.all():
        return columns
    skipped[reason] += int((~is_kept).sum())
    return {role: _joined([column[is_kept]]) for role, column in columns.items()}
