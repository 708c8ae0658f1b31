"""The type, range and meaning of every setting that all models share. Their defaults are in properties/."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from recbole_cdsr.errors import CDSRError, unknown

MAX_HISTORY_LENGTH = 2048
MAX_WIDTH = 8192
MAX_TOPK = 10_000
# These change neither the weights nor the metrics, so a run may resume with other values.
INCIDENTAL_SETTINGS = ("data_path", "run_dir", "use_gpu", "show_progress", "eval_batch_size")
RANK_METRICS = ("Hit", "Recall", "NDCG", "MRR", "Precision", "MAP")
METRICS = RANK_METRICS
METRIC_SPELLING = {metric.lower(): metric for metric in METRICS}


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _known_mode(mode: str) -> str:
    if not re.fullmatch(r"full|uni[1-9]\d{0,5}", mode):
        raise ValueError("use 'full', or 'uni' and a number of negatives, such as 'uni999'")
    return mode


T = TypeVar("T")
Mode = Annotated[str, AfterValidator(_known_mode)]
ListOf = Annotated[list[T], BeforeValidator(_as_list)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_a_flag)]
Width = Annotated[Count, Field(le=MAX_WIDTH)]
Natural = Annotated[int, Field(ge=0), BeforeValidator(_not_a_flag)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    """A group of settings that refuses keys it does not know."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, protected_namespaces=()
    )


class EvalArgs(Settings):
    mode: Mode
    """`full` ranks the target's whole domain; `uni999` ranks it among 999 of that domain's items."""
    split: Literal["leave_one_out", "given", "none"] | dict[Literal["TS"], list[str]]
    """`leave_one_out`, `{TS: [DATE, DATE]}`, `given` (stored with the data) or `none` (train on everything)."""
    seed: Seed
    """Fixes the sampled negatives, whatever the model and its seed."""
    order: Literal["TO"]
    group_by: Literal["user"]

    @field_validator("split", mode="before")
    @classmethod
    def _recbole_spelling(cls, split: Any) -> Any:
        if split == {"LS": "valid_and_test"}:
            return "leave_one_out"
        if isinstance(split, dict):
            if list(split) != ["TS"] or len(_as_list(split["TS"])) != 2:
                raise ValueError("use leave_one_out, or {TS: [DATE, DATE]} for a time split")
            return {"TS": [str(date) for date in _as_list(split["TS"])]}
        return "none" if split is None else split


class ClipGradNorm(Settings):
    max_norm: Positive
    norm_type: Positive = 2.0


class RunSettings(Settings):
    seed: Seed
    """Seeds the weights, the batch order, dropout and the training negatives."""
    data_path: str
    """The folder that holds data sets."""
    run_dir: str | None
    """The run's folder. Unset, a new one under ./runs."""
    use_gpu: bool
    """Use the first visible GPU if there is one."""
    show_progress: bool
    """Draw progress bars on a terminal."""

    MAX_ITEM_LIST_LENGTH: Annotated[Count, Field(le=MAX_HISTORY_LENGTH)]
    """How many of the latest events a model sees."""
    history: Literal["merged", "own_domain"]
    """`own_domain` gives the model only the events of the domain that it predicts."""
    eval_args: EvalArgs
    exclude_seen: bool | dict[str, bool] | None
    """Leave a history's items out of its candidates, in all domains or by domain. Unset: where repeats are rare."""
    protocol: Annotated[Count, Field(le=2)]
    """The version of the rules for candidates. 1 is that of releases before 0.3."""
    metrics: Annotated[ListOf[str], Field(min_length=1)]
    """Any of Hit, Recall, NDCG and MRR. Uncut MRR is always reported."""
    topk: Annotated[ListOf[Annotated[Count, Field(le=MAX_TOPK)]], Field(min_length=1)]
    """The cut-offs."""
    valid_metric: str
    """Chooses the best epoch, as a mean over domains: `MRR` (uncut), or such as `NDCG@10`."""
    eval_batch_size: Count
    """The most histories scored at once."""

    epochs: Count
    """The length of the rate schedule, and the most epochs to train."""
    stop_epoch: Count | None
    """Stop after this epoch without shortening the schedule."""
    eval_step: Count
    """Validate every so many epochs, and after the last."""
    stopping_step: Count
    """Stop after so many validations without a gain."""
    train_batch_size: Count | Literal["auto"]
    """Sequences per step. `auto` aims at 28 steps an epoch, within 16 to 256 sequences."""
    learner: Literal["adamw", "adam"]
    """The optimiser."""
    learning_rate: Positive
    """The peak rate."""
    adam_betas: Annotated[ListOf[Rate], Field(min_length=2, max_length=2)]
    """The optimiser's two decay rates."""
    weight_decay: Weight
    """The optimiser's weight decay."""
    warmup_epochs: Natural
    """Epochs over which the rate rises; at most a quarter of the run."""
    lr_schedule: Literal["linear", "plateau", "exponential", "constant"]
    """`linear` falls to zero over the second half. `plateau` and `exponential` use `lr_decay`."""
    lr_decay: Annotated[float, Field(gt=0, le=1)]
    """Multiplies the rate after each epoch (`exponential`) or each plateau."""
    lr_patience: Count
    """Validations without a gain that make a plateau."""
    ema_decay: Rate
    """Validate and keep a moving average of the weights. 0 turns it off."""
    clip_grad_norm: ClipGradNorm | None
    """`{max_norm: N}` clips the gradient's norm."""
    clip_grad_value: Positive | None
    """Clips each element of the gradient."""

    @field_validator("learner", mode="before")
    @classmethod
    def _any_case(cls, learner: Any) -> str:
        return str(learner).lower()

    @field_validator("metrics")
    @classmethod
    def _known_metrics(cls, metrics: list[str]) -> list[str]:
        for metric in metrics:
            if metric.lower() not in METRIC_SPELLING:
                raise unknown("metric", metric, METRICS)
        return list(dict.fromkeys(METRIC_SPELLING[metric.lower()] for metric in metrics))

    @model_validator(mode="after")
    def _valid_metric_is_reported(self) -> "RunSettings":
        reported = ["mrr", *(f"{metric.lower()}@{k}" for metric in self.metrics for k in self.topk)]
        if self.valid_metric.lower() not in reported:
            raise unknown("valid_metric", self.valid_metric, reported, "It must be among `metrics` and `topk`.")
        return self


S = TypeVar("S", bound=BaseModel)


def setting_names(schema: type[BaseModel]) -> list[str]:
    """Every key of the schema, nested ones dotted."""
    names = []
    for name, field in schema.model_fields.items():
        names.append(name)
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                names += [f"{name}.{inner}" for inner in setting_names(kind)]
    return names


def validated(schema: type[S], values: Mapping[str, Any]) -> S:
    """The values as the schema's types, or one error that names the first bad setting."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    names, first = setting_names(schema), problems[0]
    path = ".".join(str(part) for part in first["loc"])
    if first["type"] == "extra_forbidden":
        raise unknown("setting", path, names)
    name = max((name for name in names if f"{path}.".startswith(f"{name}.")), key=len, default="")
    reason = first["msg"].removeprefix("Value error, ")
    if first["type"] == "missing":
        raise CDSRError(f"The setting {path} needs a value.")
    if first["type"] == "literal_error":
        raise unknown(f"value of {name}", str(first["input"]), re.findall(r"'([^']*)'", first["ctx"]["expected"]))
    raise CDSRError(f"Bad setting {name}={first['input']!r}: {reason.rstrip('.')}." if name else reason)
