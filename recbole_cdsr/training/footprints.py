"""A model's footprint: the one that it declares, or else one measured on small made-up data.

Memory grows in a straight line with the items, and with the positions of a batch. So a spare copy of the model takes
a step at two sizes of each, and the differences are what an item and a position cost.
"""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.data import text
from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.datasets.demo import generate_demo
from recbole_cdsr.model.ensemble import Ensemble
from recbole_cdsr.model.footprint import Footprint
from recbole_cdsr.model.isolation import isolated, reseed
from recbole_cdsr.training.allocations import Allocations
from recbole_cdsr.training.failures import exhausted_memory
from recbole_cdsr.training.gradients import Gradients

NUMBER_BYTES = 4
_USUAL_WIDTH = 64
_ITEMS_PER_TOPIC = 50
# In each domain of the smaller catalogue, and what the larger adds to that.
_FEWEST_ITEMS = 500
_MORE_ITEMS = 2000
_TOKENS = 400  # in the smaller of the two batches

logger = logging.getLogger(__name__)

Estimate = Callable[[Any], Footprint]
"""Of a model class that is no ensemble, and declares no footprint."""


def footprint_of(model_class: Any, config: LayeredConfig, n_domains: int, estimate: Estimate) -> Footprint:
    if hasattr(model_class, "footprint"):
        return model_class.footprint(config, n_domains)
    if not model_class.needs_training:
        return Footprint(item_weights=0)
    if issubclass(model_class, Ensemble):
        member = footprint_of(model_class.Member, config, n_domains, estimate)
        return _of_ensemble(member, config, model_class.Member.thread_safe)
    return estimate(model_class)


def _of_ensemble(member: Footprint, config: LayeredConfig, side_by_side: bool) -> Footprint:
    size = config["ensemble_size"]
    busy = min(size, torch.get_num_threads()) if side_by_side else 1
    held = 0 if config["item_update_step"] == 1 else member.item_held
    item_vector = min(member.item_weights, _width(config))  # evaluation joins those of the members
    return Footprint(
        item_weights=size * member.item_weights,
        other_weights=size * member.other_weights,
        item_scratch=busy * member.item_scratch + (size - busy) * held,
        item_cache=size * (member.item_cache + item_vector),
        per_token=busy * member.per_token,
        per_pair=busy * member.per_pair,
    )


def _width(config: LayeredConfig) -> int:
    return config["embedding_size"] or _USUAL_WIDTH


def _largest_size(config: LayeredConfig) -> int:
    """Among settings such as `embedding_size`, `mlp_hidden_size` and `graph_size`."""
    sizes = [_width(config)]
    for name, value in config.final_config_dict.items():
        if name.endswith("_size") and not name.endswith("_batch_size"):
            sizes += value if isinstance(value, list) else [value]
    return max(size for size in sizes if isinstance(size, int))


def _negatives(config: LayeredConfig) -> int:
    sampling = config["train_neg_sample_args"] or {}
    return sampling.get("sample_num") or 0


def generous_footprint(config: LayeredConfig) -> Footprint:
    """Well above that of any shipped model. Where even this fits, nothing need be measured."""
    width = _largest_size(config)
    layers = config["n_layers"] if isinstance(config["n_layers"], int) else 1
    return Footprint(
        item_weights=8 * width,
        other_weights=200 * width**2 * layers,
        item_scratch=16 * width,
        item_cache=8 * width,
        item_held=8 * width,
        per_token=200 * width * layers + 2 * width * _negatives(config),
        per_pair=400 + 8 * _width(config),
    )


def measured_footprint(
    model_class: Any, config: LayeredConfig, dataset: CDSRDataset, length: int, limit: float
) -> Footprint:
    """For rows of this length. It raises a MemoryError if the measurement would take more than `limit` bytes."""
    try:
        with isolated(config["device"]), _on_one_thread():
            reseed(0, config["device"])
            return _measured(model_class, config, dataset, length, limit)
    except Exception as error:
        if exhausted_memory(error):
            raise
        # A user's model may need the real data. Any other fault shows when it trains.
        logger.debug("%s cannot run on made-up data: %r", model_class.name, error)
        return Footprint(item_weights=_width(config))


@contextmanager
def _on_one_thread() -> Iterator[None]:
    """Steps this small gain nothing from more, and on a busy machine they would mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _measured(model_class: Any, config: LayeredConfig, dataset: CDSRDataset, length: int, limit: float) -> Footprint:
    rows = max(1, _TOKENS // length)
    # A domain must have room for the negatives, unless the real ones have none either.
    fewest_items = max(_FEWEST_ITEMS, min(_negatives(config) + 1, int(dataset.catalogue.sizes.max())))

    def spare_copy(domain_size: int, users: int, events_each: int) -> _SpareCopy:
        return _SpareCopy(model_class, _made_up(config, dataset, domain_size, users, events_each), limit)

    # On the shortest of batches, all that differs between two catalogues is the items.
    small = spare_copy(fewest_items, users=2, events_each=4).sizes()
    large = spare_copy(fewest_items + _MORE_ITEMS, users=2, events_each=4).sizes()
    more_items = large.items - small.items
    item_weights = (large.weights - small.weights) / more_items
    item_step = (large.step - small.step) / more_items

    model = spare_copy(fewest_items, users=2 * rows, events_each=length + 1)
    one_batch = model.step(rows).peak
    two_batches = model.step(2 * rows).peak
    return Footprint(
        item_weights=item_weights,
        other_weights=small.weights - small.items * item_weights,
        item_scratch=max(0, item_step - item_weights),  # less the gradients
        item_cache=(large.cache - small.cache) / more_items,
        item_held=(large.held - small.held) / more_items,
        per_token=max(0, two_batches - one_batch) / (rows * length),
    )


def _made_up(config: LayeredConfig, real: CDSRDataset, domain_size: int, users: int, events_each: int) -> CDSRDataset:
    """Random events in the real data's domains, with relations, and with vectors if the model is to read text."""
    random = np.random.default_rng(0)
    n_domains = len(real.catalogue.domains)
    topics = math.ceil(domain_size / _ITEMS_PER_TOPIC)
    tables = generate_demo(tuple(real.catalogue.domains), users=0, topics=topics, items_per_topic=_ITEMS_PER_TOPIC)
    count = users * events_each
    domains = np.arange(count) % n_domains
    items = domains * topics * _ITEMS_PER_TOPIC + random.integers(_FEWEST_ITEMS, size=count)
    events = {"user": np.arange(users).repeat(events_each), "item": items, "time": np.arange(count) * NANOSECONDS}
    tables = replace(tables, users=pd.Index(map(str, range(users))), events=pd.DataFrame(events))
    if real.model_reads_text:
        tables = replace(tables, vectors=random.standard_normal((len(tables.items), text.WIDTH), dtype=np.float32))
        settings = layered(config.settings, {"text_encoder": text.OWN_VECTORS})
        config = LayeredConfig(config.model_class, config["dataset"], settings)
    return CDSRDataset(config, tables, "none")


@dataclass(frozen=True)
class _Step:
    """In numbers, beside the weights."""

    peak: float
    held: float
    """Between two steps, beside the gradients."""


@dataclass(frozen=True)
class _Sizes:
    """A catalogue's size, and what a model takes for it, in numbers."""

    items: int
    weights: float
    step: float
    held: float
    cache: float


class _SpareCopy:
    def __init__(self, model_class: Any, dataset: CDSRDataset, limit: float) -> None:
        self.config = dataset.config
        self.dataset = dataset
        with Allocations(limit) as allocations:
            self.model = model_class(self.config, dataset)
        self.loader = model_class.train_loader(self.config, dataset)
        self.limit = limit - allocations.live
        self.step(rows=2)  # the first also makes what all later ones share, which is not to be counted

    def sizes(self) -> _Sizes:
        weights = sum(parameter.nbytes for parameter in self.model.parameters()) / NUMBER_BYTES
        step = self.step(rows=2)
        return _Sizes(self.dataset.catalogue.n_items, weights, step.peak, step.held, self._cache())

    def step(self, rows: int) -> _Step:
        batch = self.loader.collate_fn(list(range(rows)))
        self.model.train()
        self.model.start_epoch(self.config["epochs"] - 1, self.config["epochs"])  # after any pretraining
        gradients = Gradients(self.model, self.config.run_settings, self.config["device"], self.model.calculate_loss)
        held = 0
        with gradients, Allocations(self.limit) as allocations:
            if self.config["item_update_step"] != 1:
                gradients.add(batch, with_items=False)
                held = allocations.live - self._gradient_bytes()
            gradients.add(batch, with_items=True)
        return _Step(allocations.peak / NUMBER_BYTES, held / NUMBER_BYTES)

    def _cache(self) -> float:
        """What it keeps once it has scored each domain."""
        histories = Histories.of(self.dataset.train.take(slice(0, 1)).latest(1), self.dataset.catalogue)
        self.model.eval()
        with torch.no_grad(), Allocations(self.limit) as allocations:
            for domain in range(self.model.n_domains):
                self.model.full_sort_predict(histories, domain)
        return allocations.live / NUMBER_BYTES

    def _gradient_bytes(self) -> int:
        gradients = [parameter.grad for parameter in self.model.parameters()]
        return sum(gradient.nbytes for gradient in gradients if gradient is not None and not gradient.is_sparse)
