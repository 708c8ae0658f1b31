"""RecBole's Config, layered and checked."""

import ast
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.utils import EvaluatorType

from recbole_cdsr.config.compatibility import restore_numpy_aliases
from recbole_cdsr.config.layers import layered
from recbole_cdsr.config.properties import find_yaml, models_with_setting, recbole_yaml, shipped
from recbole_cdsr.config.protocol import PROTOCOLS, ProtocolRules
from recbole_cdsr.config.recbole_keys import ADVICE, RECBOLE_KEYS, RecBoleSettings, objection_to, recbole_defaults
from recbole_cdsr.config.settings import RANK_METRICS, BadSettings, RunSettings, setting_names, validated
from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.storage import PathLike, read_yaml

_SHARED = (RunSettings, RecBoleSettings)


def user_settings(config_files: PathLike | Iterable[PathLike] | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The user's YAML files, in order, and then the overrides."""
    files = [config_files] if isinstance(config_files, str | Path) else config_files or []
    return layered(*(read_yaml(find_yaml(file, "recipe")) for file in files), overrides)  # type: ignore[union-attr]


def default_settings(model: Any) -> dict[str, Any]:
    return layered(shipped("overall.yaml"), model.defaults() if model.reads_config else model_defaults(model))


def model_defaults(model: Any) -> dict[str, Any]:
    """A subclass starts from the defaults of the models that it is built on."""
    layers = []
    for base in reversed(model.__mro__):
        if "defaults" in vars(base):
            layers.append(vars(base)["defaults"].__get__(None, model)())
        if "name" in vars(base):
            own_file = shipped("model", f"{base.name}.yaml")
            layers.append({key: value for key, value in own_file.items() if _is_inherited(key, base, model)})
    return layered(*layers)


def _is_inherited(key: str, base: Any, model: Any) -> bool:
    """Not where the model's own `Settings` drop the key, or give it another default."""
    of_base, own = (each.Settings.model_fields.get(key) for each in (base, model))
    return of_base is None or (own is not None and own.default == of_base.default)


def keys_not_taken(model: Any, settings: Mapping[str, Any]) -> set[str]:
    """Which of the settings that several models share, as in a comparison, are not for this one."""
    declared = {*RECBOLE_KEYS, *(key for schema in (*_SHARED, model.Settings) for key in schema.model_fields)}
    others = settings.keys() - declared
    if not (others and model.reads_config):
        return others
    try:  # a model written for RecBole shows what it reads by running
        LayeredConfig(model, "", settings)
    except BadSettings as refusal:
        return others & refusal.problems.keys()
    return set()


def _literal(value: Any) -> Any:
    """A value with no declared type, as RecBole would read it, and in a form that YAML can store."""
    if isinstance(value, np.generic | np.ndarray):
        return _literal(value.tolist())
    if isinstance(value, list | tuple):
        return [_literal(part) for part in value]
    if isinstance(value, dict):
        return {key: _literal(part) for key, part in value.items()}
    if not isinstance(value, str | int | float | None):
        raise TypeError(type(value).__name__)
    if not isinstance(value, str):
        return value
    try:
        return _literal(ast.literal_eval(value.title() if value.lower() in ("true", "false") else value))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return value


class LayeredConfig(Config):
    """The settings of one run: the shared defaults, the model's, and the given ones. It reads no data.

    `settings` is what a run stores. Indexing also gives the rest of what RecBole's classes expect.
    RecBole's constructor is not called: it reads `sys.argv`, passes values to `eval`, patches PyYAML,
    and overwrites `CUDA_VISIBLE_DEVICES`.
    """

    run_settings: RunSettings
    recbole_settings: RecBoleSettings
    model_settings: Any

    def __init__(
        self, model: Any, dataset: str, settings: Mapping[str, Any], objections: Mapping[str, str] | None = None
    ) -> None:
        """Every bad setting is refused at once, together with the caller's `objections` to keys that it took out."""
        self.compatibility_settings()
        self._init_parameters_category()
        self.model, self.model_class, self.dataset = model.name, model, dataset
        values = layered(default_settings(model), settings)
        problems, groups = dict(objections or {}), list[Any]()
        for schema in (*_SHARED, model.Settings):
            try:
                groups.append(validated(schema, {key: values.pop(key) for key in schema.model_fields if key in values}))
            except BadSettings as refusal:
                problems |= refusal.problems
        own = [key for key in values if model.reads_config and key not in RECBOLE_KEYS]
        if len(groups) == 3:
            self.run_settings, self.recbole_settings, self.model_settings = groups
            if model.reads_config:
                self._resolve(self._storable(values, problems))
                own = model.keys_read(self)
            self._resolve(self._storable({key: values[key] for key in own}, problems))
        self.refuse({key: value for key, value in values.items() if key not in own}, problems)

    @property
    def protocol_rules(self) -> ProtocolRules:
        return PROTOCOLS[self.run_settings.protocol]

    def refuse(self, unused: Mapping[str, Any], problems: Mapping[str, str] | None = None) -> None:
        """Raise for the problems, and for keys that are no settings, unless they are harmless ones of RecBole's."""
        found = {key: objection for key in unused if (objection := self._objection_to(key, unused[key]))}
        if found or problems:
            raise BadSettings({**found, **(problems or {})})

    def compatibility_settings(self) -> None:
        restore_numpy_aliases()

    @staticmethod
    def _storable(values: Mapping[str, Any], problems: dict[str, str]) -> dict[str, Any]:
        result = {}
        for key, value in values.items():
            try:
                result[key] = _literal(value)
            except TypeError as kind:
                problems[key] = f"Bad setting {key}: a run can store numbers, text, lists and groups, not a {kind}."
        return result

    def _objection_to(self, key: str, value: Any) -> str | None:
        model = self.model_class
        fixed = model.fixed_values({})
        if key in RECBOLE_KEYS:
            return objection_to(key, value, recbole_defaults() | fixed)
        if key in fixed and not model.reads_config:
            return None if value == fixed[key] else f"{key}={value!r} is not supported. Remove it."
        if not model.reads_config and key in recbole_yaml("model", f"{model.name}.yaml"):
            theirs = option("model", f"RecBole-{model.name}")
            return f"{key} is a setting of RecBole's {model.name}, which is {theirs} here."
        kind = f"setting for {model.name}"
        if not model.reads_config and (owners := models_with_setting(key)):
            return str(unknown(kind, key, (), f"It is for other models, such as {owners[0]}."))
        names = [name for schema in (*_SHARED, model.Settings) for name in setting_names(schema)]
        usable = [*names, *(name for name in model.seen_keys if name not in ADVICE)]
        return str(unknown(kind, key, usable, "The model does not read it." if model.reads_config else ""))

    def _resolve(self, own: dict[str, Any]) -> None:
        self.own_settings = own
        """The settings of a model that declares none, and reads them from its Config as RecBole's do."""
        # Which GPU is a matter of one machine, so no run stores it.
        given = self.recbole_settings.model_dump(exclude_unset=True, exclude={"gpu_id"})
        self.settings: dict[str, Any] = self.run_settings.model_dump() | given | self.model_settings.model_dump() | own
        self.final_config_dict = {
            **recbole_defaults(),
            **self.recbole_settings.model_dump(),
            **self.settings,
            **self.model_class.fixed_values(self.settings),
            "model": self.model,
            "dataset": self.dataset,
            "MODEL_TYPE": self.model_class.type,
            "MODEL_INPUT_TYPE": self.model_class.input_type,
            "eval_type": EvaluatorType.RANKING,
            "valid_metric": self._recbole_valid_metric(),
            "device": self._device(),
        }

    def _recbole_valid_metric(self) -> str:
        """RecBole's Trainer has no uncut MRR, and gets the nearest metric. Ours reads `run_settings.valid_metric`."""
        settings = self.run_settings
        cut = [metric for metric in ("MRR", "NDCG", *RANK_METRICS) if metric in settings.metrics]
        uncut = settings.valid_metric.lower() == "mrr"
        return f"{cut[0]}@{max(settings.topk)}" if uncut and cut else settings.valid_metric

    def _device(self) -> torch.device:
        ids = self.recbole_settings.gpu_id
        if not (ids and self.run_settings.use_gpu and torch.cuda.is_available()):
            return torch.device("cpu")
        if "gpu_id" not in self.recbole_settings.model_fields_set:
            return torch.device("cuda")
        if ids[0] >= (count := torch.cuda.device_count()):
            raise CDSRError(f"gpu_id={ids[0]}, but {count} GPUs are visible, and they are counted from 0.")
        return torch.device("cuda", ids[0])

    def __setitem__(self, key: str, value: Any) -> None:
        """A setting that is changed, as RecBole's scripts do, is checked and takes effect."""
        for group in ("run_settings", "recbole_settings", "model_settings"):
            current = getattr(self, group)
            if key in type(current).model_fields:
                changed = layered(current.model_dump(exclude_unset=True), {key: value})
                setattr(self, group, validated(type(current), changed))
                return self._resolve(self.own_settings)
        if key in self.own_settings:
            return self._resolve(self.own_settings | {key: value})
        return super().__setitem__(key, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """RecBole's Trainer pickles its Config into each checkpoint."""
        state = {"final_config_dict": dict(self.final_config_dict)}
        return LayeredConfig, (self.model_class, self.dataset, self.settings), state
