"""The thread that brings the journal's new entries to the run that is served."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from recbole_cdsr.ingest.databases import DatabaseError
from recbole_cdsr.journal.entries import Head
from recbole_cdsr.journal.store import Journal
from recbole_cdsr.serving.service.runs import ServedRun

T = TypeVar("T")

_SECONDS_BETWEEN_ROUNDS = 0.1
# So long may a query keep lists waiting. Once the database has failed, they hardly wait for it at all.
_PATIENCE, _PATIENCE_AFTER_A_FAULT = 1.0, 0.05

logger = logging.getLogger(__name__)


class Follower:
    """It works in rounds: read the head, and add the entries up to it.

    Queries run in its own thread, so that a database that hangs stops no list.
    """

    def __init__(self, journal: Journal, run: ServedRun) -> None:
        self.run = run
        """A request keeps the run that it began with."""
        self.head: Head = journal.head()
        """As the last round found it."""
        self._journal = journal
        self._next_run: ServedRun | None = None
        self._changed = threading.Condition()
        self._rounds_wanted = self._rounds_begun = self._rounds_ended = 0
        self._querying_since: float | None = None
        self._caught_up_at = time.monotonic()
        self._has_failed = self._is_stopping = False
        self._thread = threading.Thread(target=self._follow, name="journal follower", daemon=True)
        self._thread.start()

    @property
    def seconds_behind(self) -> float:
        """Whatever was stored longer ago than this counts in the lists."""
        return time.monotonic() - self._caught_up_at

    @property
    def is_following(self) -> bool:
        return not (self._has_failed or self._is_stalled())

    def catch_up(self) -> ServedRun:
        """The run, with all that any server had stored before this call, unless the database is down."""
        with self._changed:
            wanted = self._rounds_wanted = self._rounds_begun + 1
            self._changed.notify_all()
            while self._rounds_ended < wanted and not (self._is_stalled() or self._is_stopping):
                self._changed.wait(_PATIENCE_AFTER_A_FAULT)
        return self.run

    def move_to(self, run: ServedRun) -> None:
        """It is served from the first round that brings it up to date, so no request finds an event missing."""
        with self._changed:
            self._next_run = run
        self.catch_up()

    def stop(self) -> None:
        with self._changed:
            self._is_stopping = True
            self._changed.notify_all()
        self._thread.join(_PATIENCE)

    def _is_stalled(self) -> bool:
        since = self._querying_since
        patience = _PATIENCE_AFTER_A_FAULT if self._has_failed else _PATIENCE
        return since is not None and time.monotonic() - since > patience

    def _follow(self) -> None:
        while not self._is_stopping:
            with self._changed:
                self._changed.wait_for(lambda: self._rounds_wanted > self._rounds_begun, _SECONDS_BETWEEN_ROUNDS)
                self._rounds_begun += 1
            self._try_a_round()
            with self._changed:
                self._rounds_ended += 1
                self._changed.notify_all()

    def _try_a_round(self) -> None:
        try:
            self._round()
        except Exception as error:
            if not self._has_failed:
                is_a_surprise = not isinstance(error, DatabaseError)
                logger.error("%s Lists go on without new events.", error, exc_info=is_a_surprise)
            self._has_failed = True
            return
        if self._has_failed:
            logger.info("The journal is followed again.")
        self._has_failed = False

    def _round(self) -> None:
        began, run = time.monotonic(), self._next_run or self.run
        head = self._query(self._journal.head)
        pages = self._journal.pages(run.position, head.position)
        while page := self._query(lambda: next(pages, None)):
            run.add(*page)
        with self._changed:
            self.run, self.head, self._caught_up_at = run, head, began
            if self._next_run is run:
                self._next_run = None

    def _query(self, query: Callable[[], T]) -> T:
        self._querying_since = time.monotonic()
        try:
            return query()
        finally:
            self._querying_since = None
