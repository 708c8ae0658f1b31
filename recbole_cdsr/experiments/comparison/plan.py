"""Which runs a comparison needs."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.config.settings import ListOf, Mode, RunSettings, Seed, Settings
from recbole_cdsr.errors import CDSRError, unknown
from recbole_cdsr.model.registry import ModelRef, find_model
from recbole_cdsr.runs.configuration import CDSRConfig
from recbole_cdsr.runs.migrations import FORMAT_VERSION, migrated_settings

OWN_DOMAIN_SUFFIX = " (own domain)"


class Experiment(Settings):
    """What an experiment file holds. A variant has a `model` and the settings that make it a variant."""

    variants: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    datasets: Annotated[ListOf[str], Field(min_length=1)]
    seeds: Annotated[ListOf[Seed], Field(min_length=1)] = Field(default=[0])
    settings: dict[str, Any] = Field(default={})
    modes: ListOf[Mode] | None = None
    transfer: bool = False


@dataclass(frozen=True)
class PlannedRun:
    variant: str
    config: LayeredConfig
    path: Path  # under the comparison's folder; variants with equal settings share one


def variants_of(models: Sequence[ModelRef]) -> dict[str, dict[str, Any]]:
    variants = {model.name: {"model": model} for model in map(find_model, models)}
    if len(variants) < len(models):
        raise CDSRError("A model is named twice. For variants of one model, use an experiment file.")
    return variants


def _folder_name(variant: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9=-]+", "_", variant).strip("_")[:60]
    return safe if safe == variant else f"{safe}-{hashlib.sha256(variant.encode()).hexdigest()[:6]}"


def planned_runs(experiment: Experiment, overrides: Mapping[str, Any], begun_as: int | None = None) -> list[PlannedRun]:
    """A shared setting goes to the models that have it. A variant's own settings win over all shared ones."""
    shared, variants = layered(experiment.settings, overrides), dict(experiment.variants)
    if "seed" in shared:
        raise CDSRError("A comparison takes --seeds, not --seed.")
    for name, variant in experiment.variants.items():
        if "model" not in variant:
            raise CDSRError(f"The variant '{name}' names no model.")
        if experiment.transfer and variant.get("history") != "own_domain":
            variants[name + OWN_DOMAIN_SUFFIX] = variant | {"history": "own_domain"}
    models = {name: find_model(variant["model"]) for name, variant in variants.items()}
    accepted = {name: [*RunSettings.model_fields, *model.Settings.model_fields] for name, model in models.items()}
    known = [key for keys in accepted.values() for key in keys]
    for key in shared.keys() - set(known):
        raise unknown("setting", key, known)

    runs: list[PlannedRun] = []
    for dataset in dict.fromkeys(experiment.datasets):
        for seed in dict.fromkeys(experiment.seeds):
            for name, variant in variants.items():
                own = {key: value for key, value in variant.items() if key != "model"}
                settings = layered({key: shared[key] for key in shared if key in accepted[name]}, own, {"seed": seed})
                former = migrated_settings({}, models[name].name, begun_as or FORMAT_VERSION)
                config = CDSRConfig(models[name], dataset, config_dict=layered(former, settings))
                same = (run.path for run in runs if _identity(run.config) == _identity(config))
                runs.append(
                    PlannedRun(name, config, next(same, Path("runs", dataset, _folder_name(name), f"seed-{seed}")))
                )
    return runs


def _identity(config: LayeredConfig) -> tuple[Any, ...]:
    return config.model_class, config["dataset"], config.settings
