"""What each key of a RecBole user's YAML file means here."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from recbole_cdsr.config.properties import recbole_yaml
from recbole_cdsr.config.settings import ListOf, Natural, Positive, Settings
from recbole_cdsr.errors import option

Name = Annotated[str, Field(min_length=1)]

logger = logging.getLogger(__name__)


class RecBoleSettings(Settings):
    """The keys that are honoured. A run stores only those that were given."""

    gpu_id: Annotated[ListOf[Natural], BeforeValidator(lambda ids: [] if ids in ("", None) else ids)] = Field([0])
    """The first of these is used, counted among the visible GPUs. None means the CPU."""
    log_wandb: bool = False
    wandb_project: Name = "recbole"
    checkpoint_dir: Name = "saved"
    """Where RecBole's own Trainer saves."""
    metric_decimal_place: Natural = 15
    """Rounds the results that have RecBole's form. A run's files keep every digit."""
    tail_ratio: Positive = 0.1
    """TailPercentage's share of the items, or above 1 their most events."""
    USER_ID_FIELD: Name = "user_id"
    ITEM_ID_FIELD: Name = "item_id"
    TIME_FIELD: Name = "timestamp"
    LABEL_FIELD: Name = "label"
    NEG_PREFIX: Name = "neg_"
    LIST_SUFFIX: Name = "_list"
    ITEM_LIST_LENGTH_FIELD: Name = "item_length"
    field_separator: Name = "\t"
    encoding: Name | None = None
    # RecBole's own files spell out the defaults of these two, which must not make two runs differ.
    seq_separator: Name = Field(" ", exclude_if=lambda separator: separator == " ")
    benchmark_filename: ListOf[Name] | None = Field(None, exclude_if=lambda parts: not parts)
    """The parts of a ready-made split, whose files are NAME.PART.inter."""


# These concern RecBole's logs, caches and processes, or columns that no model here is given.
_WITHOUT_EFFECT = """
    state reproducibility worker verbose loss_decimal_place repeatable
    save_dataset dataset_save_path save_dataloaders dataloaders_save_path
    load_col unload_col unused_col seq_len RATING_FIELD POSITION_FIELD threshold numerical_features
    filter_inter_by_user_or_item normalize_field normalize_all discretization
    alias_of_user_id alias_of_item_id alias_of_entity_id alias_of_relation_id
    HEAD_ENTITY_ID_FIELD TAIL_ENTITY_ID_FIELD RELATION_ID_FIELD ENTITY_ID_FIELD
    kg_reverse_r entity_kg_num_interval relation_kg_num_interval
""".split()  # noqa: SIM905

_BUILD = "Filters belong to the data set: remove it, and make one with `recbole-cdsr build NAME --log FILE"
_FILTER = "Filters belong to the data set: remove it, and filter the file."
_NEGATIVES = "Use train_neg_sample_args.sample_num in its place."
# What to do about each key that is accepted only unset, or with RecBole's default.
ADVICE = {
    **dict.fromkeys(["user_inter_num_interval", "min_user_inter_num"], f"{_BUILD} --min_user_events=N`."),
    **dict.fromkeys(["item_inter_num_interval", "min_item_inter_num"], f"{_BUILD} --min_item_events=N`."),
    **dict.fromkeys(["val_interval", "lowest_val"], f"{_BUILD} --min_rating=N`, or filter the file."),
    **dict.fromkeys(["max_user_inter_num", "max_item_inter_num", "highest_val", "equal_val", "not_equal_val"], _FILTER),
    "rm_dup_inter": f"{_BUILD} --duplicates=first`.",
    "additional_feat_suffix": "Remove it: only events are read.",
    "preload_weight": "Remove it: only events are read. A model can load weights in its constructor.",
    "shuffle": "Remove it: training batches are always shuffled.",
    "enable_amp": "Use precision=bfloat16 in its place.",
    "enable_scaler": "Remove it: neither float32 nor bfloat16 needs it.",
    "valid_metric_bigger": "Remove it: the highest valid_metric chooses the epoch.",
    "require_pow": "Remove it: this model does not read it.",
    "transform": "Remove it: this model's batches have a fixed form.",
    "neg_sampling": _NEGATIVES,
    "training_neg_sample_num": _NEGATIVES,
    "eval_setting": "Use eval_args in its place.",
}
RECBOLE_KEYS = (*_WITHOUT_EFFECT, *ADVICE)


def recbole_defaults() -> dict[str, Any]:
    """What RecBole's Trainer, and a model written for RecBole, may expect to find in any Config."""
    one_process = {"single_spec": True, "local_rank": 0, "repeatable": True}
    return recbole_yaml("overall.yaml") | recbole_yaml("dataset", "sample.yaml") | one_process


def objection_to(key: str, value: Any, defaults: Mapping[str, Any]) -> str | None:
    """Why one of `RECBOLE_KEYS` cannot have this value, if it cannot."""
    if key in _WITHOUT_EFFECT or value in ({}, []):
        return None
    harmless = [defaults.get(key), None]
    if key in ("training_neg_sample_num", "min_user_inter_num", "min_item_inter_num"):
        harmless.append(0)
    if str(value).lower() in [str(each).lower() for each in harmless]:
        return None
    return f"{key}={value!r} is not supported. {ADVICE[key]}"


def warn_of_misleading_keys(given: Mapping[str, Any]) -> None:
    """Of keys without effect that a user may take for one of ours."""
    if given.get("worker"):
        logger.warning("RecBole's `worker` has no effect. To train in several processes, give %s.", option("workers"))
