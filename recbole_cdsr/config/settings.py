"""The type, range and meaning of every setting that all models share. Their defaults are in properties/."""

import re
from collections.abc import Iterable, Mapping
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

from recbole_cdsr.config.periods import checked_period
from recbole_cdsr.config.protocol import PROTOCOLS
from recbole_cdsr.config.text_encoder import with_absolute_path
from recbole_cdsr.errors import CDSRError, unknown

MAX_HISTORY_LENGTH = 2048
MAX_WIDTH = 8192
MAX_TOPK = 10_000
# These change neither the weights nor the metrics, so a run may resume with other values.
INCIDENTAL_SETTINGS = (
    *("data_path", "run_dir", "use_gpu", "show_progress", "eval_batch_size"),
    *("gpu_id", "log_wandb", "wandb_project", "checkpoint_dir", "metric_decimal_place", "field_separator", "encoding"),
    "seq_separator",
    *("USER_ID_FIELD", "ITEM_ID_FIELD", "TIME_FIELD", "LABEL_FIELD"),
    *("NEG_PREFIX", "LIST_SUFFIX", "ITEM_LIST_LENGTH_FIELD"),
)
# Each of these is a mean over the targets of a value that follows from the target's rank.
RANK_METRICS = ("Hit", "Recall", "NDCG", "MRR", "Precision", "MAP")
# These describe the top items. Lower is better in the first two.
LIST_METRICS = ("AveragePopularity", "GiniIndex", "ItemCoverage", "ShannonEntropy", "TailPercentage")
METRICS = (*RANK_METRICS, "GAUC", *LIST_METRICS)
Signal = Literal["trend", "repeats", "neighbours", "text", "columns"]
SIGNALS = get_args(Signal)
METRIC_SPELLING = {metric.lower(): metric for metric in METRICS}


class BadSettings(CDSRError):
    """What is wrong with each of some settings."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        self.problems = dict(problems)
        heading = [f"{len(problems)} settings cannot be used:"] * (len(problems) > 1)
        super().__init__("\n  ".join([*heading, *problems.values()]))

    def __reduce__(self) -> tuple[Any, ...]:
        return BadSettings, (self.problems,)


def metric_names(metrics: Iterable[str], topk: Iterable[int]) -> list[str]:
    """The keys of a result."""
    names = (metric.lower() + f"@{k}" * (metric != "GAUC") for metric in metrics for k in topk)
    return list(dict.fromkeys(["mrr", *names]))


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

    @field_validator("mode", mode="before")
    @classmethod
    def _one_mode(cls, mode: Any) -> Any:
        if not isinstance(mode, dict):
            return mode
        valid, test = mode.get("valid", "full"), mode.get("test", "full")
        if valid != test or mode.keys() - {"valid", "test"}:
            raise ValueError("validation and test share one mode. `recbole-cdsr evaluate` scores a run in another")
        return valid

    @field_validator("order", mode="before")
    @classmethod
    def _in_time(cls, order: Any) -> Any:
        if order != "TO":
            raise ValueError("use TO, since histories are in the order of time")
        return order

    @field_validator("group_by", mode="before")
    @classmethod
    def _by_user(cls, group_by: Any) -> Any:
        """RecBole groups sequences by user whatever this says."""
        return "user" if str(group_by).lower() == "none" else group_by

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
    blend: bool | Annotated[ListOf[Signal], Field(min_length=1)]
    """Weigh the model's scores with what is known at the request's time: all signals, or those that are listed."""
    blend_columns: ListOf[str] | None
    """The item columns in which the blend follows users' habits. Unset: any of `category`, `brand` and `price`."""
    horizon: Annotated[str, BeforeValidator(checked_period)] | None
    """Predict all that a user takes within a period, such as `7d`, with probabilities. Unset: the next item."""
    use_text: bool | Literal["auto"]
    """Give items' text to the model, and to any blend. `auto` does so where the data set has text."""
    text_encoder: Annotated[str, Field(min_length=1), AfterValidator(with_absolute_path)] | None
    """`tfidf`, `vectors` (your own) or a sentence-transformers model. Unset: your vectors if any, or `tfidf`."""
    eval_args: EvalArgs
    exclude_seen: bool | dict[str, bool] | None
    """Leave a history's items out of its candidates, in all domains or by domain. Unset: where repeats are rare."""
    protocol: Annotated[Count, Field(le=max(PROTOCOLS))]
    """The version of the rules for targets and candidates."""
    cart_completion: bool
    """A target's history also has the lines of its own order that come before it in the shuffled order."""
    bound_users: bool
    """Bound the weight of a user who has far more events than a busy person, as a bot does."""
    follow_data: bool
    """`update` and `refit` derive again what was derived from the data, such as the clock."""
    metrics: Annotated[ListOf[str], Field(min_length=1)]
    """Any of RecBole's ranking metrics. Uncut MRR is always reported."""
    topk: Annotated[ListOf[Annotated[Count, Field(le=MAX_TOPK)]], Field(min_length=1)]
    """The cut-offs."""
    valid_metric: str
    """Chooses the best epoch, as a mean over domains: `MRR` (uncut), or such as `NDCG@10`."""
    valid_targets: Count | None
    """Validate on a fixed sample of so many targets in each domain that has more. Unset: on all."""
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
    item_update_step: Count | Literal["auto"]
    """Update items' own weights every so many steps. `auto` keeps their share of the time small."""
    precision: Literal["float32", "bfloat16"]
    """That of training's matrix products. Weights, losses and evaluation always have 32 bits."""
    learner: Literal["adamw", "adam", "sgd", "adagrad", "rmsprop"]
    """The optimiser."""
    learning_rate: Positive
    """The peak rate."""
    adam_betas: Annotated[ListOf[Rate], Field(min_length=2, max_length=2)]
    """Adam's two decay rates."""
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

    @field_validator("blend", mode="before")
    @classmethod
    def _known_signals(cls, blend: Any) -> Any:
        for name in _as_list(blend) if str(blend).lower() not in ("true", "false", "0", "1") else ():
            if name not in SIGNALS:
                raise unknown("signal", str(name), SIGNALS, "Or use true for all of them.")
        return blend

    @field_validator("learner", mode="before")
    @classmethod
    def _any_case(cls, learner: Any) -> str:
        return str(learner).lower()

    @field_validator("metrics")
    @classmethod
    def _known_metrics(cls, metrics: list[str]) -> list[str]:
        for metric in metrics:
            if metric.lower() not in METRIC_SPELLING:
                raise unknown("metric", metric, METRICS, "Items are ranked here, so no metric of labels applies.")
        return list(dict.fromkeys(METRIC_SPELLING[metric.lower()] for metric in metrics))

    @model_validator(mode="after")
    def _valid_metric_is_reported(self) -> "RunSettings":
        reported = metric_names(self.metrics, self.topk)
        if self.valid_metric.lower() not in reported:
            raise unknown("valid_metric", self.valid_metric, reported, "It must be among `metrics` and `topk`.")
        if METRIC_SPELLING[self.valid_metric.lower().partition("@")[0]] in LIST_METRICS[:2]:
            raise ValueError(f"valid_metric={self.valid_metric} is better when lower. Use one that rises, such as MRR.")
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
    """The values as the schema's types, or one error that names every bad setting."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    names, problems = setting_names(schema), dict[str, str]()
    for detail in details:
        name, problem = _in_words(detail, names)
        if name not in problems:
            problems[name] = problem
        elif detail["type"] == "literal_error" and problems[name].startswith("Bad setting"):
            problems[name] += f" It can also be {detail['ctx']['expected']}."
    raise BadSettings(problems)


def _in_words(detail: Mapping[str, Any], names: list[str]) -> tuple[str, str]:
    """The setting that one of pydantic's errors concerns, and what is wrong with it."""
    path, value = ".".join(str(part) for part in detail["loc"]), detail["input"]
    if detail["type"] == "extra_forbidden":
        return path, str(unknown("setting", path, names))
    if detail["type"] == "missing":
        return path, f"The setting {path} needs a value."
    name = max((name for name in names if f"{path}.".startswith(f"{name}.")), key=len, default="")
    if detail["type"] == "literal_error":
        return name, str(unknown(f"value of {name}", str(value), re.findall(r"'([^']*)'", detail["ctx"]["expected"])))
    reason = detail["msg"].removeprefix("Value error, ")
    return name or reason, f"Bad setting {name}={value!r}: {reason.rstrip('.')}." if name else reason
