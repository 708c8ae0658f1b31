"""A finished run, with the events and items that have reached it since."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recbole_cdsr.data.growing import spread
from recbole_cdsr.data.id_map import IdMap
from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.datasets.event_types import MAX_EVENT_TYPES
from recbole_cdsr.datasets.forgetting import are_forgotten
from recbole_cdsr.datasets.strays import NO_TIME, last_time_with, latest_of_each
from recbole_cdsr.ingest.cells import objects
from recbole_cdsr.ingest.ids import Ids, folded
from recbole_cdsr.ingest.times import are_calendar_times
from recbole_cdsr.model.growth import carried_over, read_text_again
from recbole_cdsr.ranking.clock import Clock as TimeScale
from recbole_cdsr.ranking.index import NO_EVENT, EventIndex
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.serving.events import Events
from recbole_cdsr.serving.joining import (
    Columns,
    EventRules,
    concatenated,
    order_of,
    taken,
    without_duplicates,
    without_repeats,
)
from recbole_cdsr.serving.live_items import LiveItems, Relisting, StoredCatalogue
from recbole_cdsr.serving.timelines import StoredTimelines, Timelines

Clock = Callable[[], int]
"""The present, in nanoseconds since 1970."""
_ANY_SCALE = TimeScale(step=2**46, span=1, shortest=1, silence=1)  # for an index in which nothing decays


@dataclass(frozen=True)
class Observed:
    """All that a LiveRun has beyond its run."""

    timelines: StoredTimelines
    catalogue: StoredCatalogue
    rules: EventRules
    last_time: int
    barred_until: dict[str, int]


class LiveRun:
    """It takes over the run's index. Several threads may read it at once, and a change needs it to itself."""

    def __init__(self, run: Pipeline, clock: Clock | None = None, observed: Observed | None = None) -> None:
        dataset = run.dataset
        self.run = self.pipeline = run
        """`pipeline` is the one to ask. It is replaced when the catalogue changes."""
        self.has_calendar_times = are_calendar_times(np.array([dataset.last_time]))
        self._clock = clock if self.has_calendar_times else None
        self.timelines = Timelines(observed.timelines if observed else StoredTimelines.of(dataset))
        self.items = LiveItems(dataset, observed.catalogue if observed else None)
        self.rules = observed.rules if observed else EventRules(dataset.tables.manifest, dataset.event_types)
        self.last_time = observed.last_time if observed else dataset.last_time
        """Of the latest event that is no stray."""
        self._barred_until = observed.barred_until if observed else {}
        """For each forgotten user, the time up to which their events may not come back."""
        self._has_changed = observed is not None
        self._index_on_demand: EventIndex | None = None
        if observed:
            counted = observed.timelines.sequences.keep(observed.timelines.counted)
            index = EventIndex(counted, self.items.dataset.catalogue, run.clock) if run.clock else None
            self._renew_pipeline(index)

    def __contains__(self, name: object) -> bool:
        """As `as_id` asks of its `stored`."""
        return name in self.timelines.names or name in self.items.stored

    def observed(self) -> Observed | None:
        """A copy. None if nothing has reached the run."""
        if not self._has_changed:
            return None
        return Observed(
            self.timelines.stored(), self.items.copy(), self.rules, self.last_time, dict(self._barred_until)
        )

    def index(self) -> EventIndex:
        """The pipeline's own. For a run that keeps none, one is made, and made again after any change."""
        if self.pipeline.index:
            return self.pipeline.index
        if self._index_on_demand is None:
            stored = self.timelines.stored()
            counted = stored.sequences.keep(stored.counted)
            self._index_on_demand = EventIndex(counted, self.pipeline.catalogue, _ANY_SCALE)
        return self._index_on_demand

    def now(self) -> int:
        """The present by the clock. Without one, the first moment at which every known event counts in full."""
        if self._clock:
            return max(self._clock(), self.run.dataset.last_time + 1)
        return int(self.pipeline.first_moments_after(np.array(self.last_time)))

    def moments_of(self, user_ids: np.ndarray) -> np.ndarray:
        """When these users ask by default. A device's clock may be ahead, and its events must count all the same."""
        if not self._clock:
            return np.full(len(user_ids), self.now())
        return np.maximum(np.minimum(self.timelines.last_times(user_ids), self.last_time) + 1, self.now())

    def prepare(self) -> None:
        """Do now what the first event and the first new item would do once."""
        self._make_room_for_items(np.ones(len(self.pipeline.catalogue.domains), np.int64))
        self.items.load_text_reader()
        domains = np.arange(len(self.pipeline.catalogue.domains))
        self.items.stored.find(domains, objects([""] * len(domains)))  # the first miss looks through all ids
        self.timelines.make_room()
        if self.pipeline.index:
            self.pipeline.index.make_room()

    def taken_among(self, events: Events, left_out: Counter[str]) -> tuple[Events, np.ndarray]:
        """The events that the run can take, and the index of each one's domain. Nothing changes."""
        if self.rules.types:
            events = self._of_types_taken(events, left_out)
        if self._barred_until:
            cut_offs = np.array([self._barred_until.get(user, NO_TIME) for user in events.users], np.int64)
            events = events.without(events.times <= cut_offs, "events of forgotten users", left_out)
        if "forgotten" in self.rules.manifest:
            is_barred = are_forgotten(self.rules.manifest, Ids(*pd.factorize(events.users)), events.times)
            events = events.without(is_barred, "events of forgotten users", left_out)
        known = {folded(name): number for number, name in enumerate(self.pipeline.catalogue.domains)}
        codes, names = pd.factorize(events.domains, use_na_sentinel=False)
        domains = np.array([known.get(folded(str(name)), -1) for name in names], np.int64)[codes]
        return events.without(domains < 0, "events of unknown domains", left_out), domains[domains >= 0]

    def add_events(self, events: Events, domains: np.ndarray, left_out: Counter[str]) -> dict[str, int]:
        """Of what `taken_among` gave. It returns counts."""
        if not len(events):
            return {"new events": 0, "of them late": 0, "new users": 0, "new items": 0}
        self._has_changed = True
        item_count = len(self.items)
        users, names = pd.factorize(events.users)
        user_ids, new_users = self.timelines.admit(names)
        new = {"user": users, "item": self._admit_items(domains, events.items), "time": events.times}
        if events.types is not None and self.rules.types:
            new["event"] = self._admit_types(events.types)
        stored = self.timelines.columns(user_ids)
        new = without_repeats(stored, new, events.logs, self.rules, left_out)
        new["number"] = np.full(len(new["time"]), NO_EVENT)

        joined = concatenated(stored, new)
        is_new = np.arange(len(joined["time"])) >= len(stored["time"])
        order = order_of(joined, is_new, self.timelines.names_of(user_ids), self.pipeline.catalogue, self.rules)
        order = without_duplicates(joined, order, self.rules, left_out)
        new, stored = taken(joined, order[is_new[order]]), taken(joined, order[~is_new[order]])
        is_late = new["time"] < latest_of_each(stored["user"], stored["time"], len(user_ids))[new["user"]]
        if len(new["time"]):
            self._rewrite(user_ids, taken(joined, order))
            self._note_times(new)
        return {
            "new events": len(new["time"]),
            "of them late": int(is_late.sum()),
            "new users": new_users,
            "new items": len(self.items) - item_count,
        }

    def relist(self, relisting: Relisting) -> None:
        self._has_changed = True
        choices = relisting.tables.manifest.get("choices", {})
        self.rules = replace(self.rules, manifest=self.rules.manifest | {"choices": choices})
        self._follow_items(self.items.relist(relisting), has_new_text=bool(len(relisting.changed_rows)))

    def forget(self, names: np.ndarray, until: int | None) -> dict[str, int]:
        """Of distinct names. Their events are barred up to the time `until`, and at least up to their own last."""
        self._has_changed = True
        user_ids = self.timelines.find(names)
        cut_offs = np.maximum(self.timelines.last_times(user_ids), self.last_time if until is None else until)
        for name, cut_off in zip(names, cut_offs.tolist(), strict=True):
            self._barred_until[name] = max(cut_off, self._barred_until.get(name, NO_TIME))
        leaving = np.unique(user_ids[user_ids > 0])
        rows, event_count = self.timelines.remove(leaving)
        self._index_on_demand = None
        if self.pipeline.index and len(rows):
            nothing = np.empty(0, np.int64)
            emptied = Sequences(nothing, nothing, np.zeros(len(rows) + 1, np.int64), self.pipeline.index.user_ids[rows])
            self.pipeline.index.rewrite(rows, emptied, nothing)
        return {
            "users forgotten": len(leaving),
            "their events": event_count,
            "ids to forget that the run did not have": int((user_ids == 0).sum()),
        }

    def _of_types_taken(self, events: Events, left_out: Counter[str]) -> Events:
        types = np.full(len(events), None, object) if events.types is None else events.types
        codes, names = pd.factorize(types)
        names = [folded(name) for name in names]
        ignored = {folded(name) for name in self.rules.choices.get("ignore_events") or ()}
        types_taken = list(dict.fromkeys(self.rules.types + [name for name in names if name not in ignored]))
        is_taken = [name in types_taken[:MAX_EVENT_TYPES] and name not in ignored for name in names]
        events = replace(events, types=objects([*names, None])[codes])  # the code of None is -1
        return events.without(~np.array([*is_taken, False])[codes], "events without a type of this run", left_out)

    def _admit_types(self, types: np.ndarray) -> np.ndarray:
        codes, names = pd.factorize(types)
        new_names = [name for name in names if name not in self.rules.types]
        if new_names:
            self.rules = self.rules.with_types(new_names)
        return np.array([self.rules.types.index(name) for name in names], np.int8)[codes]

    def _admit_items(self, domains: np.ndarray, names: np.ndarray) -> np.ndarray:
        ids = self.items.stored.find(domains, names)
        if ids.all():
            return ids
        new = dict.fromkeys(zip(domains[ids == 0].tolist(), names[ids == 0], strict=True))
        new_domains, new_names = np.array([domain for domain, _ in new]), objects([name for _, name in new])
        self._make_room_for_items(np.bincount(new_domains, minlength=len(self.pipeline.catalogue.domains)))
        self.items.add(new_domains, new_names)
        return self.items.stored.find(domains, names)

    def _make_room_for_items(self, more: np.ndarray) -> None:
        if not self.items.has_room_for(more):
            self._has_changed = True
            self._follow_items(self.items.make_room(more), has_new_text=False)

    def _follow_items(self, new_ids: np.ndarray, has_new_text: bool) -> None:
        """The item id i has become `new_ids[i]`."""
        dataset, index = self.items.dataset, self.pipeline.index
        if dataset.item_num > len(new_ids):
            self.timelines.renumber_items(new_ids)
            if index:
                index.renumber(dataset.catalogue, new_ids)
        self._renew_pipeline(index, has_new_text)

    def _renew_pipeline(self, index: EventIndex | None, has_new_text: bool = True) -> None:
        run, dataset, model = self.run, self.items.dataset, self.pipeline.model
        self._index_on_demand = None
        if run.network.places_items_by_text and dataset is not run.dataset:
            # The run's own model stays as it is, since a copy of the recommender is made from it.
            if model is run.model or model.catalogue.n_items < dataset.item_num:
                to_live = run.dataset.items_to_learned.inverse().then(IdMap(self.items.run_ids))
                model = carried_over(run.model, run.config, dataset, to_live)
            elif has_new_text:
                read_text_again(model, dataset)
        trained_on = replace(run.trained_on, items=spread(run.trained_on.items, self.items.run_ids, dataset.item_num))
        self.pipeline = Pipeline(
            run.config, dataset, model, run.state, trained_on=trained_on, serving=True, index=index
        )

    def _rewrite(self, user_ids: np.ndarray, events: Columns) -> None:
        """These users now have these events. The bounds on outliers say which of them count for others."""
        rows, sequences = self.timelines.rows_of(user_ids), self.rules.sequences(events, user_ids)
        numbers = np.full(len(events["time"]), NO_EVENT)
        counted = self.run.dataset.outliers.among(sequences, self.timelines.passed_in_training(rows)).counted
        if self.pipeline.index:
            numbers[counted] = self.pipeline.index.rewrite(rows, sequences.keep(counted), events["number"][counted])
        else:
            numbers[counted] = 0  # any number marks an event that counts
        self._index_on_demand = None
        self.timelines.rewrite(rows, sequences, numbers)

    def _note_times(self, new: Columns) -> None:
        present = self._clock() if self._clock else time.time_ns()
        if self.has_calendar_times:
            self.last_time = last_time_with(self.last_time, new["time"], present)
        else:
            self.last_time = max(self.last_time, int(new["time"].max()))
        self.items.note_events(new["item"], new["time"], min(self.last_time, self.now() - 1))
