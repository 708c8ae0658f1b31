"""A served run with its journal: the parts, put together."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import sqlalchemy as sql

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.journal.store import Journal
from recbole_cdsr.model.registry import ModelRef
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.serving.service.follower import Follower
from recbole_cdsr.serving.service.recorder import Recorder, Row
from recbole_cdsr.serving.service.runs import Runs
from recbole_cdsr.serving.service.swaps import Swaps, first_run
from recbole_cdsr.storage import PathLike

DEFAULT_JOURNAL = "events.db"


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
            self._parts = parts.pop_all()

    def close(self) -> None:
        self._parts.close()

    def answer(self, requests: Sequence[PlainRequest]) -> list[Answer | Exception]:
        """In one pass, after one look at the journal. A bad request does not fail the others."""
        run = self.follower.catch_up()
        outcomes: dict[int, Answer | Exception] = {}
        questions = {}
        for number, request in enumerate(requests):
            try:
                questions[number] = run.recommender.question(*request)
            except CDSRError as error:
                outcomes[number] = error
        for number, items in zip(questions, run.recommender.answer(list(questions.values())), strict=True):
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


def _default_journal(run: Path) -> str:
    file = run.parent / DEFAULT_JOURNAL
    if not file.exists():
        _ = RunFolder(run).result  # a mistyped name must leave no journal behind
    return sql.URL.create("sqlite", database=str(file)).render_as_string()
