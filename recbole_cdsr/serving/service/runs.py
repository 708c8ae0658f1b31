"""The runs in one folder, each loaded with what it lacks of the journal."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recbole_cdsr.datasets.from_journal import as_listing, position_in
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.cells import objects
from recbole_cdsr.journal.entries import Entries
from recbole_cdsr.journal.store import Journal
from recbole_cdsr.model.registry import ModelRef
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.serving.events import Events
from recbole_cdsr.serving.recommender import Recommender


class NoSuchRun(CDSRError):
    pass


class ServedRun:
    """Only one thread at a time adds to it."""

    def __init__(self, name: str, recommender: Recommender, journal_id: str) -> None:
        self.name, self.recommender = name, recommender
        self.position = position_in(recommender.manifest, journal_id)
        """It has the journal's entries up to here."""
        self.stored_until = recommender.last_time
        """The time of the latest event in its folder."""

    def add(self, entries: Entries, position: int) -> None:
        if entries.forgotten:
            # One cut-off will do for all, since the journal itself bars each one's earlier events.
            self.recommender.forget(list(entries.forgotten), until=min(entries.forgotten.values()))
        if entries.items:
            self.recommender.add_items(as_listing(entries.items))
        if entries.events:
            users, items, domains, types, times, _ = zip(*entries.events, strict=True)
            events = Events(objects(users), objects(domains), objects(items), np.array(times, np.int64), objects(types))
            self.recommender.add_events(events)
        self.position = position


@dataclass(frozen=True)
class Runs:
    folder: Path
    journal: Journal
    model: ModelRef | None
    use_gpu: bool

    def load(self, name: str) -> ServedRun:
        """Warm, and up to date. A client gives the name, so it is looked up, and is never taken for a path."""
        if name not in {entry.name for entry in self.folder.iterdir() if entry.is_dir()}:
            raise NoSuchRun(f"There is no run called '{name}' beside the one that is served.")
        path = self.folder / name
        model = self.model if RunFolder(path).manifest["own_model"] else None
        recommender = Recommender.load(path, model, self.use_gpu, clock=time.time_ns, quiet=True)
        run = ServedRun(name, recommender, self.journal.id)
        for entries, position in self.journal.pages(run.position, self.journal.head().position):
            run.add(entries, position)
        recommender.prepare()
        return run
