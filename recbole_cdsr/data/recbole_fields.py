"""What a model written for RecBole reads from a Dataset."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType

from recbole_cdsr.data.sequences import Catalogue, Sequences
from recbole_cdsr.datasets.atomic import NANOSECONDS, Tables


class RecBoleFields(Dataset):
    """RecBole's own methods (`inter_matrix`, `item_counter` and so on) see the training events alone."""

    tables: Tables
    catalogue: Catalogue
    train: Sequences

    def _from_scratch(self) -> None:
        # RecBole's own loading rounds times to float32, drops ids such as "NA" and numbers items across domains.
        self._get_preset()
        self._get_field_from_config()
        del self.field2token_id  # made when it is first read
        self.user_ids = np.concatenate([["[PAD]"], self.tables.users.to_numpy(object)])
        self.user_feat = self.item_feat = None
        self.feat_name_list = ["inter_feat"]
        for field, tokens, source in (
            (self.uid_field, self.user_ids, FeatureSource.USER_ID),
            (self.iid_field, self.catalogue.item_ids, FeatureSource.ITEM_ID),
        ):
            self.set_field_property(field, FeatureType.TOKEN, source, 1)
            self.field2id_token[field] = tokens
        history_field = self.iid_field + self.config["LIST_SUFFIX"]
        longest = self.config["MAX_ITEM_LIST_LENGTH"]
        self.set_field_property(history_field, FeatureType.TOKEN_SEQ, FeatureSource.INTERACTION, longest)
        self.set_field_property(self.time_field, FeatureType.FLOAT, FeatureSource.INTERACTION, 1)

    @cached_property
    def field2token_id(self) -> dict[str, dict[Any, int]]:
        """An id that two domains share names no one item, and is left out."""
        ids_by_field = {}
        for field, tokens in self.field2id_token.items():
            is_shared = pd.Index(tokens).duplicated(keep=False)
            ids_by_field[field] = {tokens[index]: int(index) for index in np.flatnonzero(~is_shared)}
        return ids_by_field

    @cached_property
    def inter_feat(self) -> Interaction:
        train = self.train
        columns = {
            self.uid_field: train.users[train.rows],
            self.iid_field: train.items,
            self.time_field: (train.times / NANOSECONDS).astype(np.float32),
        }
        return Interaction({name: torch.from_numpy(column) for name, column in columns.items()})
