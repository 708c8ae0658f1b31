"""The steps of a RecBole script, under RecBole's names and signatures."""

import tempfile
from collections.abc import Mapping
from typing import Any

from recbole.utils import ModelType

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.evaluation.ranks import evaluate_targets
from recbole_cdsr.evaluation.recbole_loader import HeldOutDataLoader
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.registry import MODELS, OWN_MODELS, ModelRef, find_model
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.training.run import checked_dataset, train
from recbole_cdsr.training.trainer import CDSRTrainer


def create_dataset(config: LayeredConfig) -> CDSRDataset:
    """Read and split the data set that a Config names.

    Args:
        config: A `CDSRConfig`.
    """
    return checked_dataset(config, None)


def data_preparation(config: LayeredConfig, dataset: CDSRDataset) -> tuple[Any, HeldOutDataLoader, HeldOutDataLoader]:
    """Make the training, validation and test loaders. A model is built on the first one's `dataset`.

    Args:
        config: A `CDSRConfig`.
        dataset: What `create_dataset` gave.
    """
    valid_data, test_data = (HeldOutDataLoader(config, dataset, split) for split in ("valid", "test"))
    return config.model_class.train_loader(config, dataset.learned), valid_data, test_data


def get_model(model_name: ModelRef) -> type[CDSRModel]:
    """Find a model's class.

    Args:
        model_name: Its name, its file or its class. A model of your own has a name once a Config has been made for it.
    """
    own = isinstance(model_name, str) and model_name in OWN_MODELS.keys() - MODELS.keys()
    return OWN_MODELS[str(model_name)] if own else find_model(model_name)


def get_trainer(model_type: ModelType, model_name: str) -> type[CDSRTrainer]:
    """Give the Trainer's class. One serves every model, so the arguments are there only to match RecBole's.

    Args:
        model_type: Not used.
        model_name: Not used.
    """
    return CDSRTrainer


def run_recbole_cdsr(
    model: ModelRef | None = None,
    dataset: str | None = None,
    config_file_list: Any = None,
    config_dict: Mapping[str, Any] | None = None,
    saved: bool = True,
) -> dict[str, Any]:
    """Train a model and test it, as RecBole's `run_recbole` does.

    Args:
        model: A model's name, a `.py` file or a class.
        dataset: A named data set, or one of your own.
        config_file_list: YAML files of settings, or names of shipped recipes such as `ABXI-paper`.
        config_dict: Settings, which override those of the files.
        saved: Leave a run folder.

    Returns:
        What `train` returns, and the keys that `run_recbole` does.
    """
    with tempfile.TemporaryDirectory() as scratch:
        place: dict[str, Any] = {} if saved else {"run_dir": scratch}
        result = train(model, dataset, config_file_list, config_dict, **place)
        folder = RunFolder(result["run_dir"])
        own_model = OWN_MODELS[result["model"]] if folder.manifest["own_model"] else None
        pipeline = folder.load(own_model, {"use_gpu": result["device"] != "cpu"})
    valid, test = (_in_recbole_form(pipeline, split) for split in ("valid", "test"))
    return result | {
        "run_dir": result["run_dir"] if saved else None,
        "best_valid_score": result["history"][result["best_epoch"] - 1].get("score"),
        "valid_score_bigger": True,
        "best_valid_result": valid,
        "test_result": test,
    }


def _in_recbole_form(pipeline: Pipeline, split: str) -> dict[str, float] | None:
    targets = pipeline.dataset.scored_targets(split)
    if not targets:
        return None
    return evaluate_targets(pipeline, targets).in_recbole_form(pipeline.config["metric_decimal_place"])
