"""Merging layers of settings. It needs no torch, so that `build` can use it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge settings, later ones winning. Dotted keys and partial groups change only the keys that they name."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for dotted, value in layer.items():
            key, *inner = str(dotted).split(".")
            value = str(value) if isinstance(value, Path) else value
            value = value.tolist() if isinstance(value, np.ndarray) else value
            for name in reversed(inner):
                value = {name: value}
            # RecBole's files say this of every model with a full softmax. It leaves a model its own negatives.
            if key == "train_neg_sample_args" and value in (None, "None", "~"):
                continue
            both_groups = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = {**merged[key], **value} if both_groups else value
    return merged
