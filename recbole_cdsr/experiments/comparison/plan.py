"""Which runs a comparison needs, and which settings go to each."""

import hashlib
import logging
import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, Field, PrivateAttr, model_validator

from recbole_cdsr.config.configurator import LayeredConfig, keys_not_taken, layered, user_settings
from recbole_cdsr.config.properties import PROPERTIES, find_yaml
from recbole_cdsr.config.settings import INCIDENTAL_SETTINGS, ListOf, Mode, Seed, Settings
from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.evaluation.metrics import per_target
from recbole_cdsr.experiments.comparison.varying import unfolded
from recbole_cdsr.experiments.report.statistics import OWN_DOMAIN_SUFFIX, Curve
from recbole_cdsr.experiments.settings import continued, model_named, plain
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.registry import ModelRef, find_model
from recbole_cdsr.storage import PathLike

# These belong to the data and the machine, so they hold for every row even where one model's recipe names them.
_NO_MODELS_OWN = (
    "dataset",
    "eval_args",
    "exclude_seen",
    "protocol",
    "cart_completion",
    "horizon",
    "MAX_ITEM_LIST_LENGTH",
    *INCIDENTAL_SETTINGS,
)

logger = logging.getLogger(__name__)


def _mean_over_targets(metric: str) -> str:
    per_target(metric, np.ones(1))
    return metric


Columns = Annotated[ListOf[Annotated[str, AfterValidator(_mean_over_targets)]], Field(min_length=1)]
DEFAULT_COLUMNS = ["MRR", "Hit@10", "NDCG@10"]


class Experiment(Settings):
    """What an experiment file holds. A variant has a `model`, any `config_files`, and settings of its own.

    Once it is built, each variant that had a `vary` has given way to its rows.
    """

    variants: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    datasets: Annotated[ListOf[str], Field(min_length=1)]
    seeds: Annotated[ListOf[Seed], Field(min_length=1)] = Field(default=[0])
    settings: dict[str, Any] = Field(default={})
    modes: ListOf[Mode] | None = None
    columns: Columns = DEFAULT_COLUMNS
    transfer: bool = False
    optional: ListOf[str] = Field(default=[])
    """The variants that are left out, with a row of dashes, on a data set that their model refuses."""
    _curves: tuple[Curve, ...] = PrivateAttr(default=())

    @model_validator(mode="after")
    def _unfold(self) -> Self:
        if strangers := set(self.optional) - self.variants.keys():
            raise unknown("optional variant", min(strangers), self.variants)
        self.variants, curves = unfolded(self.variants)
        self._curves = tuple(curves.values())
        for name in curves.keys() & self.optional:
            self.optional = [*self.optional, *curves[name].points.values()]
        return self

    @property
    def curves(self) -> tuple[Curve, ...]:
        return self._curves

    def can_do_without(self, variant: str) -> bool:
        return variant in self.optional or variant.removesuffix(OWN_DOMAIN_SUFFIX) in self.optional


@dataclass(frozen=True)
class SettingsFile:
    name: str
    model: str | None  # set in a model's recipe
    settings: dict[str, Any]


@dataclass(frozen=True)
class Variant:
    name: str
    model: type[CDSRModel]
    from_files: dict[str, Any]
    inline: dict[str, Any]
    twin_of: "Variant | None" = None  # the same with all domains' history

    @property
    def own(self) -> dict[str, Any]:
        return layered(self.from_files, self.inline)

    def folder(self, dataset: str) -> Path:
        safe = re.sub(r"[^A-Za-z0-9=-]+", "_", self.name).strip("_")[:60]
        suffix = "" if safe == self.name else f"-{hashlib.sha256(self.name.encode()).hexdigest()[:6]}"
        return Path("runs", dataset, safe + suffix)


@dataclass(frozen=True)
class PlannedRun:
    variant: str
    own_keys: list[str]
    config: LayeredConfig
    path: Path  # under the comparison's folder; variants with equal settings share one


def read_files(names: PathLike | Iterable[PathLike] | None) -> list[SettingsFile]:
    files = []
    for name in [names] if isinstance(names, str | Path) else names or []:  # type: ignore[union-attr]
        path, settings = find_yaml(name, "recipe"), user_settings(name, {})
        # A shipped recipe is called MODEL-KIND.
        model = path.stem.rpartition("-")[0] if path.resolve().parent == PROPERTIES / "recipe" else None
        files.append(
            SettingsFile(str(name), model_named(settings.pop("model")) if "model" in settings else model, settings)
        )
    return files


def variants_of(models: Sequence[ModelRef]) -> dict[str, dict[str, Any]]:
    variants = {model.name: {"model": model} for model in map(find_model, models)}
    if len(variants) < len(models):
        raise CDSRError("A model is named twice. For variants of one model, use an experiment file.")
    return variants


def _variants(experiment: Experiment) -> list[Variant]:
    variants = []
    for name, entry in experiment.variants.items():
        inline = dict(entry)
        from_files = user_settings(inline.pop("config_files", None), {})
        named, _ = from_files.pop("model", None), from_files.pop("dataset", None)
        if (model := inline.pop("model", named)) is None:
            raise CDSRError(f"The variant '{name}' names no model.")
        variants.append(Variant(name, find_model(model), from_files, plain(inline)))
    twins = [
        replace(
            variant,
            name=variant.name + OWN_DOMAIN_SUFFIX,
            inline=variant.inline | {"history": "own_domain"},
            twin_of=variant,
        )
        for variant in variants
        if experiment.transfer and variant.own.get("history") != "own_domain"
    ]
    return list({variant.name: variant for variant in variants + twins}.values())


def _owner(file: SettingsFile, models: list[str]) -> str | None:
    if file.model is None:
        return None
    # RecBole's own YAML files know RecBole-SASRec as SASRec.
    for name in (file.model, f"RecBole-{file.model}"):
        if name in models:
            return name
    raise CDSRError(
        f"{file.name} is a recipe for {file.model}, which is not in this comparison. To give it to another model, "
        "name it in that variant's config_files in an experiment file."
    )


def _given_settings(
    variants: list[Variant], base: Mapping[str, Any], files: Sequence[SettingsFile], overrides: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Each variant's settings. A shared one that no model takes goes to all, to be refused there."""
    owners = [_owner(file, [variant.model.name for variant in variants]) for file in files]

    def given(variant: Variant, passed_over: Container[str] = ()) -> dict[str, Any]:
        def shared(settings: Mapping[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in layered(settings).items() if key not in passed_over}

        def of_file(file: SettingsFile, owner: str | None) -> dict[str, Any]:
            if owner in (None, variant.model.name):
                return file.settings if owner else shared(file.settings)
            return {key: value for key, value in file.settings.items() if key in _NO_MODELS_OWN}

        found = layered(
            shared(base), *map(of_file, files, owners), variant.from_files, shared(overrides), variant.inline
        )
        return {key: value for key, value in found.items() if key not in ("dataset", "run_dir")}

    keys = layered(base, *(file.settings for file in files if file.model is None), overrides).keys()
    refused = {variant.name: keys & keys_not_taken(variant.model, given(variant)) for variant in variants}
    by_all = set.intersection(*refused.values())
    return {variant.name: given(variant, refused[variant.name] - by_all) for variant in variants}


def planned_runs(
    experiment: Experiment,
    overrides: Mapping[str, Any],
    files: Sequence[SettingsFile] = (),
    stored: Callable[[Variant, str], dict[str, Any]] = lambda variant, dataset: {},
) -> list[PlannedRun]:
    """A shared setting goes to the models that have it, and a model's recipe to that model alone."""
    variants = _variants(experiment)
    if "model" in overrides:
        raise CDSRError(f"A comparison or backtest takes {option('models')}, not {option('model')}.")
    if any("seed" in settings for settings in (experiment.settings, overrides)):
        raise CDSRError(f"A comparison or backtest takes {option('seeds')}, not {option('seed')}.")
    given = _given_settings(variants, plain(experiment.settings), files, overrides)
    runs: list[PlannedRun] = []
    for dataset in dict.fromkeys(experiment.datasets):
        for seed in dict.fromkeys(experiment.seeds):
            for variant in variants:
                settings = given[variant.name] | {"seed": seed}
                config, kept = continued(variant.model, dataset, stored(variant, dataset), settings)
                if kept and seed == experiment.seeds[0]:
                    shown = ", ".join(f"{key}={value}" for key, value in kept.items())
                    logger.info("%s on %s keeps the settings of this folder: %s", variant.name, dataset, shown)
                same = (run.path for run in runs if _identity(run.config) == _identity(config))
                path = next(same, variant.folder(dataset) / f"seed-{seed}")
                runs.append(PlannedRun(variant.name, list(variant.own), config, path))
    return runs


def _identity(config: LayeredConfig) -> tuple[Any, ...]:
    return config.model_class, config["dataset"], config.settings
