"""Bringing the settings and weights of a stored run, sweep or comparison up to date, as it is opened."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from recbole_cdsr.config.properties import shipped

Values = dict[str, Any]


@dataclass(frozen=True)
class Migration:
    """The step from one format version to the next. Both functions are given the model's name first."""

    settings: Callable[[str, Values], Values] = lambda model, settings: settings
    weight_name: Callable[[str, str], str | None] = lambda model, name: name
    """None for a weight that is gone."""


def _settings_at_2(model: str, settings: Values) -> Values:
    """ABXIPlus became an ensemble, and got settings that the recipe turns off."""
    return (shipped("recipe", "ABXIPlus-0.1.yaml") if model == "ABXIPlus" else {}) | settings


def _settings_at_3(model: str, settings: Values) -> Values:
    """ABXILive can be here only as a new variant of an old comparison, and must then be itself."""
    unblended = {} if model == "ABXILive" else {"blend": False, "use_text": False, "text_encoder": None}
    return {"protocol": 1, **unblended, **settings}


_ITEM_WEIGHTS_AT_3 = {
    r"\bitem_embedding\.weight$": "item_encoder.ids.weight",
    r"_table(\.embedding)?\.weight$": "_items.ids.weight",
    r"_table\.biases$": "_items.smoothing.biases",
    r"^heads\.tables\.\d+$": r"\g<0>.weight",
}
_MODELS_AT_3 = ("ABXI", "ABXIPlus", "BERT4Rec", "C2DSR", "CA-CDSR", "GRU4Rec", "PiNet", "SASRec", "Tri-CDR")


def _weight_name_at_3(model: str, name: str) -> str | None:
    """Item tables moved into the item encoder. ABXIPlus had been its own first member, and held the `others`."""
    if model in ("Pop", "ItemKNN"):  # they had one for the optimiser's sake
        return None
    if model not in _MODELS_AT_3:
        return name
    if model == "ABXIPlus" and not name.startswith("members."):
        other = re.fullmatch(r"others\.(\d+)\.(.+)", name)
        name = f"members.{int(other[1]) + 1}.{other[2]}" if other else f"members.0.{name}"
    for old, new in _ITEM_WEIGHTS_AT_3.items():
        name = re.sub(old, new, name)
    return name


def _settings_at_4(model: str, settings: Values) -> Values:
    """Each position had its own negatives, items' weights moved in every step, and validation took all targets."""
    if model in ("CA-CDSR", "C2DSR"):
        unsampled = {"softmax": "full", "train_neg_sample_args": {"sample_num": 512, "shared_by": 64}}
        settings = unsampled | ({"loss_reduction": "mean"} if model == "CA-CDSR" else {}) | settings
    if isinstance(negatives := settings.get("train_neg_sample_args"), dict):
        settings = settings | {"train_neg_sample_args": {"shared_by": 1} | negatives}
    return {"valid_targets": None, "item_update_step": 1, "precision": "float32", **settings}


# The first leads from version 1 to version 2, and so on.
MIGRATIONS = [
    Migration(settings=_settings_at_2),
    Migration(_settings_at_3, _weight_name_at_3),
    Migration(_settings_at_4),
]
FORMAT_VERSION = len(MIGRATIONS) + 1


def migrated_settings(settings: Mapping[str, Any], model: str, version: int) -> Values:
    """Stored settings in today's terms. One that came later gets the value under which the folder was made."""
    result = dict(settings)
    for migration in MIGRATIONS[version - 1 :]:
        result = migration.settings(model, result)
    return result


def migrated_weights(weights: Mapping[str, Tensor], model: str, version: int) -> dict[str, Tensor]:
    result = dict(weights)
    for migration in MIGRATIONS[version - 1 :]:
        result = {new: value for old, value in result.items() if (new := migration.weight_name(model, old))}
    return result
