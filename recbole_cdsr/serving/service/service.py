"""A served run with its journal: the parts, put together."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import sqlalchemy as sql

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.journal.store import Journal
from recbole_cdsr.model.registry import ModelRef
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.serving.questions import Question
from recbole_cdsr.serving.service.follower import Follower
from recbole_cdsr.serving.service.recorder import Recorder, Row
from recbole_cdsr.serving.service.runs import Runs
from recbole_cdsr.serving.service.swaps import Swaps, first_run
from recbole_cdsr.storage import PathLike

DEFAULT_JOURNAL = "events.db"
# A third of a batch's time is Python's own, which threads cannot share. Of a few requests, nearly all of it is.
_THREADS, _FEWEST_TO_SHARE = 2, 12


class PlainRequest(NamedTuple):
    user: Any
    domain: str | None
    top_k: int
    at: Any


class Answer(NamedTuple):
    run: str
    items: list[Row]


class Service:
    def __init__(self, run_dir: PathLike, events: str | None, model: ModelRef | None, use_gpu: bool) -> None:
        path = Path(os.path.abspath(run_dir))  # a link keeps its name, and the runs beside it
        with ExitStack() as parts:
            self.journal = Journal.open(_default_journal(path) if events is None else events)
            parts.callback(self.journal.close)
            runs = Runs(path.parent, self.journal, model, use_gpu)
            run, swaps_followed = first_run(runs, path.name)
            self.follower = Follower(self.journal, run)
            parts.callback(self.follower.stop)
            self.swaps = Swaps(runs, self.follower, swaps_followed)
            parts.callback(self.swaps.stop)
            self.recorder = Recorder(self.journal, self.follower)
            self._threads = parts.enter_context(ThreadPoolExecutor(_THREADS, "list worker"))
            self._parts = parts.pop_all()

    def close(self) -> None:
        self._parts.close()

    def answer(self, requests: Sequence[PlainRequest]) -> list[Answer | Exception]:
        """Together, after one look at the journal. A bad request does not fail the others."""
        run = self.follower.catch_up()
        outcomes: dict[int, Answer | Exception] = {}
        questions = {}
        for number, request in enumerate(requests):
            try:
                questions[number] = run.recommender.question(*request)
            except CDSRError as error:
                outcomes[number] = error
        parts = _in_parts(questions)
        each = map if len(parts) == 1 else self._threads.map
        answers = each(run.recommender.answer, [list(part.values()) for part in parts])
        for number, items in zip(chain(*parts), chain(*answers), strict=True):
            outcomes[number] = Answer(run.name, items)
        return [outcomes[number] for number in range(len(requests))]

    def health(self) -> dict[str, Any]:
        run, wanted = self.follower.run, self.follower.head.run
        problems = []
        if not self.follower.is_following:
            problems.append("The journal cannot be read.")
        if self.recorder.has_failed:
            problems.append("The latest post could not be stored.")
        if wanted not in (None, run.name):
            problems.append(f"The swap to {wanted} has not been followed yet.")
        return {
            "status": "degraded" if problems else "ok",
            "problems": problems,
            "run": run.name,
            "position": run.position,
            "seconds_behind": round(self.follower.seconds_behind, 3),
            "latest_event": pd.Timestamp(run.recommender.last_time, tz="UTC").isoformat(),
            "latest_event_of_run": pd.Timestamp(run.stored_until, tz="UTC").isoformat(),
        }


def _in_parts(questions: dict[int, Question]) -> list[dict[int, Question]]:
    """For the threads. Each domain takes a pass of its own anyway."""
    if len(questions) < _FEWEST_TO_SHARE:
        return [questions]
    by_domains: dict[tuple[int, ...], dict[int, Question]] = {}
    for number, question in questions.items():
        by_domains.setdefault(tuple(question.domains), {})[number] = question
    if len(by_domains) > 1:
        return sorted(by_domains.values(), key=len, reverse=True)
    numbered = list(questions.items())
    return [dict(numbered[thread::_THREADS]) for thread in range(_THREADS)]


def _default_journal(run: Path) -> str:
    file = run.parent / DEFAULT_JOURNAL
    if not file.exists():
        _ = RunFolder(run).result  # a mistyped name must leave no journal behind
    return sql.URL.create("sqlite", database=str(file)).render_as_string()
