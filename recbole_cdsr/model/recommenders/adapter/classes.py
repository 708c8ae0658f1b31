"""Making one of our model classes from a class written for RecBole."""

import copyreg
import importlib
from functools import cache
from typing import Any, Literal

import torch
from pydantic import create_model
from recbole.utils import InputType, ModelType

from recbole_cdsr.config.properties import RECBOLE, recbole_yaml
from recbole_cdsr.config.settings import Count, ListOf, Natural, Settings, Share, Weight, Width
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.base import NegativeSampling
from recbole_cdsr.model.isolation import isolated_at_once
from recbole_cdsr.model.recommenders.adapter.named_keys import named_keys
from recbole_cdsr.model.recommenders.adapter.wrapper import DEFAULT_WIDTH, RecBoleModel, UserModel

RECBOLE_MODELS = sorted(path.stem for path in (RECBOLE / "properties" / "model").glob("*.yaml"))
_GENERAL_MODELS = ("Pop", "ItemKNN", "BPR", "NeuMF")
_CANNOT_RUN = {
    "it needs item features": ("DIEN", "DIN", "FDSA", "GRU4RecF", "S3Rec", "SASRecF"),
    "it needs a knowledge graph": ("GRU4RecKG", "KSR"),
    "it reads a padded copy of every training history from the data set": ("FEARec",),
}
_WIDTHS = ("hidden_size", "mf_embedding_size", "mlp_embedding_size")
# All but the first make a model unpickle a file, so no run folder may set them.
_NOT_SETTINGS = ("transform", "use_pretrain", "mf_pretrain_path", "mlp_pretrain_path")
_NEGATIVES: dict[str, Any] = {"train_neg_sample_args": (NegativeSampling, NegativeSampling(sample_num=1))}


class _Made(type):
    """The type of the classes that are made here. Pickle cannot import one, so it makes it again."""

    made_from: tuple[Any, ...]


copyreg.pickle(_Made, lambda made: made.made_from)


def _made(base: type[RecBoleModel], wrapped: Any, name: str, **attributes: Any) -> Any:
    kinds = {"type": wrapped.type, "input_type": getattr(wrapped, "input_type", InputType.POINTWISE)}
    return _Made(wrapped.__name__, (base,), {"name": name, "wrapped": wrapped, **kinds, **attributes})


def _defaults(recbole_name: str) -> tuple[dict[str, Any], list[str]]:
    """RecBole's defaults for a model, and apart from them its widths, unless one is called `embedding_size`."""
    values = recbole_yaml("model", f"{recbole_name}.yaml")
    widths = [] if "embedding_size" in values else [key for key in _WIDTHS if key in values]
    # PyYAML reads 1e-12 as text.
    return {"embedding_size": DEFAULT_WIDTH} | {
        key: float(value) if isinstance(value, str) and value[:1].isdigit() else value
        for key, value in values.items()
        if key not in widths
    }, widths


def _kind(name: str, default: Any) -> Any:
    """A type for one of RecBole's settings, from its default."""
    if name == "loss_type":
        return Literal["CE", "BPR"]
    if isinstance(default, list):
        return ListOf[_kind(name, default[0])]  # type: ignore[misc]
    kinds = {int: Count if default else Natural, float: Share if "dropout" in name else Weight}
    return kinds.get(type(default), type(default))


@cache
def recbole_model(recbole_name: str, name: str) -> type[RecBoleModel]:
    """One of RecBole's own, with RecBole's settings and defaults."""
    package = "general_recommender" if recbole_name in _GENERAL_MODELS else "sequential_recommender"
    reason = next((reason for reason, names in _CANNOT_RUN.items() if recbole_name in names), None)
    if not (RECBOLE / "model" / package / f"{recbole_name.lower()}.py").exists():
        reason = f"it is not sequential. Of RecBole's other models, these run: {', '.join(_GENERAL_MODELS)}"
    if reason:
        raise CDSRError(f"RecBole's {recbole_name} cannot run here: {reason}.")
    with isolated_at_once(torch.device("cpu")):  # the import changes torch's settings
        wrapped = getattr(importlib.import_module(f"recbole.model.{package}.{recbole_name.lower()}"), recbole_name)
    defaults, widths = _defaults(recbole_name)
    fixed = {key: defaults.pop(key) for key in _NOT_SETTINGS if key in defaults}
    fields: dict[str, Any] = {key: (_kind(key, value), value) for key, value in defaults.items()}
    fields |= dict.fromkeys(widths, (Width | None, None)) | _NEGATIVES
    schema = create_model(f"{recbole_name}Settings", __base__=Settings, **fields)
    origin = {"__module__": __name__, "made_from": (recbole_model, (recbole_name, name))}
    return _made(RecBoleModel, wrapped, name, Settings=schema, fixed=fixed, widths=widths, **origin)


@cache
def user_model(wrapped: Any) -> type[UserModel]:
    """A user's class. One that has the name of a model of RecBole's, or derives from one, starts from its defaults."""
    if getattr(wrapped, "type", None) not in (ModelType.SEQUENTIAL, ModelType.GENERAL, ModelType.TRADITIONAL):
        raise CDSRError(
            f"{wrapped.__name__} cannot run here. A model derives from CDSRModel, or from RecBole's "
            "SequentialRecommender or GeneralRecommender."
        )
    names = (ancestor.__name__ for ancestor in wrapped.__mro__)
    fixed, widths = _defaults(next((name for name in names if name in RECBOLE_MODELS), ""))
    schema = create_model(f"{wrapped.__name__}Settings", __base__=Settings, **_NEGATIVES)
    origin = {"__module__": wrapped.__module__, "made_from": (user_model, (wrapped,))}
    settings = {"Settings": schema, "fixed": fixed, "widths": widths, "seen_keys": named_keys(wrapped)}
    return _made(UserModel, wrapped, wrapped.__name__, **settings, **origin)
