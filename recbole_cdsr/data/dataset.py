"""RecBole's Dataset over flat event arrays."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType

from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.data.splits import SplitEvents, Targets
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.datasets.named import open_dataset


class CDSRDataset(SplitEvents, Dataset):
    """A cross-domain data set. Models may read `catalogue` and `train`.

    What RecBole's own methods see (`inter_feat`, `inter_matrix`) is the training events, for the same reason.
    """

    def __init__(self, config: Config, tables: Tables | None = None) -> None:
        tables = tables or open_dataset(config["dataset"], Path(config["data_path"]))
        SplitEvents.__init__(self, tables, config["eval_args"]["split"])
        Dataset.__init__(self, config)

    def _from_scratch(self) -> None:
        # RecBole's own loading rounds times to float32, drops ids such as "NA" and numbers items across domains.
        self._get_preset()
        self._get_field_from_config()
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
    def exclude_seen(self) -> bool:
        chosen = self.config["exclude_seen"]
        return not self.train.repeats().any() if chosen is None else chosen

    def build(self) -> tuple[Sequences, Targets, Targets]:
        """The training sequences, the validation targets and the test targets."""
        return self.train, self.targets("valid"), self.targets("test")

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
