"""Finding a model by its name, its file or its class."""

import importlib
import pkgutil
from collections.abc import Hashable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from recbole.model.abstract_recommender import AbstractRecommender

from recbole_cdsr.errors import CDSRError, option, unknown
from recbole_cdsr.model import recommenders
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.recommenders.adapter.classes import RECBOLE_MODELS, recbole_model, user_model
from recbole_cdsr.model.user_code import import_file

ModelRef = str | Path | type[AbstractRecommender]
_RECBOLE_PREFIX = "RecBole-"
OWN_CLASS = " (your own class)"


def _defined_in(module: ModuleType) -> dict[str, Any]:
    return {
        value.__name__: value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, AbstractRecommender) and value.__module__ == module.__name__
    }


def _shipped_models() -> Iterator[type[CDSRModel]]:
    """A file's model is the class that it is named after, as CA-CDSR is cacdsr.py's."""
    for file in pkgutil.iter_modules(recommenders.__path__):
        for model in _defined_in(importlib.import_module(f"{recommenders.__name__}.{file.name}")).values():
            if model.name.replace("-", "").lower() == file.name.replace("_", ""):
                yield model


MODELS = {model.name: model for model in _shipped_models()}
# Models of the user's own that this process has met, so that RecBole's `get_model(config["model"])` finds them.
OWN_MODELS: dict[str, type[CDSRModel]] = {}


def _name_here(recbole_name: str) -> str:
    """Where both have a trained model of a name, RecBole's is `RecBole-<name>`. Our Pop and ItemKNN stand for its."""
    return _RECBOLE_PREFIX * (recbole_name in MODELS and MODELS[recbole_name].needs_training) + recbole_name


def builtin_model(name: str) -> type[CDSRModel]:
    """One of ours or of RecBole's."""
    if name.endswith(OWN_CLASS):
        own = name.removesuffix(OWN_CLASS)
        raise CDSRError(f"These settings are for {own}, a model of your own. Name it too, with {option('model')}.")
    recbole_name = name.removeprefix(_RECBOLE_PREFIX)
    if name not in MODELS and recbole_name not in RECBOLE_MODELS:
        raise unknown("model", name, [*MODELS, *map(_name_here, RECBOLE_MODELS)], "For your own, give its .py file.")
    name = name if name in MODELS else _name_here(recbole_name)
    return MODELS[name] if name in MODELS else recbole_model(recbole_name, name)


def is_builtin(model: type[CDSRModel]) -> bool:
    return model.__module__.startswith("recbole_cdsr.model.")


def name_in_settings(model: type[CDSRModel]) -> str:
    """For a YAML file's `model`. The bare name of a user's model could be taken for a built-in one."""
    return model.name if is_builtin(model) else model.name + OWN_CLASS


def portable(model: type[CDSRModel]) -> str | type:
    """What `find_model` turns into this model in another process: its name, or the user's own class."""
    return model.name if is_builtin(model) else getattr(model, "wrapped", model)


def split_model_file(reference: str) -> tuple[Path, str] | None:
    """The file and the class name, which may be empty, of `file.py` or `file.py:Class`."""
    file, separator, class_name = reference.rpartition(".py:")
    if separator:
        return Path(f"{file}.py"), class_name
    return (Path(reference), "") if reference.endswith(".py") else None


def in_any_folder(reference: ModelRef | None) -> str | None:
    """The reference with its file's whole path, if it names a file."""
    in_file = split_model_file(str(reference))
    return f"{in_file[0].resolve()}:{in_file[1]}".removesuffix(":") if in_file else None


def _class_in_file(path: Path, class_name: str) -> type:
    found = _defined_in(import_file(path))
    if class_name and class_name not in found:
        raise unknown(f"model in {path}", class_name, found)
    bases = {base for model in found.values() for base in model.__mro__[1:]}
    leaves = [name for name, model in found.items() if model not in bases]
    if not class_name and len(leaves) != 1:
        raise CDSRError(f"{path} defines {len(leaves)} models. Define one, or name it as {path}:Class.")
    return found[class_name or leaves[0]]


def find_model(model: ModelRef) -> type[CDSRModel]:
    if not isinstance(model, type):
        in_file = split_model_file(str(model))
        return find_model(_class_in_file(*in_file)) if in_file else builtin_model(str(model))
    if model.__module__.startswith("recbole.model.") and model.__name__ in RECBOLE_MODELS:
        return builtin_model(_RECBOLE_PREFIX + model.__name__)
    found = model if issubclass(model, CDSRModel) else user_model(cast(Hashable, model))
    if not is_builtin(found):
        OWN_MODELS[found.name] = found
    return found
