"""RecBole's Dataset over flat event arrays."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from recbole.config import Config
from recbole.data.dataset import Dataset

from recbole_cdsr.data.recbole_fields import RecBoleFields
from recbole_cdsr.data.seen import REPEAT_THRESHOLD, repeat_shares
from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.data.splits import SplitEvents, Targets, shuffled
from recbole_cdsr.data.text import OWN_VECTORS, ItemText, has_content
from recbole_cdsr.datasets.atomic import TRAIN, Tables
from recbole_cdsr.datasets.named import open_dataset
from recbole_cdsr.datasets.relations import find_relations
from recbole_cdsr.errors import CDSRError, option


def attach_relations(config: Config, tables: Tables) -> None:
    """If the model needs them. They then go wherever these tables go: to other processes, and into the run."""
    if config.model_class.needs_relations and not tables.relations:
        folder = Path(config["data_path"], config["dataset"])
        tables.relations = find_relations(config["model"], tables, folder, config.settings)


def relations_fingerprint(config: Config, tables: Tables) -> str:
    """Empty for a model that reads none."""
    return tables.relations.fingerprint if config.model_class.needs_relations and tables.relations else ""


class CDSRDataset(SplitEvents, RecBoleFields):
    """A cross-domain data set. Models may read `catalogue` and `train`."""

    def __init__(self, config: Config, tables: Tables | None = None, split: Any = None, in_time: bool = False) -> None:
        """`in_time` puts any split under the rules of a time split."""
        tables = tables or open_dataset(config["dataset"], Path(config["data_path"]), config.settings)
        attach_relations(config, tables)
        split = split or config["eval_args"]["split"]
        SplitEvents.__init__(self, tables, split)
        Dataset.__init__(self, config)
        self.in_time = in_time or (isinstance(split, dict) and config["protocol"] > 1)
        """Whether an item exists only from its launch, or after its first event."""
        self._whole: CDSRDataset | None = None  # of which this is the past

    @cached_property
    def _has_text(self) -> bool:
        return bool((has_content(self.tables, self.config["text_encoder"]) & (self.popularity[1:] > 0)).any())

    @property
    def _text_is_asked_for(self) -> bool:
        blend = self.config["blend"]
        return self.config["use_text"] is True or (isinstance(blend, list) and "text" in blend)

    def check_text(self) -> None:
        model, encoder = self.config.model_class, self.config["text_encoder"]
        if self._text_is_asked_for and not self._has_text:
            cure = option("item_vectors") if encoder == OWN_VECTORS else option("items")
            raise CDSRError(
                f"Text is asked for, and no item with a training event has any. Build the data set with {cure}."
            )
        if self.config["use_text"] is True and not (model.takes_text or self.config["blend"]):
            raise CDSRError(f"{model.name} takes no text. With {option('blend', True)}, text is a signal beside it.")

    @property
    def uses_text(self) -> bool:
        return bool(self._text_is_asked_for or self.config["use_text"]) and self._has_text

    @property
    def model_reads_text(self) -> bool:
        return bool(self.config["use_text"] and self.config.model_class.takes_text) and self._has_text

    @cached_property
    def item_text(self) -> ItemText | None:
        if not self.uses_text:
            return None
        if self._whole is None:
            return ItemText.fitted(self.tables, self.config["text_encoder"], self.popularity[1:] > 0)
        text = self._whole.item_text
        return text and ItemText(text.encoder, text.vectors[self._whole.ids_of_learned], None)

    @cached_property
    def has_text_vector(self) -> np.ndarray:
        return np.asarray(self.item_text.vectors.any(1)) if self.item_text else np.zeros(self.item_num, dtype=bool)

    @cached_property
    def exclude_seen(self) -> list[bool]:
        """For each domain, whether a history's items are left out of its candidates."""
        return self.seen_rule(self.config["exclude_seen"])

    def seen_rule(self, chosen: bool | dict[str, bool] | None) -> list[bool]:
        if chosen is None and self.config["protocol"] == 1:
            chosen = not self.train.repeats().any()
        count = len(self.catalogue.domains)
        if isinstance(chosen, bool):
            return [chosen] * count
        named = {self.catalogue.domain_index(name): rule for name, rule in (chosen or {}).items()}
        return [named[d] if d in named else bool(self.repeat_shares[d] < REPEAT_THRESHOLD) for d in range(count)]

    @cached_property
    def repeat_shares(self) -> np.ndarray:
        return repeat_shares(self.train, self.catalogue)

    @cached_property
    def learned_ids(self) -> tuple[np.ndarray, np.ndarray]:
        """Each user id and each item id in `learned`, or 0 where it is not there."""
        users, items = np.arange(self.user_num) > 0, np.arange(self.item_num) > 0
        if self.in_time:
            users[self.train.users], items = self.train.lengths > 0, self.popularity > 0
            firsts = self.catalogue.bounds[:-1]
            items[firsts] |= np.add.reduceat(items, firsts) == 0  # no model takes an empty domain
        return users.cumsum() * users, items.cumsum() * items

    @cached_property
    def ids_of_learned(self) -> np.ndarray:
        """The id here of each item id in `learned`."""
        return np.append(0, np.flatnonzero(self.learned_ids[1]))

    @property
    def learned(self) -> "CDSRDataset":
        """What a model is built and trained on. In a time split that is the past alone, with ids of its own.

        Otherwise the number of items yet to come would move the starting weights, and they would serve as negatives.
        """
        return self._past if self.in_time else self

    @cached_property
    def _past(self) -> "CDSRDataset":
        tables, (users, items) = self.tables, self.learned_ids
        events = tables.events[self.roles == TRAIN].reset_index(drop=True)
        events = events.assign(user=users[events["user"] + 1] - 1, item=items[events["item"] + 1] - 1)
        known = tables.items[items[1:] > 0].reset_index(drop=True)
        vectors = None if tables.vectors is None else tables.vectors[items[1:] > 0]
        tables = replace(tables, users=tables.users[users[1:] > 0], items=known, events=events, vectors=vectors)
        past = CDSRDataset(self.config, tables, "none")
        past._whole = self
        return past

    def build(self) -> tuple[Sequences, Targets, Targets]:
        """The training sequences, the validation targets and the test targets."""
        return self.train, self.targets("valid"), self.targets("test")

    def judged(self, split: str) -> Targets:
        """What a run is scored on: all the test's targets, and for validation at most `valid_targets` a domain."""
        targets = self.targets(split)
        if split != "valid" or (most := self.config["valid_targets"]) is None:
            return targets
        domains = self.catalogue.item_domains[targets.items]
        return targets.take(np.sort(shuffled(domains, most, self.config["eval_args"]["seed"])))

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
