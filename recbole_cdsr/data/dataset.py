"""RecBole's Dataset over flat event arrays, and its splits."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType

from recbole_cdsr.data.atomic import CONTEXT, SPLITS, TEST, TRAIN, VALID, Tables
from recbole_cdsr.data.named import open_dataset
from recbole_cdsr.data.sequences import Catalogue, Sequences
from recbole_cdsr.data.times import parse_moment
from recbole_cdsr.errors import CDSRError

MIN_EVENTS_TO_HOLD_OUT = 3


def sequences_of(tables: Tables) -> Sequences:
    events = tables.events
    starts = np.flatnonzero(np.diff(events.get("sequence", events["user"]), prepend=-1))
    # User and item ids start at 1, as in RecBole.
    return Sequences(
        events["item"].to_numpy(np.int64) + 1,
        np.append(starts, len(events)),
        events["user"].to_numpy(np.int64)[starts] + 1,
    )


def split_events(tables: Tables, sequences: Sequences, split: Any) -> np.ndarray:
    """What each event is for, as an index in SPLITS."""
    roles = np.full(len(tables.events), TRAIN, dtype=np.int8)
    if split == "none":
        return roles
    if split == "given":
        if "split" not in tables.events:
            raise CDSRError("eval_args.split is 'given', but this data set was not built from ready-made splits.")
        return tables.events["split"].to_numpy(np.int8)
    if "sequence" in tables.events:
        raise CDSRError("This data set is made of overlapping windows, so any split but its given one would leak.")
    if split == "leave_one_out":
        ends = sequences.offsets[1:][sequences.lengths >= MIN_EVENTS_TO_HOLD_OUT]
        roles[ends - 2], roles[ends - 1] = VALID, TEST
        return roles
    valid_from, test_from = (parse_moment(date) for date in split["TS"])
    if valid_from >= test_from:
        raise CDSRError(f"The first date of a time split must be before the second: {', '.join(split['TS'])}.")
    times = tables.events["time"].to_numpy()
    roles[times >= valid_from], roles[times >= test_from] = VALID, TEST
    return roles


@dataclass(frozen=True)
class Targets:
    """Held-out events. Target `i` is event `positions[i]` of `visible`, in sequence `rows[i]`."""

    split: str
    visible: Sequences
    rows: np.ndarray
    positions: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def items(self) -> np.ndarray:
        return self.visible.items[self.positions]

    @cached_property
    def users(self) -> np.ndarray:
        return self.visible.users[self.rows]

    @cached_property
    def history_lengths(self) -> np.ndarray:
        return self.positions - self.visible.offsets[self.rows]

    @cached_property
    def repeated(self) -> np.ndarray:
        """Whether each target's item is in its own history."""
        return self.visible.repeats()[self.positions]

    def histories(self, indices: np.ndarray) -> Sequences:
        """Everything before each of these targets."""
        rows = self.rows[indices]
        return self.visible.cut(rows, self.visible.offsets[rows], self.positions[indices])


def held_out(sequences: Sequences, roles: np.ndarray, role: int) -> Targets:
    # A ready-made split may put a test event before a validation one. It must not steer model selection.
    shown = (roles <= role) | (roles == CONTEXT)
    visible = sequences.keep(shown)
    positions = np.flatnonzero(roles[shown] == role)
    return Targets(SPLITS[role], visible, visible.rows[positions], positions)


class CDSRDataset(Dataset):
    """A cross-domain data set. Models may read `catalogue` and `train`.

    What RecBole's own methods see (`inter_feat`, `inter_matrix`) is the training events, for the same reason.
    """

    def __init__(self, config: Config, tables: Tables | None = None) -> None:
        self.tables = tables or open_dataset(config["dataset"], Path(config["data_path"]))
        super().__init__(config)

    def _from_scratch(self) -> None:
        # RecBole's own loading rounds times to float32, drops ids such as "NA" and numbers items across domains.
        self._get_preset()
        self._get_field_from_config()
        self.catalogue = Catalogue(self.tables)
        self.sequences = sequences_of(self.tables)
        self.roles = split_events(self.tables, self.sequences, self.config["eval_args"]["split"])
        self.train = self.sequences.keep(self.roles == TRAIN)
        self.user_ids = np.concatenate([["[PAD]"], self.tables.users.to_numpy(object)])
        self.user_feat = self.item_feat = None
        for field, tokens, source in (
            (self.uid_field, self.user_ids, FeatureSource.USER_ID),
            (self.iid_field, self.catalogue.item_ids, FeatureSource.ITEM_ID),
        ):
            self.set_field_property(field, FeatureType.TOKEN, source, 1)
            self.field2id_token[field] = tokens

    @cached_property
    def inter_feat(self) -> Interaction:
        users = self.train.users[self.train.rows]
        return Interaction(
            {self.uid_field: torch.from_numpy(users), self.iid_field: torch.from_numpy(self.train.items)}
        )

    @cached_property
    def popularity(self) -> np.ndarray:
        """The number of training events of each item id."""
        return np.bincount(self.train.items, minlength=self.catalogue.n_items)

    @cached_property
    def exclude_seen(self) -> bool:
        chosen = self.config["exclude_seen"]
        return not self.train.repeats().any() if chosen is None else chosen

    def build(self) -> tuple[Sequences, Targets, Targets]:
        """The training sequences, the validation targets and the test targets."""
        return self.train, self.targets("valid"), self.targets("test")

    def targets(self, split: str) -> Targets:
        return held_out(self.sequences, self.roles, SPLITS.index(split))

    def describe(self, targets: Targets) -> pd.DataFrame:
        """The targets in the user's own ids."""
        return pd.DataFrame(
            {
                "split": targets.split,
                "user_id": self.user_ids[targets.users],
                "domain": np.array(self.catalogue.domains, dtype=object)[self.catalogue.item_domains[targets.items]],
                "item_id": self.catalogue.item_ids[targets.items],
            }
        )
