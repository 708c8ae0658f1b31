"""Settings as sweeps and comparisons store them, and going on from stored ones."""

import json
from collections.abc import Mapping
from typing import Any

from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.config.settings import INCIDENTAL_SETTINGS
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.registry import (
    OWN_CLASS,
    ModelRef,
    find_model,
    in_any_folder,
    name_in_settings,
    split_model_file,
)
from recbole_cdsr.runs.configuration import CDSRConfig


def plain(value: Any) -> Any:
    """The value as JSON would give it back: NumPy's numbers and arrays become Python's, and paths become text."""

    def simpler(other: Any) -> Any:
        return other.tolist() if hasattr(other, "tolist") else list(other) if isinstance(other, range) else str(other)

    return json.loads(json.dumps(value, default=simpler))


def essential(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in INCIDENTAL_SETTINGS}


def continued(
    model: ModelRef, dataset: str, stored: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple[LayeredConfig, dict[str, Any]]:
    """The config in which stored settings take the place of defaults, and those that a new start would not have."""
    config = CDSRConfig(model, dataset, config_dict=layered(essential(stored), given))
    try:
        fresh = CDSRConfig(model, dataset, config_dict=given).settings if stored else {}
    except CDSRError:  # what is given fits only the stored settings
        fresh = {}
    kept = {key: value for key, value in essential(config.settings).items() if key in stored}
    return config, {key: value for key, value in kept.items() if key not in fresh or fresh[key] != value}


def model_entry(reference: ModelRef) -> str:
    """A YAML file's `model`: the user's file, if the model came from one."""
    return in_any_folder(reference) or name_in_settings(find_model(reference))


def model_named(entry: Any) -> str:
    """The name of the model that a YAML file's `model` stands for."""
    return find_model(entry).name if split_model_file(str(entry)) else str(entry).removesuffix(OWN_CLASS)
