"""RecBole's Dataset over flat event arrays."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from recbole.config import Config
from recbole.data.dataset import Dataset

from recbole_cdsr.config.periods import in_nanoseconds
from recbole_cdsr.data.id_map import IdMap
from recbole_cdsr.data.periods import period_targets, scored_period
from recbole_cdsr.data.recbole_fields import RecBoleFields
from recbole_cdsr.data.seen import REPEAT_THRESHOLD, repeat_shares
from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.data.splits import SplitEvents, SplitInTime, SplitRules
from recbole_cdsr.data.targets import Targets, shuffled
from recbole_cdsr.data.text import OWN_VECTORS, ItemText, has_content
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.datasets.named import open_dataset
from recbole_cdsr.datasets.relations import find_relations
from recbole_cdsr.errors import CDSRError, option

SeenRule = bool | dict[str, bool]
"""Whether seen items are excluded: in all domains, or by domain."""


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

    def __init__(
        self,
        config: Config,
        tables: Tables | None = None,
        split: Any = None,
        *,
        item_text: ItemText | None = None,
        seen_rule: SeenRule | None = None,
    ) -> None:
        """A stored run gives its `item_text` and its `seen_rule`. Otherwise both follow from the data."""
        tables = tables or open_dataset(config["dataset"], Path(config["data_path"]), config.settings)
        attach_relations(config, tables)
        split = split or config["eval_args"]["split"]
        SplitEvents.__init__(self, tables, split, self._split_rules(config))
        Dataset.__init__(self, config)
        has_dates = isinstance(split, dict) and config.protocol_rules.hides_future_items
        self.in_time = has_dates or isinstance(split, SplitInTime)
        """Whether an item exists only from its launch, or after its first event."""
        self.drawn_negatives: dict[tuple[str, int, int], dict[int, np.ndarray]] = {}
        """Each target's sample, by split, size and seed. Every validation, and the lists beside a model, reuse it."""
        self._given_text = item_text
        self._seen_rule = config["exclude_seen"] if seen_rule is None else seen_rule

    def _split_rules(self, config: Config) -> SplitRules:
        return SplitRules.of(config.settings)

    @cached_property
    def horizon(self) -> int | None:
        """In nanoseconds."""
        return in_nanoseconds(self.config["horizon"])

    @cached_property
    def _has_text(self) -> bool:
        """Whether there is any to use, whatever the settings say."""
        if self._given_text:
            return True
        return bool((has_content(self.tables, self.config["text_encoder"]) & (self.popularity[1:] > 0)).any())

    @property
    def _text_is_asked_for(self) -> bool:
        """Outright, and not by `auto`."""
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
        """In the model, in the blend, or in both."""
        return bool(self._text_is_asked_for or self.config["use_text"]) and self._has_text

    @property
    def model_reads_text(self) -> bool:
        return bool(self.config["use_text"] and self.config.model_class.takes_text) and self._has_text

    @cached_property
    def item_text(self) -> ItemText | None:
        if not self.uses_text:
            return None
        if self._given_text:
            return self._given_text
        trained = self.popularity[1:] > 0
        return ItemText.fitted(self.tables, self.config["text_encoder"], trained, self.config["device"])

    @cached_property
    def has_text_vector(self) -> np.ndarray:
        return np.asarray(self.item_text.vectors.any(1)) if self.item_text else np.zeros(self.item_num, dtype=bool)

    @cached_property
    def exclude_seen(self) -> list[bool]:
        """For each domain, whether a history's items are left out of its candidates."""
        return self.exclude_seen_under(self._seen_rule)

    @property
    def seen_rule(self) -> SeenRule:
        """`exclude_seen` as a value of the setting."""
        if len(set(self.exclude_seen)) == 1:
            return self.exclude_seen[0]
        return dict(zip(self.catalogue.domains, self.exclude_seen, strict=True))

    def exclude_seen_under(self, chosen: SeenRule | None) -> list[bool]:
        """A domain for which nothing is chosen follows its training events."""
        domains = range(len(self.catalogue.domains))
        if chosen is None and not self.config.protocol_rules.seen_rule_by_domain:
            chosen = not self.train.repeats().any()
        if isinstance(chosen, bool):
            return [chosen for _ in domains]
        named = {self.catalogue.domain_index(name): rule for name, rule in (chosen or {}).items()}
        return [named[domain] if domain in named else self._repeats_are_rare(domain) for domain in domains]

    def _repeats_are_rare(self, domain: int) -> bool:
        return bool(self.repeat_shares[domain] < REPEAT_THRESHOLD)

    @cached_property
    def repeat_shares(self) -> np.ndarray:
        return repeat_shares(self.train, self.catalogue)

    @property
    def learned(self) -> "CDSRDataset":
        """What a model is built and trained on. In a time split that is the past alone, with ids of its own.

        Otherwise the number of items yet to come would move the starting weights, and they would serve as negatives.
        """
        return self._past if self.in_time else self

    @cached_property
    def _past(self) -> "CDSRDataset":
        return _Past(self)

    @cached_property
    def users_to_learned(self) -> IdMap:
        kept = np.ones(self.user_num, dtype=bool)
        if self.in_time:
            kept[self.train.users] = self.train.lengths > 0
        return IdMap.keeping(kept)

    @cached_property
    def items_to_learned(self) -> IdMap:
        if not self.in_time:
            return IdMap.keeping(np.ones(self.item_num, dtype=bool))
        kept = self.popularity > 0
        first_items = self.catalogue.bounds[:-1]
        kept[first_items] |= ~np.logical_or.reduceat(kept, first_items)  # no model takes an empty domain
        return IdMap.keeping(kept)

    def build(self) -> tuple[Sequences, Targets, Targets]:
        """The training sequences, the validation targets and the test targets."""
        return self.train, self.targets("valid"), self.targets("test")

    def held_out_targets(self, split: str) -> Targets:
        """With a horizon, they are those of one period."""
        with_outliers, dates = split != "valid", self.config["eval_args"]["split"]
        if self.horizon and isinstance(dates, dict):
            return period_targets(self, split, *scored_period(dates, split, self.horizon), with_outliers)
        return self.targets(split, with_outliers)

    def scored_targets(self, split: str) -> Targets:
        """What a run is scored on. The test has all its targets.

        Validation makes choices, so it leaves outliers out. It has at most `valid_targets` in a domain.
        """
        targets, most = self.held_out_targets(split), self.config["valid_targets"]
        if split != "valid" or most is None:
            return targets
        sample = np.sort(shuffled(targets.domains, most, self.config["eval_args"]["seed"]))
        return targets.take(targets.with_whole_lists(sample))

    def describe(self, targets: Targets) -> pd.DataFrame:
        """The targets in the user's own ids."""
        return pd.DataFrame(
            {
                "split": targets.split,
                "user_id": self.user_ids[targets.users],
                "domain": np.array(self.catalogue.domains, dtype=object)[targets.domains],
                "item_id": self.catalogue.item_ids[targets.items],
            }
        )


class _Past(CDSRDataset):
    """The training events of a time split, with only the users and items that have some."""

    def __init__(self, whole: CDSRDataset) -> None:
        self._whole = whole
        tables, users, items = whole.tables, whole.users_to_learned, whole.items_to_learned
        events = tables.events[whole.trains].reset_index(drop=True)
        # Tables count from 0, and ids from 1.
        events = events.assign(user=users(events["user"] + 1) - 1, item=items(events["item"] + 1) - 1)
        kept_items = items.kept[1:]
        past = replace(
            tables,
            users=tables.users[users.kept[1:]],
            items=tables.items[kept_items].reset_index(drop=True),
            events=events,
            vectors=None if tables.vectors is None else tables.vectors[kept_items],
        )
        super().__init__(whole.config, past, "none")

    def _split_rules(self, config: Config) -> SplitRules:
        """The whole data set has bounded its outliers already."""
        return replace(super()._split_rules(config), bound_users=False)

    @cached_property
    def _has_text(self) -> bool:
        return self._whole._has_text

    @cached_property
    def item_text(self) -> ItemText | None:
        text = self._whole.item_text
        if text is None:
            return None
        return ItemText(text.encoder, text.vectors[self._whole.items_to_learned.inverse().new_ids], None)
