"""The catalogue of a running recommender, as items come and change."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.growing import spread
from recbole_cdsr.data.grown import GrownDataset, GrownItems
from recbole_cdsr.data.sequences import offsets_of, ranges
from recbole_cdsr.data.splits import NEVER
from recbole_cdsr.data.text import OWN_VECTORS, ItemText, TextReader
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.datasets.item_table import BLANKS, KEY, rows_in
from recbole_cdsr.ingest.availability import LAUNCH
from recbole_cdsr.serving.names import unused_names
from recbole_cdsr.serving.stored_items import StoredItems

_FEWEST_VACANCIES, _ITEMS_FOR_EACH_VACANCY = 64, 16


@dataclass(frozen=True)
class StoredCatalogue:
    grown: GrownItems | None
    """None as long as the items are the run's."""
    counts: np.ndarray
    first_times: np.ndarray
    served_after: np.ndarray


@dataclass(frozen=True)
class Relisting:
    """A change of the catalogue that is worked out, so that nothing can go wrong any more."""

    tables: Tables
    """Its items are all that there will be."""
    changed_rows: np.ndarray
    """Those of its items whose text is new."""
    changed_text: ItemText | None


class LiveItems:
    """Each domain's items have the first ids of its span. With a vacant id, `.`, a new item moves no other:

    the run          a a a b b
    one more of a    a a a A . . b b . .     which moves ids, and costs all events
    one more of b    a a a A . . b b B .     which costs next to nothing
    """

    def __init__(self, run: CDSRDataset, stored: StoredCatalogue | None = None) -> None:
        self._run = run
        if stored is None:
            first_times = run.sequences.first_times(run.item_num)
            stored = StoredCatalogue(None, run.catalogue.sizes.copy(), first_times, run.served_after)
        self._grown, self._counts, self._first_times = stored.grown, stored.counts, stored.first_times
        self.dataset = GrownDataset(run, stored.grown) if stored.grown else run
        self.dataset.served_after[:] = stored.served_after
        self.stored = StoredItems(self.dataset.catalogue)

    def __len__(self) -> int:
        return int(self._counts.sum())

    def copy(self) -> StoredCatalogue:
        served_after, grown = self.dataset.served_after.copy(), self._grown
        if grown:
            grown = replace(grown, table=self._table(), served_after=served_after)
        return StoredCatalogue(grown, self._counts.copy(), self._first_times.copy(), served_after)

    @property
    def run_ids(self) -> np.ndarray:
        """The present id of each item id of the run."""
        return self._grown.new_ids if self._grown else np.arange(self._run.item_num)

    def has_room_for(self, more: np.ndarray) -> bool:
        """For so many more items in each domain."""
        return bool((self._counts + more <= self.dataset.catalogue.sizes).all())

    def add(self, domains: np.ndarray, names: np.ndarray) -> np.ndarray:
        """Give vacant ids to these distinct new items, which have neither text nor columns."""
        catalogue = self.dataset.catalogue
        more = np.bincount(domains, minlength=len(self._counts))
        first_vacant = catalogue.bounds[:-1] + self._counts
        ids = np.empty(len(names), np.int64)
        ids[domains.argsort(kind="stable")] = ranges(first_vacant, first_vacant + more)
        catalogue.item_ids[ids] = names
        self.stored.add(domains, names, ids)
        self._counts += more
        return ids

    def note_events(self, items: np.ndarray, times: np.ndarray, latest: int) -> None:
        """An item without a launch exists after its first event, and at the latest after the time `latest`."""
        is_earlier = times < self._first_times[items]
        if not is_earlier.any():
            return
        items = items[is_earlier]
        np.minimum.at(self._first_times, items, times[is_earlier])
        if self.dataset.launches is not None:
            items = items[self.dataset.launches[items] == NEVER]
        self.dataset.served_after[items] = np.minimum(self._first_times[items], latest)

    def tables(self, manifest: dict[str, Any], last_time: int, unlisted: pd.DataFrame | None = None) -> Tables:
        """The items as a data set has them, with any `unlisted` ones, of which there are the keys and a `time`.

        Its events are each item's first, and one at the `last_time`. An item file is held against no more.
        """
        ids, vectors = self._ids(), self.dataset.tables.vectors
        items, times = self._table().take(ids - 1), self._first_times[ids]
        vectors = None if vectors is None else vectors[ids - 1]
        if unlisted is not None and len(unlisted):
            blanks = {name: BLANKS.get(name, "") for name in items.columns.drop(KEY)}
            items = pd.concat([items, unlisted[KEY].assign(**blanks)]).astype(items.dtypes)
            order = items["domain"].to_numpy().argsort(kind="stable")
            items, times = items.take(order), np.append(times, unlisted["time"])[order]
            vectors = None if vectors is None else np.pad(vectors, ((0, len(unlisted)), (0, 0)))[order]
        rows = np.flatnonzero(times != NEVER)
        events = pd.DataFrame({"item": np.append(rows, rows[0]), "time": np.append(times[rows], last_time)})
        events["user"] = events.index
        items = items.reset_index(drop=True)
        return replace(self._run.tables, items=items, events=events, vectors=vectors, manifest=manifest)

    def relisting(self, before: Tables, after: Tables) -> Relisting:
        """From what `tables` gave, and what has become of it."""
        if not self._text_reader:
            return Relisting(after, np.empty(0, np.int64), None)
        rows = rows_in(before.items, after.items)
        if self._text_reader.encoder.name == OWN_VECTORS:
            assert before.vectors is not None and after.vectors is not None
            is_changed = (after.vectors != before.vectors[rows] * (rows >= 0)[:, None]).any(1)
        else:
            earlier = before.items["text"].array.take(rows, allow_fill=True, fill_value="")
            is_changed = np.asarray(after.items["text"].array != earlier)
        changed = np.flatnonzero(is_changed)
        return Relisting(after, changed, self._text_reader.read(after, changed))

    def relist(self, relisting: Relisting) -> np.ndarray:
        """It returns the new id of each earlier item id."""
        tables = relisting.tables
        rows = rows_in(self._table(), tables.items)
        return self._lay_out(tables.items, tables.vectors, rows + 1, np.zeros_like(self._counts), relisting)

    def make_room(self, more: np.ndarray) -> np.ndarray:
        """For so many more items in each domain. It returns the new id of each earlier item id."""
        ids, vectors = self._ids(), self.dataset.tables.vectors
        return self._lay_out(self._table().take(ids - 1), None if vectors is None else vectors[ids - 1], ids, more)

    def load_text_reader(self) -> None:
        if self._text_reader:
            self._text_reader.read(self._run.tables, np.flatnonzero(self._run.has_text_vector)[:1] - 1)

    @cached_property
    def _text_reader(self) -> TextReader | None:
        run = self._run
        if not run.item_text:
            return None
        return TextReader(run.item_text, run.tables, run.config["device"], run.popularity[1:] > 0)

    def _ids(self) -> np.ndarray:
        """Those that are not vacant."""
        starts = self.dataset.catalogue.bounds[:-1]
        return ranges(starts, starts + self._counts)

    def _table(self) -> pd.DataFrame:
        """With the names that have been put in vacant places."""
        return self.dataset.tables.items.assign(item_id=pd.array(self.dataset.catalogue.item_ids[1:], "str"))

    def _lay_out(
        self,
        items: pd.DataFrame,
        vectors: np.ndarray | None,
        old_ids: np.ndarray,
        more: np.ndarray,
        relisting: Relisting | None = None,
    ) -> np.ndarray:
        """The `items` have these ids so far, or 0. Each keeps its place in its domain, and new ones follow."""
        old, domains = self.dataset.catalogue, items["domain"].to_numpy()
        counts, sizes = np.bincount(domains, minlength=len(old.sizes)), old.sizes
        needed = counts + more
        if (needed > sizes).any():
            vacancies = np.maximum(_FEWEST_VACANCIES, needed // _ITEMS_FOR_EACH_VACANCY)
            sizes = np.maximum(sizes, needed + vacancies)
        bounds = 1 + offsets_of(sizes)
        count = int(bounds[-1])
        new_ids = np.append(0, ranges(bounds[:-1], bounds[:-1] + old.sizes))
        ids = np.empty(len(items), np.int64)
        ids[np.lexsort([old_ids, old_ids == 0, domains])] = ranges(bounds[:-1], bounds[:-1] + counts)

        served_after = spread(self.dataset.served_after, new_ids, count, NEVER)
        served_after[ids[old_ids == 0]] = self._run.last_time
        if LAUNCH in items:
            launches = items[LAUNCH].to_numpy()
            served_after[ids] = np.where(launches == NEVER, served_after[ids], launches - 1)
        self._grown = GrownItems(
            _with_blank_rows(items, ids, sizes),
            None if vectors is None else spread(vectors, ids - 1, count - 1),
            self._text_laid_out(new_ids, ids, count, relisting),
            new_ids[self.run_ids],
            served_after,
        )
        self._counts, self._first_times = counts, spread(self._first_times, new_ids, count, NEVER)
        self.dataset = GrownDataset(self._run, self._grown)
        self.stored = StoredItems(self.dataset.catalogue)
        return new_ids

    def _text_laid_out(
        self, new_ids: np.ndarray, ids: np.ndarray, count: int, relisting: Relisting | None
    ) -> ItemText | None:
        text = self.dataset.item_text
        if text is None:
            return None
        sources = spread(np.arange(len(new_ids)), new_ids, count)  # a new id takes the padding's empty row
        if relisting is None or relisting.changed_text is None:
            return text.with_rows(sources)
        sources[ids[relisting.changed_rows]] = len(new_ids) + np.arange(len(relisting.changed_rows))
        return text.with_rows(sources, relisting.changed_text)


def _with_blank_rows(items: pd.DataFrame, ids: np.ndarray, sizes: np.ndarray) -> pd.DataFrame:
    """A row for each id of domains of these sizes, of which the `items` have these."""
    rows = spread(np.arange(len(items)), ids - 1, int(sizes.sum()), -1)
    columns = {
        name: pd.api.extensions.take(items[name].values, rows, allow_fill=True, fill_value=BLANKS.get(name, ""))
        for name in items.columns.drop(KEY)
    }
    names = items["item_id"].to_numpy(object)[rows]
    names[rows < 0] = unused_names(np.flatnonzero(rows < 0))
    keys = {"domain": np.arange(len(sizes)).repeat(sizes), "item_id": pd.array(names, "str")}
    return pd.DataFrame(keys | columns)
