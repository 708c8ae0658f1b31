"""What a model written for RecBole reads. It declares none of that, so a spare copy is run on a few examples."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.data.interaction import Interaction
from recbole.data.transform import construct_transform

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.examples import ExampleDataLoader, Negatives, example_batch_size, requests, usual_negatives
from recbole_cdsr.datasets.demo import generate_demo
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.isolation import isolated_at_once

_EXAMPLES = 4


class _Recording(dict[str, Any]):
    def __init__(self, values: dict[str, Any], read: set[str]) -> None:
        super().__init__(values)
        self.read = read

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self.read.add(key)
        return super().__contains__(key)


@dataclass
class Observation:
    keys: set[str] = field(default_factory=set)
    negatives: Negatives = "none"
    needs_user: bool = False
    failure: Exception | None = None


def plain_config(config: LayeredConfig, dataset: CDSRDataset, **changes: Any) -> Config:
    """A copy as RecBole would have made it. What a model writes into it is no setting of the run."""
    plain = Config.__new__(Config)
    plain.parameters, plain.model, plain.dataset = config.parameters, config.model, config.dataset
    sized = {"train_batch_size": example_batch_size(config, dataset)}
    plain.final_config_dict = config.final_config_dict | sized | changes
    return plain


def observe(wrapped: type, config: LayeredConfig, dataset: CDSRDataset | None = None) -> Observation:
    """On the data set, or without one on a few made-up events."""
    if dataset is None:
        dataset = CDSRDataset(config, generate_demo(users=12, topics=4, items_per_topic=12), "none")
        plain = plain_config(config, dataset, device=torch.device("cpu"))
    else:
        plain = plain_config(config, dataset)
    found = Observation()
    values = plain.final_config_dict
    plain.final_config_dict = _Recording(values, found.keys)
    try:
        with isolated_at_once(values["device"]):
            construct_transform(plain)  # it leaves the names of its fields in the Config
            model = wrapped(plain, dataset).to(values["device"])
            found.negatives = _negatives_wanted(model, plain, dataset)
            found.needs_user = _needs_user(model.eval(), plain, dataset)
    except Exception as error:
        found.failure = error
    return found


def _negatives_wanted(model: Any, config: Config, dataset: CDSRDataset) -> Negatives:
    """The usual form of a batch, unless the loss asks for a field that only another form has."""
    forms: dict[str, Negatives] = {config["NEG_PREFIX"] + dataset.iid_field: "pairs", config["LABEL_FIELD"]: "labels"}
    unset = [name for name, value in model.other_parameter().items() if value is None]

    def try_form(negatives: Negatives) -> Negatives:
        loader = ExampleDataLoader(config, dataset, negatives)
        batch = loader.collate_fn(np.linspace(0, loader.sample_size - 1, _EXAMPLES, dtype=int).tolist())
        model.calculate_loss(batch.to(config["device"]))
        return negatives

    try:
        wanted = try_form(usual_negatives(config))
    except KeyError as error:
        if error.args[0] not in forms:
            raise
        wanted = try_form(forms[error.args[0]])
    if learned := [name for name in unset if getattr(model, name) is not None]:
        raise CDSRError(f"{learned[0]} is learned, and can be stored only if it starts as a tensor of its final shape")
    return wanted


@torch.no_grad()
def _needs_user(model: Any, config: Config, dataset: CDSRDataset) -> bool:
    rows = np.flatnonzero(dataset.train.lengths).take(range(_EXAMPLES), mode="wrap")
    histories = Histories.of(dataset.train.take(rows).latest(config["MAX_ITEM_LIST_LENGTH"]), dataset.catalogue)
    batch = requests(histories, config, dataset).to(config["device"])

    def score(fields: dict[str, Any]) -> None:
        try:
            scores, count = model.full_sort_predict(Interaction(fields)), dataset.item_num
        except NotImplementedError:
            scores, count = model.predict(Interaction(fields)), 1
        if scores.numel() != _EXAMPLES * count:
            raise CDSRError(f"it gave scores of shape {tuple(scores.shape)}, not {count} for each of {_EXAMPLES} rows")

    score(batch.interaction)
    with suppress(Exception):  # never called beside full_sort_predict, but a key that it reads is no typo
        model.predict(batch)
    try:
        score({name: values for name, values in batch.interaction.items() if name != dataset.uid_field})
    except (KeyError, AttributeError):
        return True
    return False
