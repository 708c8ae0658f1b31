"""The examples in the docstrings of the hard structures that models are trained on."""

import doctest
from importlib import import_module

import pytest

MODULES = [
    "data.batch",
    "data.knowledge",
    "data.negatives.shared",
    "data.negatives.training",
    "model.kernels.products",
    "training.allocations",
    "training.item_updates",
]


@pytest.mark.parametrize("name", MODULES)
def test_a_modules_examples_hold(name):
    result = doctest.testmod(import_module(f"recbole_cdsr.{name}"))
    assert result.attempted and not result.failed
