"""RecBole's Config, layered and checked."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from recbole.config import Config

from recbole_cdsr.config.properties import find_yaml, shipped
from recbole_cdsr.config.settings import RunSettings, setting_names, validated
from recbole_cdsr.errors import unknown
from recbole_cdsr.storage import PathLike, read_yaml

# RecBole's base classes read these. They describe our atomic files and one process, so they are not settings.
_FIXED = {
    "USER_ID_FIELD": "user_id",
    "ITEM_ID_FIELD": "item_id",
    "TIME_FIELD": "timestamp",
    "LABEL_FIELD": "label",
    "NEG_PREFIX": "neg_",
    "LIST_SUFFIX": "_list",
    "ITEM_LIST_LENGTH_FIELD": "item_length",
    "numerical_features": [],
    "single_spec": True,
    "worker": 0,
    "metric_decimal_place": 15,
}


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge settings, later ones winning. Dotted keys and partial groups change only the keys that they name."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for dotted, value in layer.items():
            key, *inner = dotted.split(".")
            value = str(value) if isinstance(value, Path) else value
            for name in reversed(inner):
                value = {name: value}
            both_groups = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = {**merged[key], **value} if both_groups else value
    return merged


def user_settings(config_files: PathLike | Iterable[PathLike] | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The user's YAML files, in order, and then the overrides."""
    files = [config_files] if isinstance(config_files, str | Path) else config_files or []
    return layered(*(read_yaml(find_yaml(file, "recipe")) for file in files), overrides)  # type: ignore[union-attr]


def takes_setting(model: Any, key: str) -> bool:
    """Whether a setting that several models share, as in a comparison, goes to this one."""
    return key.partition(".")[0] in {*RunSettings.model_fields, *model.Settings.model_fields}


class LayeredConfig(Config):
    """The settings of one run: the shared defaults, the model's, and the given ones. It reads no data.

    RecBole's constructor is not called: it reads `sys.argv`, passes values to `eval`, patches numpy and PyYAML,
    and overwrites `CUDA_VISIBLE_DEVICES`.
    """

    def __init__(self, model: Any, dataset: str, settings: Mapping[str, Any]) -> None:
        self.model, self.model_class, self.dataset = model.name, model, dataset
        values = layered(shipped("overall.yaml"), model.defaults(), shipped("model", f"{model.name}.yaml"), settings)

        names = [*setting_names(RunSettings), *setting_names(model.Settings)]
        for key in values:
            if key not in names:
                raise unknown(f"setting for {model.name}", key, names)
        shared = {key: values.pop(key) for key in RunSettings.model_fields}
        self.run_settings = validated(RunSettings, shared)
        self.model_settings = validated(model.Settings, values)
        self.settings: dict[str, Any] = self.run_settings.model_dump() | self.model_settings.model_dump()

        on_gpu = self.run_settings.use_gpu and torch.cuda.is_available()
        self.final_config_dict = {
            **_FIXED,
            **self.settings,
            "model": model.name,
            "dataset": dataset,
            "MODEL_TYPE": model.type,
            "MODEL_INPUT_TYPE": model.input_type,
            "device": torch.device("cuda" if on_gpu else "cpu"),
        }
        self._init_parameters_category()
