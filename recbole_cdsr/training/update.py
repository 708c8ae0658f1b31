"""Bringing a finished run up to date with new events and items."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.config.settings import Natural, Settings, validated
from recbole_cdsr.console import logging_to
from recbole_cdsr.data.dataloader import TrainDataLoader
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.graphs import item_graph
from recbole_cdsr.data.text import OWN_VECTORS
from recbole_cdsr.datasets.atomic import CONTEXT, TRAIN, VALID
from recbole_cdsr.datasets.item_table import rows_in
from recbole_cdsr.datasets.merging import Merged, merged
from recbole_cdsr.errors import ON_COMMAND_LINE, CDSRError, option
from recbole_cdsr.evaluation.calibration import Calibration
from recbole_cdsr.evaluation.ranking import Evaluation, evaluate_targets
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.ingest.reading import Logs, Sources
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.growth import carried_over
from recbole_cdsr.model.isolation import isolated
from recbole_cdsr.model.item_encoder import item_weights
from recbole_cdsr.model.registry import ModelRef
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.storage import PARTIAL_SUFFIX, PathLike, exclusive, is_unused
from recbole_cdsr.training.baselines import beside_baselines, bounded
from recbole_cdsr.training.continuation import train_further
from recbole_cdsr.training.memory import explaining_lack_of_memory, refuse_unless_it_fits
from recbole_cdsr.training.run import finish, new_run_dir, own_log

DEFAULT_EPOCHS = 2

logger = logging.getLogger(__name__)


class _Options(Settings):
    epochs: Natural = DEFAULT_EPOCHS
    use_gpu: bool = True
    show_progress: bool = True


def update(
    source_dir: PathLike,
    log: Logs | None = None,
    *,
    domains: Mapping[str, Logs] | None = None,
    items: Sources | None = None,
    item_vectors: Sources | None = None,
    run_dir: PathLike | None = None,
    model: ModelRef | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write a new run from a finished one and new events, items or both, and return its result.json, with `run_dir`.

    Give one `log`, or one for each of `domains`. `options` are `epochs`, `use_gpu`, `show_progress`, and those for
    reading files, which are otherwise the data set's. The source is never changed.
    """
    own = validated(_Options, {key: options.pop(key) for key in _Options.model_fields if key in options})
    if log is not None and domains is not None:
        raise CDSRError(
            f"Give {option('log')} or {option('domain' if ON_COMMAND_LINE.get() else 'domains')}, not both."
        )
    if all(source is None for source in (log, domains, items, item_vectors)):
        raise CDSRError(f"Give new events with {option('log')}, new items with {option('items')}, or both.")
    source = RunFolder(source_dir)
    path = Path(run_dir or new_run_dir(source.manifest["model"], source.manifest["dataset"], "update"))
    if not is_unused(path) or source.path.resolve() in path.resolve().parents:
        raise CDSRError(f"{path} is not empty, or lies in the run that is updated. Use another run_dir.")
    old = source.load(model, {"use_gpu": own.use_gpu, "show_progress": own.show_progress})
    check_updatable(old.model)
    data = merged(old.dataset.tables, log if domains is None else domains, items, item_vectors, options)
    if not old.dataset.uses_text and (item_vectors is not None or (items is not None and "text" in data.tables.items)):
        logger.warning("This run uses no text or vectors. To take them up, refit it with %s.", option("use_text", True))
    elif item_vectors is not None and old.dataset.item_text and old.dataset.item_text.encoder.name != OWN_VECTORS:
        logger.warning(
            "This run encodes text. To use the vectors, refit it with %s.", option("text_encoder", OWN_VECTORS)
        )
    return continue_run(source, old, data, path, own.epochs)[0]


def check_updatable(model: CDSRModel) -> None:
    if model.needs_training and not (
        item_weights(model) and isinstance(model.train_loader, type) and issubclass(model.train_loader, TrainDataLoader)
    ):
        raise CDSRError(
            f"{model.name} cannot be updated: its item vectors do not come from an ItemEncoder, so there is no telling "
            "which weights belong to which item. For a model of your own, the page 'Add a model' shows how to use one. "
            "Otherwise build a data set with all the events, and train from nothing."
        )
    if not model.takes_new_histories:
        raise CDSRError(
            f"{model.name} cannot be updated: it has weights for each user. Build a data set with all the events, and "
            "train from nothing."
        )


def continue_run(
    source: RunFolder, old: Scorer, data: Merged, path: Path, epochs: int, rank_all: bool = False
) -> tuple[dict[str, Any], Evaluation]:
    """The new run's result, and how the old model ranked the new events: all of them, or a sample if they are many."""
    kept = {"eval_args.split": "none", "protocol": 2, "exclude_seen": source.seen_rule}
    if not old.dataset.uses_text:  # text that comes now would need weights that the model does not have
        kept["use_text"] = False
    elif old.dataset.item_text:
        kept["text_encoder"] = old.dataset.item_text.encoder.name
    if not (old.model.signal_state and old.model.signal_state.signals):
        kept["blend"] = False
    config = LayeredConfig(old.config.model_class, old.config["dataset"], layered(old.config.settings, kept))
    with isolated(config["device"]), explaining_lack_of_memory(config), _written_aside(path) as folder:
        step = _Step(old, source.unlearned, data, config)
        with logging_to(own_log(folder.path / "train.log")):
            evaluation, figures = step.judge(rank_all)
            scorer, history = step.train(epochs)
            folder.start(config, scorer.dataset)
            origin = {"source": str(source.path), "epochs_from_nothing": source.epochs_from_nothing}
            extras: dict[str, Any] = {"update": origin | {"counts": data.counts} | figures}
            if not epochs and scorer.model.needs_training:  # a later update must still train on these
                extras["unlearned_sha256"] = folder.save_unlearned(np.flatnonzero(~step.was_trained))
            result = finish(folder, scorer, history, **extras)
    logger.info("The updated run is in %s", path)
    return result | {"run_dir": str(path)}, evaluation


@contextmanager
def _written_aside(path: Path) -> Iterator[RunFolder]:
    """A folder that is moved into place once it is whole."""
    target = path.resolve()
    staging = target.with_name(f".{target.name}{PARTIAL_SUFFIX}")
    with exclusive(staging):
        try:
            shutil.rmtree(staging / "run", ignore_errors=True)  # what a kill has left
            (staging / "run").mkdir()
            yield RunFolder(staging / "run")
            if not is_unused(target):
                raise CDSRError(f"{path} was written meanwhile, and is left as it is. Use another run_dir.")
            shutil.rmtree(target, ignore_errors=True)
            (staging / "run").rename(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


class _Step:
    def __init__(self, old: Scorer, unlearned: np.ndarray, data: Merged, config: LayeredConfig) -> None:
        self.old, self.data, self.config, self.state = old, data, config, old.model.signal_state
        learned = old.dataset.roles == TRAIN
        learned[unlearned] = False
        self.was_trained = (data.origins >= 0) & learned[data.origins]
        self.dataset = CDSRDataset(config, data.tables)
        refuse_unless_it_fits(config, self.dataset)
        moved = np.append(0, rows_in(data.tables.items, old.dataset.tables.items) + 1)
        if text := old.dataset.item_text:
            self.dataset.item_text = text.extended(
                old.dataset.tables, data.tables, moved, self.dataset.popularity[1:] > 0
            )
        # The new id of each of the old model's items. One that it never trained on starts afresh.
        counts = np.bincount(old.dataset.sequences.items[learned], minlength=len(moved))
        self.new_ids = np.where(counts > 0, moved, -1)[old.dataset.ids_of_learned]
        self.new_ids[0] = 0

    def judge(self, rank_all: bool) -> tuple[Evaluation, dict[str, Any]]:
        """Rank the new events with the old model, as in a time split, and fit the blend on them."""
        sequences, tables, places = self.dataset.sequences, self.data.tables, np.arange(len(self.was_trained))
        last_trained = np.maximum.reduceat(np.where(self.was_trained, places, -1), sequences.offsets[:-1])
        is_target = (self.data.origins < 0) & (places > last_trained[sequences.rows])  # the model saw past a late one
        roles = np.select([self.was_trained, is_target], [TRAIN, VALID], CONTEXT)
        tables = replace(tables, events=tables.events.assign(split=roles))
        before = CDSRDataset(self.config, tables, "given", in_time=True)
        before.item_text = self.dataset.item_text
        ids = before.learned_ids[1][self.new_ids.clip(0)]
        ids[1:][ids[1:] == 0] = -1
        scorer = Scorer(self.config, before, carried_over(self.old.model, self.config, before.learned, ids))
        targets = before.targets("valid")
        targets = targets if rank_all else targets.take(bounded(targets, before.catalogue))
        evaluation = evaluate_targets(scorer, targets)
        figures: dict[str, Any] = {}
        if targets and not rank_all:
            figures["drift"] = beside_baselines(scorer, evaluation, ["Trending"])
        if scorer.live and scorer.live.blend:
            self.state, figures["blend_fitted_on"] = Calibration(scorer).with_weights_moved()
        return evaluation, figures

    def train(self, epochs: int) -> tuple[Scorer, list[dict[str, Any]]]:
        graph = item_graph(self.dataset.train, self.dataset.item_num, "both", counted=True)
        model = carried_over(self.old.model, self.config, self.dataset, self.new_ids, graph)
        model.signal_state = self.state
        history = train_further(self.config, self.dataset, model, ~self.was_trained, epochs)
        return Scorer(self.config, self.dataset, model), history
