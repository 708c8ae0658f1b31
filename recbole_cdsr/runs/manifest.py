"""What run.json records as a run begins."""

import hashlib
import json
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from recbole_cdsr import __version__
from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import INCIDENTAL_SETTINGS
from recbole_cdsr.data.dataset import CDSRDataset, SeenRule, relations_fingerprint
from recbole_cdsr.model.registry import is_builtin
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.runs.migrations import FORMAT_VERSION


@dataclass(frozen=True)
class Inheritance:
    """What a refit takes from its source. It is in run.json, so that a refit that is resumed still has it."""

    source: str
    """The source's folder, or "" if that is not known."""
    seen_rule: SeenRule | None
    signals: SignalState | None
    weights_fit: bool
    """False where the refit's settings give the blend other features or other requests."""


def checksum_of(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()


def training_checksum(settings: Mapping[str, Any]) -> str:
    return checksum_of({key: value for key, value in settings.items() if key not in INCIDENTAL_SETTINGS})


def new_manifest(
    config: LayeredConfig, dataset: CDSRDataset, settings: Mapping[str, Any], inheritance: Inheritance | None
) -> dict[str, Any]:
    tables = dataset.tables
    libraries = {name: version(name) for name in ("recbole", "torch", "numpy", "pandas")}
    manifest = {
        "format_version": FORMAT_VERSION,
        "model": config["model"],
        "own_model": not is_builtin(config.model_class),
        "dataset": config["dataset"],
        "data_fingerprint": tables.fingerprint(),
        "settings_sha256": training_checksum(settings),
        "stores_choices": True,
        "refit_of": inheritance.source if inheritance else None,
        "domains": tables.domains,
        "data": tables.manifest,
        "exclude_seen": dataset.seen_rule,
        "versions": {"recbole-cdsr": __version__, "python": platform.python_version(), **libraries},
    }
    if related := relations_fingerprint(config, tables):
        manifest["relations_fingerprint"] = related
    if inheritance:
        manifest["exclude_seen_before"] = inheritance.seen_rule
    if inheritance and inheritance.signals:
        manifest["signals"] = inheritance.signals.as_json()
        manifest["signals_fit"] = inheritance.weights_fit
    return manifest
