"""What a folder of an earlier format version needs, to open and go on as it began."""

from collections.abc import Mapping
from typing import Any

from recbole_cdsr.config.properties import PROPERTIES
from recbole_cdsr.storage import read_yaml


def former_defaults(model: str, format_version: int | None) -> dict[str, Any]:
    """The model's defaults at that version of runs, sweeps and comparisons, with later settings turned off."""
    return read_yaml(PROPERTIES / "recipe" / "ABXIPlus-0.1.yaml") if (model, format_version) == ("ABXIPlus", 1) else {}


def migrated(settings: Mapping[str, Any], manifest: Mapping[str, Any]) -> dict[str, Any]:
    """A folder's stored settings, with those that have been added since."""
    return {**former_defaults(str(manifest.get("model")), manifest["format_version"]), **settings}
