"""The Config of a new run, with RecBole's signature."""

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from recbole_cdsr.config.configurator import LayeredConfig, layered, user_settings
from recbole_cdsr.config.properties import shipped
from recbole_cdsr.config.recbole_keys import warn_of_misleading_keys
from recbole_cdsr.datasets.named import dataset_settings, is_recbole_folder, open_dataset
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.model.registry import ModelRef, find_model
from recbole_cdsr.ranking.sources.lists import is_list
from recbole_cdsr.runs.horizon import horizon_defaults
from recbole_cdsr.runs.recbole_filters import objections_to_filters, take_filters


def named_in(settings: dict[str, Any], key: str, given: Any) -> Any:
    """The model or the data set: the one given, or else the one that a YAML file names."""
    from_file = settings.pop(key, None)
    if given is None and from_file is None:
        raise CDSRError(f"Name a {key}, as in {option(key, 'ABXI' if key == 'model' else 'demo')}.")
    return str(from_file) if given is None else given


def _with_the_given_split(settings: dict[str, Any]) -> dict[str, Any]:
    """RecBole passes over its own kinds of split beside ready-split files, so they often stand in one YAML file."""
    eval_args = settings.get("eval_args")
    split = eval_args.get("split") if isinstance(eval_args, dict) else None
    if split is None or (isinstance(split, dict) and split.keys() <= {"LS", "RS"}):
        return layered(settings, {"eval_args.split": "given"})
    return settings


class CDSRConfig(LayeredConfig):
    """The model's defaults, the data set's protocol, the model's preset for that data set, and the user's settings.

    Args:
        model: A model's name, a `.py` file or a class.
        dataset: A named data set, or one of your own.
        config_file_list: YAML files of settings, or names of shipped recipes such as `ABXI-paper`.
        config_dict: Settings, which override those of the files.
    """

    def __init__(
        self,
        model: ModelRef | None = None,
        dataset: str | None = None,
        config_file_list: Any = None,
        config_dict: Mapping[str, Any] | None = None,
    ) -> None:
        given = user_settings(config_file_list, config_dict or {})
        warn_of_misleading_keys(given)
        model_class = find_model(named_in(given, "model", model))
        name = named_in(given, "dataset", dataset)
        data_path = Path(str(layered(shipped("overall.yaml"), given)["data_path"]))
        protocol = dataset_settings(name, data_path)
        preset = {} if model_class.reads_config else shipped("preset", model_class.name, f"{name}.yaml")
        filters = take_filters(given)
        objections = objections_to_filters(filters, open_dataset(name, data_path, given)) if filters else {}
        if given.get("benchmark_filename"):
            given = _with_the_given_split(given)
            if not is_recbole_folder(name, data_path):
                objections["benchmark_filename"] = (
                    f"benchmark_filename names RecBole's files, and {name} is no folder of those. Remove it."
                )
        is_simple_list = is_list(model_class) or model_class.name == "Pop"
        tables = partial(open_dataset, name, data_path, given)
        of_horizon = horizon_defaults(layered(protocol, given), given, is_simple_list, tables)
        super().__init__(model_class, name, layered(protocol, preset, of_horizon, given), objections)
        if self["log_wandb"]:
            try:
                import_module("wandb")
            except ImportError:
                raise CDSRError("log_wandb needs Weights & Biases: pip install wandb, or turn it off.") from None
