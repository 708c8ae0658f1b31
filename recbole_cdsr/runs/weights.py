"""Weights as safetensors. They carry their own format version, since a folder that is resumed keeps its older one."""

import json
from collections.abc import Mapping

import safetensors.torch
from torch import Tensor

from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.registry import is_builtin
from recbole_cdsr.runs.migrations import FORMAT_VERSION, migrated_weights

# Before format 3, files of weights did not state their version.
UNSTATED_VERSION = 2
_SIZE_BYTES = 8


def current_weights(weights: Mapping[str, Tensor], model: type[CDSRModel], version: int) -> dict[str, Tensor]:
    """Under today's names, in the stored order. A user's model is left alone, even if it is named as one of ours."""
    return migrated_weights(weights, model.name, version) if is_builtin(model) else dict(weights)


def serialised(weights: Mapping[str, Tensor]) -> bytes:
    # Copies, because safetensors refuses tied weights.
    copies = {name: value.detach().cpu().contiguous().clone() for name, value in weights.items()}
    return safetensors.torch.save(copies, {"format_version": str(FORMAT_VERSION)})


def deserialised(content: bytes, model: type[CDSRModel]) -> dict[str, Tensor]:
    weights = safetensors.torch.load(content)
    # The library gives the metadata of files only. The format begins with its JSON header's size.
    header = json.loads(content[_SIZE_BYTES : _SIZE_BYTES + int.from_bytes(content[:_SIZE_BYTES], "little")])
    return current_weights(weights, model, int(header.get("__metadata__", {}).get("format_version", UNSTATED_VERSION)))
