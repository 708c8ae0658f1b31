"""What a model allocates. The models' figures are measured, and tests/test_memory.py keeps them true."""

from dataclasses import dataclass
from typing import Any

from recbole_cdsr.config.configurator import LayeredConfig


@dataclass(frozen=True)
class Footprint:
    """In numbers of 4 bytes."""

    item_weights: float
    """For each item."""
    other_weights: float = 0
    item_scratch: float = 0
    """For each item, during a step, beside the gradients."""
    item_cache: float = 0
    """For each item, during evaluation."""
    per_token: float = 0
    """For each position of a batch, during a step."""
    per_pair: float = 0
    """For each two positions of one sequence, during a step."""
    item_held: float = 0
    """The part of `item_scratch` that stays between steps, where items' updates are spread over several."""


def footprint_of(model: Any, config: LayeredConfig, n_domains: int) -> Footprint:
    """What the model's class method `footprint` declares, or else its item weights alone."""
    if hasattr(model, "footprint"):
        return model.footprint(config, n_domains)
    return Footprint(model.weights_per_item(config))


def attention_per_pair(config: LayeredConfig) -> float:
    """Of one attention encoder."""
    return (4 if config["attn_dropout_prob"] else 2.5) * config["n_heads"] * config["n_layers"]


def negatives_per_token(config: LayeredConfig) -> float:
    negatives = config["train_neg_sample_args"]
    shared = 1.3 + 2 * config["embedding_size"] / negatives["shared_by"]
    return negatives["sample_num"] * (6 if negatives["shared_by"] == 1 else shared)


def table_gradients(config: LayeredConfig) -> float:
    """For each item, what a sampled softmax adds to the gradient that it is summed into."""
    return config["embedding_size"] * (config["train_neg_sample_args"]["shared_by"] == 1)
