"""The state from which training resumes. It is one file, so that a kill cannot leave its parts out of step."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.runs.migrations import FORMAT_VERSION
from recbole_cdsr.runs.weights import UNSTATED_VERSION, current_weights
from recbole_cdsr.storage import replacing
from recbole_cdsr.training.failures import exhausted_memory

State = dict[str, Any]
_PARTS = {"history", "weights", "optimizer", "average", "best_weights"}


def _checksum(value: Any, total: int = 0) -> int:
    if isinstance(value, Tensor):
        content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        return zlib.crc32(content.data, _checksum(list(value.shape), total))
    if isinstance(value, Mapping | list | tuple):
        for part in value.items() if isinstance(value, Mapping) else value:
            total = _checksum(part, total)
        return total
    return zlib.crc32(repr(value).encode(), total)


def save_checkpoint(path: Path, state: State) -> None:
    """`state` holds tensors and plain values. If the write fails, the checkpoint before it stays."""
    content = state | {"format_version": FORMAT_VERSION}
    with replacing(path) as scratch, scratch.open("wb") as file:
        torch.save(content | {"checksum": _checksum(content)}, file)
        file.flush()
        os.fsync(file.fileno())


def load_checkpoint(path: Path, model: CDSRModel) -> State:
    """The saved state, on the CPU, checked, and in the names and the order of this model's parameters."""
    state = _read(path)
    if (version := state.pop("format_version", UNSTATED_VERSION)) > FORMAT_VERSION:
        raise CDSRError(f"{path} has format version {version}, newer than this release reads. Upgrade recbole-cdsr.")
    for part in ("weights", "best_weights"):
        state[part] = current_weights(state[part], type(model), version)
    saved, wanted = ({name: x.shape for name, x in each.items()} for each in (state["weights"], model.state_dict()))
    if unfit := [name for name in saved | wanted if saved.get(name) != wanted.get(name)]:
        raise CDSRError(
            f"{path} is whole, but its weights do not fit {model.name}, starting with {unfit[0]}. "
            "Resume with the model's code as it was, or use another run_dir."
        )
    # The optimiser and the moving average know parameters by their place, which is that among the saved weights.
    names = dict(model.named_parameters())
    saved_places = {name: place for place, name in enumerate(name for name in saved if name in names)}
    places, moments = [saved_places[name] for name in names], state["optimizer"]["state"]
    state["optimizer"]["state"] = {new: moments[old] for new, old in enumerate(places) if old in moments}
    state["average"] = state["average"] and [state["average"][old] for old in places]
    return state


def _read(path: Path) -> State:
    try:
        file = path.open("rb")
    except OSError as error:
        raise CDSRError(f"Cannot read {path}: {error.strerror}.") from None
    damaged = CDSRError(f"{path} is damaged. Delete it to train this run from the start.")
    try:
        with file:
            state = torch.load(file, map_location="cpu", weights_only=True)
            if "format_version" in state:
                whole = state.pop("checksum") == _checksum(state)
            else:  # the archive's own checksums, which torch does not read, are all that it has
                whole = "checksum" not in state and zipfile.ZipFile(file).testzip() is None
    except Exception as error:  # what a damaged pickle raises depends on where the damage is
        if exhausted_memory(error):
            raise
        raise damaged from None
    if not (whole and state.keys() >= _PARTS):
        raise damaged
    return state
