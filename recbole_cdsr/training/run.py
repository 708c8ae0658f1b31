"""One run, from settings to a finished folder."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from recbole_cdsr.config.configurator import LayeredConfig, layered, user_settings
from recbole_cdsr.console import log_file, logging_to
from recbole_cdsr.data.dataloader import training_sequences
from recbole_cdsr.data.dataset import CDSRDataset, SeenRule
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.datasets.named import NAMED
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.evaluation.recbole_loader import HeldOutDataLoader
from recbole_cdsr.ingest.times import parse_moment
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.isolation import isolated, new_model
from recbole_cdsr.model.registry import ModelRef
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.runs import findings
from recbole_cdsr.runs.configuration import CDSRConfig
from recbole_cdsr.runs.curves import learning_curves
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.runs.horizon import check_horizon
from recbole_cdsr.runs.manifest import Inheritance
from recbole_cdsr.runs.protocol import seen_rule_in_words
from recbole_cdsr.runs.results import evaluate_splits, summary, write_ranks
from recbole_cdsr.runs.weights import serialised
from recbole_cdsr.storage import exclusive, is_unused, write_json, write_text
from recbole_cdsr.training.baselines import beside_baselines
from recbole_cdsr.training.calibration.of_a_run import with_signals
from recbole_cdsr.training.memory import explaining_lack_of_memory, refuse_unless_it_fits
from recbole_cdsr.training.peak_memory import peak_memory
from recbole_cdsr.training.tracking import wandb_run
from recbole_cdsr.training.trainer import CDSRTrainer, EpochRecord, best_epoch_of

TrainerKind = Callable[[LayeredConfig, Any], CDSRTrainer]

logger = logging.getLogger(__name__)


def new_run_dir(*name_parts: str) -> Path:
    return Path("runs", "-".join([*name_parts, time.strftime("%Y%m%d-%H%M%S"), secrets.token_hex(2)]))


def train(
    model: ModelRef | None = None,
    dataset: str | None = None,
    config_files: Any = None,
    config_dict: Mapping[str, Any] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train a model and test it.

    A `run_dir` that holds an interrupted run resumes it, and is enough to do so.

    Args:
        model: A model's name, a `.py` file or a class.
        dataset: A named data set, or one of your own.
        config_files: YAML files of settings, or names of shipped recipes such as `ABXI-paper`.
        config_dict: Settings, which override those of the files.
        **settings: Further settings, such as `epochs` or `run_dir`, which override all others. With `workers`,
            `address` or `cpus_per_worker`, the epochs run on Ray Train.

    Returns:
        What the run's `result.json` holds, and `run_dir`.
    """
    values = user_settings(config_files, layered(config_dict or {}, settings))
    on_workers = take_worker_options(values)
    folder = RunFolder(str(values.get("run_dir") or ""))
    if values.get("run_dir") and folder.settings_file.exists() and folder.started:
        names_no_data = dataset is None and "dataset" not in values
        if names_no_data and folder.settings["eval_args"]["split"] == "none":
            return run(folder.config(model, values), _tables_of_refit(folder), folder.path, on_workers=on_workers)
        if dataset is None:
            model, dataset = folder.model_class(model), folder.manifest["dataset"]
        # A run resumes from its own settings, whatever the defaults have become.
        values = layered(folder.settings, values)
    config = CDSRConfig(model, dataset, config_dict=values)
    path = Path(config["run_dir"] or new_run_dir(config["model"], config["dataset"]))
    # A benchmark has its papers' figures to be set beside, unless it is split in time.
    with_baselines = config["dataset"] not in NAMED or isinstance(config["eval_args"]["split"], dict)
    return run(config, None, path, with_baselines=with_baselines, on_workers=on_workers)


def _tables_of_refit(folder: RunFolder) -> Tables | None:
    """After updates, a refit's events are in no data set. A kill may have come before it had copied them."""
    source = folder.manifest["refit_of"]
    try:
        return folder.tables()
    except CDSRError:
        return RunFolder(source).tables() if source else None


def take_worker_options(values: dict[str, Any]) -> dict[str, Any]:
    """They are no settings: a run does not store them, and may resume with others."""
    given = {key: values.pop(key, None) for key in ("workers", "address", "cpus_per_worker")}
    return {key: value for key, value in given.items() if value is not None}


def _trainer_kind(config: LayeredConfig, on_workers: Mapping[str, Any] | None) -> AbstractContextManager[TrainerKind]:
    if not on_workers:
        return nullcontext(CDSRTrainer)
    from recbole_cdsr.training.distributed.workers import trainer_on_workers  # Ray takes seconds to import

    return trainer_on_workers(config, on_workers)


def checked_dataset(config: LayeredConfig, tables: Tables | None, seen_rule: SeenRule | None = None) -> CDSRDataset:
    """The data set, once it is clear that this model can train on it."""
    dataset = CDSRDataset(config, tables, seen_rule=seen_rule)
    config.model_class.check(config, dataset.catalogue.domains)
    check_horizon(dataset)
    sequences = training_sequences(config, dataset)
    if not (sequences.can_be_target[1:] & (np.diff(sequences.rows) == 0)).any():
        cause = "a target that follows another event" if dataset.event_types else "two training events"
        raise CDSRError(f"There is nothing to learn from: no history has {cause}, once targets are held out.")
    dataset.check_text()
    config.model_class.check_data(config, dataset.learned)
    refuse_unless_it_fits(config, dataset)
    return dataset


def new_trainer(
    config: LayeredConfig, dataset: CDSRDataset, checkpoint_file: Path | None = None, kind: TrainerKind = CDSRTrainer
) -> tuple[CDSRTrainer, Any, HeldOutDataLoader]:
    """A trainer with a freshly seeded model, and its training and validation data."""
    trainer = kind(config, new_model(config, dataset))
    trainer.saved_model_file = checkpoint_file
    return (
        trainer,
        config.model_class.train_loader(config, dataset.learned),
        HeldOutDataLoader(config, dataset, "valid"),
    )


def run(
    config: LayeredConfig,
    tables: Tables | None,
    path: Path,
    inheritance: Inheritance | None = None,
    *,
    seen_rule: SeenRule | None = None,
    with_baselines: bool = False,
    on_workers: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    folder = RunFolder(path)
    _check_usable(folder)
    with isolated(config["device"]), explaining_lack_of_memory(config), _trainer_kind(config, on_workers) as kind:
        dataset = checked_dataset(config, tables, folder.seen_rule if folder.started else seen_rule)
        if text := dataset.item_text:  # before the folder, which a missing sentence model would leave behind
            logger.info("%s items have text, encoded by %s.", f"{dataset.has_text_vector.sum():,}", text.encoder.name)
        with exclusive(path):
            _check_usable(folder)
            folder.start(config, dataset, inheritance)
            with logging_to(own_log(path / "train.log")), wandb_run(config, path) as wandb:
                trains_here = not (on_workers or folder.checkpoint_file.exists())
                with peak_memory(config) as memory:
                    model, state, history = _trained(config, dataset, folder, kind)
                    pipeline, extras = with_signals(Pipeline(config, dataset, model, state), folder.inheritance)
                if trains_here:  # or the peak may have come in another process
                    extras = {**extras, **memory}
                result = finish(folder, pipeline, history, extras, with_baselines)
                for domain, metrics in result["test"].items():
                    wandb.log_eval_metrics(metrics, head=f"test/{domain}")
                return result


def own_log(path: Path) -> logging.Handler:
    handler, thread = log_file(path), threading.get_ident()
    handler.addFilter(lambda record: record.thread == thread)
    return handler


def _trained(
    config: LayeredConfig, dataset: CDSRDataset, folder: RunFolder, kind: TrainerKind
) -> tuple[CDSRModel, SignalState | None, list[EpochRecord]]:
    """The trainer ends here, and with it several copies of the weights."""
    logger.info("Training %s on %s (%s) in %s", config["model"], config["dataset"], config["device"], folder.path)
    logger.info("%s.", seen_rule_in_words(dataset))
    outliers = findings.outliers_among(dataset)
    for sentence in findings.outliers_in_words(outliers) + findings.near_ties_in_words(dataset):
        logger.warning("%s", sentence)
    trainer, train_data, valid_data = new_trainer(config, dataset, folder.checkpoint_file, kind)
    if not valid_data:
        logger.info("There are no validation targets, so the last epoch is kept.")
    if not valid_data and dataset.whole_orders and config["eval_args"]["split"] == "leave_one_out":
        logger.warning(
            "No user has events at three different times, so nothing can be held out. If the order of the log's rows "
            "is the real one, build the data set with %s.",
            option("ties", "file"),
        )
    if folder.checkpoint_file.exists():
        trainer.resume_checkpoint(folder.checkpoint_file)
    # Events that a killed run wrote are purged and written again from its checkpoint.
    with SummaryWriter(str(folder.path / "tensorboard"), purge_step=0) as board:
        for record in trainer.history:
            _add_to_board(board, record)
        trainer.after_epoch = lambda record: _add_to_board(board, record)
        trainer.fit_weights(train_data, valid_data, show_progress=config["show_progress"])
    return trainer.model, trainer.signal_state, trainer.history


def _check_usable(folder: RunFolder) -> None:
    if folder.finished:
        raise CDSRError(f"{folder.path} holds a finished run, which is never overwritten. Use another run_dir.")
    if not folder.started and not is_unused(folder.path):
        raise CDSRError(f"{folder.path} is not empty and is not a run folder. Use another run_dir.")


def _add_to_board(board: SummaryWriter, record: EpochRecord) -> None:
    for group in ("losses", "valid"):
        for name, value in record.get(group, {}).items():
            if value is not None:
                board.add_scalar(f"{group}/{name}", value, record["epoch"])
    board.flush()


def finish_from_weights(
    config: LayeredConfig, tables: Tables, folder: RunFolder, weights: Mapping[str, Tensor], history: list[EpochRecord]
) -> dict[str, Any]:
    """Make an ordinary run folder of weights that were trained elsewhere."""
    with isolated(config["device"]):
        dataset = CDSRDataset(config, tables)
        model = new_model(config, dataset)
        model.load_state_dict(weights)
        folder.path.mkdir(exist_ok=True)
        folder.start(config, dataset)
        pipeline, extras = with_signals(Pipeline(config, dataset, model), None)
        return finish(folder, pipeline, history, extras)


def _start_of_test(pipeline: Pipeline) -> int | None:
    """None outside a time split, and with a horizon, whose lists are never refreshed."""
    if pipeline.dataset.horizon or not pipeline.dataset.in_time:
        return None
    return parse_moment(pipeline.config["eval_args"]["split"]["TS"][1])


def finish(
    folder: RunFolder,
    pipeline: Pipeline,
    history: list[EpochRecord],
    extras: Mapping[str, Any],
    with_baselines: bool = False,
) -> dict[str, Any]:
    """Save and test the model. result.json, with the `extras`, comes last and marks the run as finished."""
    extras = dict(extras)
    for sentence in findings.strays_in_words(pipeline.dataset):
        logger.warning("%s", sentence)
    for sentence in findings.signals_in_words(pipeline):
        logger.info("%s", sentence)
    if state := pipeline.state:
        extras["signals_sha256"] = folder.save_signal_state(state)
        if state.signals:
            extras["blend"] = {"signals": list(state.signals), **extras.get("blend", {})}
    if text := pipeline.dataset.item_text:
        extras |= {"text_encoder": text.encoder.name, "text_sha256": folder.save_text(text)}
    checksum = folder.save_weights(serialised(pipeline.model.state_dict()))
    started = time.perf_counter()
    evaluations = evaluate_splits(pipeline)
    extras["rank_seconds"] = time.perf_counter() - started
    extras["parameters"] = sum(weights.numel() for weights in pipeline.model.parameters())
    write_ranks(folder.ranks_file, pipeline, evaluations)
    if with_baselines and evaluations and evaluations[1].targets:
        extras["baselines"] = beside_baselines(pipeline, evaluations[1], _start_of_test(pipeline))
    result = {
        **summary(pipeline, evaluations),
        **extras,
        "best_epoch": best_epoch_of(history),
        "epoch_seconds": [record["seconds"] for record in history],
        "history": history,
        "device": str(pipeline.config["device"]),
        "threads": torch.get_num_threads(),
        "weights_sha256": checksum,
        "ranks_sha256": folder.ranks_checksum(),
        "settings_sha256": folder.settings_checksum(),
    }
    write_text(folder.path / "curves.svg", learning_curves(result, pipeline.config.run_settings.valid_metric))
    write_json(folder.result_file, result)
    folder.checkpoint_file.unlink(missing_ok=True)
    if "update" not in extras:
        logger.info("Kept epoch %d. The run is in %s", result["best_epoch"], folder.path)
    return result | {"run_dir": str(folder.path)}
