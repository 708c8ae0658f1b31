"""A model written for RecBole, as one of ours."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.data.transform import construct_transform
from recbole.utils import ModelType
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.recbole_keys import RECBOLE_KEYS
from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.dataloader import training_sequences
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.examples import ExampleDataLoader, requests
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.recommenders.adapter.observation import Observation, observe, plain_config
from recbole_cdsr.model.user_code import describe_failure

DEFAULT_WIDTH = 64
_PAIRS_PER_CHUNK, _EVENTS_PER_CHUNK = 2**13, 2**16

logger = logging.getLogger(__name__)


class RecBoleModel(CDSRModel):
    wrapped: ClassVar[type[Any]]
    fixed: ClassVar[dict[str, Any]]
    """What the wrapped class finds under keys that the run does not set."""
    widths: ClassVar[list[str]]
    """The keys that `embedding_size` stands for while they are unset, in a model that has no setting of that name."""

    @classmethod
    def fixed_values(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        width = settings.get("embedding_size", DEFAULT_WIDTH)
        unset = {key: value for key, value in cls.fixed.items() if key not in settings}
        return unset | {key: width for key in cls.widths if settings.get(key) is None}

    @classmethod
    def observed(cls, config: LayeredConfig, dataset: CDSRDataset | None = None) -> Observation:
        """Made-up events do for most classes. One that needs the real ones is run again once they are there."""
        found = observe(cls.wrapped, config)
        if found.failure and dataset is not None:
            found = observe(cls.wrapped, config, dataset)
            if found.failure:
                raise CDSRError(cls._explained(found.failure, found.keys, config)) from found.failure
        return found

    @classmethod
    def _explained(cls, failure: Exception, read: set[str], config: LayeredConfig) -> str:
        parts = [f"{cls.name} failed on a few examples{describe_failure(failure, cls.wrapped.__module__)}."]
        if isinstance(failure, NotImplementedError) and not str(failure):
            parts.append("It needs calculate_loss, and predict or full_sort_predict.")
        if isinstance(failure, KeyError | AttributeError):
            parts.append("A batch and a data set hold users, items and histories with their times, and no features.")
        if unset := sorted(key for key in read if key not in config and key not in RECBOLE_KEYS):
            parts.append(f"It reads these settings, which have no value: {', '.join(unset)}.")
            if unread := [key for key in config.own_settings if key not in read]:
                parts.append(f"It had not read: {', '.join(unread)}.")
        return " ".join(parts)

    @classmethod
    def check_data(cls, config: LayeredConfig, dataset: CDSRDataset) -> None:
        if config["transform"] == "mask_itemseq":
            _check_masking(config, dataset)
        if cls.observed(config, dataset).needs_user and config["history"] == "own_domain":
            raise CDSRError(f"history=own_domain cannot hold for {cls.name}: its user vectors learn from every domain.")
        width, widths = config["embedding_size"], {key: config[key] for key in cls.widths}
        if widths and width not in (DEFAULT_WIDTH, *widths.values()):
            logger.warning("embedding_size has no effect, since %s is given.", " and ".join(widths))

    @classmethod
    def train_loader(cls, config: LayeredConfig, dataset: CDSRDataset) -> ExampleDataLoader:  # type: ignore[override]
        return ExampleDataLoader(config, dataset, cls.observed(config, dataset).negatives)

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset, inner: Any = None) -> None:
        """`inner` is an instance of the wrapped class that the caller has built."""
        super().__init__(config, dataset)
        self.takes_new_histories = not self.observed(config, dataset).needs_user  # type: ignore[misc]
        self.config, self.dataset = plain_config(config, dataset), dataset
        construct_transform(self.config)  # it leaves the names of its fields in the Config
        self.inner = self.wrapped(self.config, dataset) if inner is None else inner
        # RecBole stores these beside the weights.
        for name, value in self.inner.other_parameter().items():
            if isinstance(value, Tensor) and name in vars(self.inner):
                delattr(self.inner, name)
                self.inner.register_buffer(name, value)

    def calculate_loss(self, batch: Interaction) -> Tensor | dict[str, Tensor]:
        # RecBole's masked loss passes over a history's first event, and divides by the number of the rest.
        if "MASK_INDEX" in batch and not batch["MASK_INDEX"].any():
            return torch.zeros((), requires_grad=True)
        loss = self.inner.calculate_loss(batch)
        if not isinstance(loss, tuple):
            return loss.sum()
        return {f"loss{n}": torch.as_tensor(term, device=self.device).sum() for n, term in enumerate(loss, start=1)}

    def loss_divisor(self, batch: Interaction) -> float:
        return len(batch)

    def full_sort_predict(self, histories: Histories, domain: int) -> Tensor:
        span, batch = self.catalogue.span(domain), requests(histories, self.config, self.dataset).to(self.device)
        # Several of these models squeeze away the batch dimension of a single row.
        rows = batch.repeat(2) if len(histories) == 1 else batch
        try:
            scores = self.inner.full_sort_predict(rows).reshape(len(rows), -1)[:, span]
        except NotImplementedError:
            scores = self._predict_pairs(rows, torch.arange(span.start, span.stop, device=self.device))
        return scores[: len(histories)]

    def _predict_pairs(self, rows: Interaction, items: Tensor) -> Tensor:
        size, scores = _PAIRS_PER_CHUNK, []
        if self.type == ModelType.SEQUENTIAL:
            size = _EVENTS_PER_CHUNK // self.max_seq_length
        else:
            rows = Interaction({self.USER_ID: rows[self.USER_ID]})
        pairs = torch.arange(len(rows) * len(items), device=self.device)
        for chunk in pairs.tensor_split(len(pairs) // size + 1):
            batch = rows[chunk // len(items)]
            batch[self.ITEM_ID] = items[chunk % len(items)]
            scores.append(self.inner.predict(batch).flatten())
        return torch.cat(scores).view(len(rows), -1)


class UserModel(RecBoleModel):
    """A user's class. Its settings are the keys that its code names, as `seen_keys`, and any others that it reads."""

    reads_config = True
    # RecBole reads these on a model's behalf.
    _ALWAYS_READ = frozenset({"loss_type", "transform"})

    @classmethod
    def keys_read(cls, config: LayeredConfig, dataset: CDSRDataset | None = None) -> list[str]:
        """Those of the given keys that are its settings."""
        given = list(config.own_settings)
        known = cls._counted_as_read(cls.seen_keys)
        if known.issuperset(given):
            return given
        found = cls.observed(config, dataset)
        known |= cls._counted_as_read(found.keys)
        if found.failure:  # the other keys are judged once the data is there
            return [key for key in given if key in known or key not in RECBOLE_KEYS]
        return [key for key in given if key in known]

    @classmethod
    def _counted_as_read(cls, keys: Iterable[str]) -> set[str]:
        """The keys that count as read if these are."""
        settings = {*keys, *cls._ALWAYS_READ}
        if settings.intersection(cls.widths):
            settings.add("embedding_size")
        return settings

    @classmethod
    def check_data(cls, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().check_data(config, dataset)
        read = cls.keys_read(config, dataset)
        config.refuse({key: value for key, value in config.own_settings.items() if key not in read})


def _check_masking(config: LayeredConfig, dataset: CDSRDataset) -> None:
    """Refuse what RecBole's masking answers with a crash, a loss of NaN, or an endless search for a negative."""
    limit, ratio = config["MAX_ITEM_LIST_LENGTH"], config["mask_ratio"] or 0
    sequences = training_sequences(config, dataset)
    if int(ratio * limit) < 1:
        raise CDSRError(f"No event would be masked: mask_ratio={ratio} × MAX_ITEM_LIST_LENGTH={limit} is below 1.")
    if min(limit, sequences.lengths.max() - 1) < 2:
        raise CDSRError(
            "No event would be masked: RecBole passes over a history's first event, and no history has a second. "
            "Use this package's BERT4Rec, or longer histories."
        )
    inputs = sequences.cut(
        np.arange(len(sequences)), sequences.offsets[:-1], np.maximum(sequences.offsets[:-1], sequences.offsets[1:] - 1)
    )
    if dataset.item_num - 1 <= min(limit, np.bincount(inputs.rows[~inputs.repeats()]).max()):
        raise CDSRError("RecBole's masking needs an item that a history lacks, and one history has them all.")
