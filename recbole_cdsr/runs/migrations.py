"""Bringing a stored run, sweep or comparison up to date as it is opened, so that no other code asks how old it is."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from recbole_cdsr.config.properties import shipped
from recbole_cdsr.config.text_encoder import with_absolute_path
from recbole_cdsr.runs.linear_blend import with_a_ranker

Values = dict[str, Any]


@dataclass(frozen=True)
class Migration:
    """The step from one format version to the next. The first two functions are given the model's name first."""

    settings: Callable[[str, Values], Values] = lambda model, settings: settings
    weight_name: Callable[[str, str], str | None] = lambda model, name: name
    """None for a weight that is gone."""
    manifest: Callable[[Values], Values] = lambda manifest: manifest
    """For a run's run.json."""
    result: Callable[[Values], Values] = lambda result: result
    """For its result.json."""
    signals: Callable[[Values], Values] = lambda signals: signals
    """For its signals.json, and for those that a refit has of its source."""


def _settings_at_2(model: str, settings: Values) -> Values:
    """ABXIPlus became an ensemble, and got settings that the recipe turns off."""
    return (shipped("recipe", "ABXIPlus-0.1.yaml") if model == "ABXIPlus" else {}) | settings


def _settings_at_3(model: str, settings: Values) -> Values:
    """ABXILive can be here only as a new variant of an old comparison, and must then be itself."""
    unblended = {} if model == "ABXILive" else {"blend": False, "use_text": False, "text_encoder": None}
    return {"protocol": 1, **unblended, **settings}


def _manifest_at_3(manifest: Values) -> Values:
    """Neither the rule for seen items nor a checksum of the settings was recorded before a run had finished."""
    return {"exclude_seen": None, "settings_sha256": None, **manifest}


def _result_at_3(result: Values) -> Values:
    return {"ranks_sha256": None, **result, "protocol": {"version": 1, **result.get("protocol", {})}}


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


def _settings_at_5(model: str, settings: Values) -> Values:
    """Every event counted in full, updates kept what was first derived, and a sentence model's path stayed as typed."""
    if settings.get("text_encoder"):
        settings = settings | {"text_encoder": with_absolute_path(settings["text_encoder"])}
    return {"protocol": 2, "cart_completion": False, "bound_users": False, "follow_data": False, **settings}


def _manifest_at_5(manifest: Values) -> Values:
    """An update's or a refit's settings had derived values among the chosen ones. A refit did not name its source."""
    return {"stores_choices": False, "refit_of": "" if "signals" in manifest else None, **manifest}


def _result_at_5(result: Values) -> Values:
    return {**result, "protocol": {"whole_orders": False, "cart_completion": False, **result.get("protocol", {})}}


# The first leads from version 1 to version 2, and so on.
MIGRATIONS = [
    Migration(settings=_settings_at_2),
    Migration(_settings_at_3, _weight_name_at_3, _manifest_at_3, _result_at_3),
    Migration(_settings_at_4),
    Migration(_settings_at_5, manifest=_manifest_at_5, result=_result_at_5),
    Migration(lambda model, settings: {"blend_columns": None, "horizon": None, **settings}, signals=with_a_ranker),
]
FORMAT_VERSION = len(MIGRATIONS) + 1


def migrated_settings(settings: Mapping[str, Any], model: str, version: int) -> Values:
    """Stored settings in today's terms. One that came later gets the value under which the folder was made."""
    result = dict(settings)
    for migration in MIGRATIONS[version - 1 :]:
        result = migration.settings(model, result)
    return result


def migrated_manifest(manifest: Values) -> Values:
    """Its `format_version` stays the one that the run was begun with."""
    for migration in MIGRATIONS[manifest["format_version"] - 1 :]:
        manifest = migration.manifest(manifest)
    return manifest


def migrated_result(result: Values, version: int) -> Values:
    for migration in MIGRATIONS[version - 1 :]:
        result = migration.result(result)
    return result


def migrated_signals(signals: Values, version: int) -> Values:
    for migration in MIGRATIONS[version - 1 :]:
        signals = migration.signals(signals)
    return signals


def migrated_weights(weights: Mapping[str, Tensor], model: str, version: int) -> dict[str, Tensor]:
    result = dict(weights)
    for migration in MIGRATIONS[version - 1 :]:
        result = {new: value for old, value in result.items() if (new := migration.weight_name(model, old))}
    return result
