"""A finished run's data set, with the items that have come since."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from recbole.data.dataset import Dataset

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.growing import spread
from recbole_cdsr.data.id_map import LEFT_BEHIND, IdMap
from recbole_cdsr.data.sequences import Catalogue, Sequences
from recbole_cdsr.data.text import ItemText


@dataclass(frozen=True)
class GrownItems:
    """Each domain's span ends in vacant ids, so that a new item can take one and move no other."""

    table: pd.DataFrame
    """As `Tables.items`, with a blank row for each vacant id."""
    vectors: np.ndarray | None
    """As `Tables.vectors`."""
    text: ItemText | None
    new_ids: np.ndarray
    """Of each item id of the run."""
    served_after: np.ndarray
    """By item id. It is NEVER for a vacant one, which is therefore never listed."""


class GrownDataset(CDSRDataset):
    """What the run has learned stays as it is. Making one costs the catalogue, and not the events."""

    def __init__(self, run: CDSRDataset, items: GrownItems) -> None:
        self._run, self._new_ids = run, items.new_ids
        self.tables = replace(run.tables, items=items.table, vectors=items.vectors, events=run.tables.events[:0])
        self.catalogue = Catalogue(self.tables)
        Dataset.__init__(self, run.config)
        self.in_time, self.event_types, self.last_time = run.in_time, run.event_types, run.last_time
        self.exclude_seen, self.users_to_learned = run.exclude_seen, run.users_to_learned
        self.item_text, self._has_text = items.text, run._has_text
        self.served_after = items.served_after
        count = self.catalogue.n_items
        self.popularity = spread(run.popularity, items.new_ids, count)
        self.items_to_learned = IdMap(spread(run.items_to_learned.new_ids, items.new_ids, count, LEFT_BEHIND))

    @cached_property
    def train(self) -> Sequences:  # type: ignore[override]
        return replace(self._run.train, items=self._new_ids[self._run.train.items])
