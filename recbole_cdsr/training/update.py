"""Bringing a finished run up to date with new events and items."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.config.settings import INCIDENTAL_SETTINGS, Natural, Settings, validated
from recbole_cdsr.console import logging_to
from recbole_cdsr.data.dataloader import TrainDataLoader
from recbole_cdsr.data.periods import period_targets
from recbole_cdsr.data.splits import NEVER
from recbole_cdsr.data.targets import Targets
from recbole_cdsr.data.text import OWN_VECTORS
from recbole_cdsr.datasets.from_journal import refuse_a_table_without_a_url, with_databases
from recbole_cdsr.datasets.merging import Merged, merged
from recbole_cdsr.errors import ON_COMMAND_LINE, CDSRError, option
from recbole_cdsr.evaluation.ranks import evaluate_targets
from recbole_cdsr.evaluation.refreshed import refreshed_ranks
from recbole_cdsr.ingest.reading import Logs, Sources
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.isolation import isolated
from recbole_cdsr.model.item_encoder import item_weights
from recbole_cdsr.model.registry import ModelRef
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.runs.choices import chosen_settings
from recbole_cdsr.runs.findings import changes_in_words, outliers_among, outliers_in_words, overruled_repeats_in_words
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.staging import staged_folder
from recbole_cdsr.storage import PathLike, is_unused
from recbole_cdsr.training.continuation import train_further
from recbole_cdsr.training.handover import Handover
from recbole_cdsr.training.memory import explaining_lack_of_memory, refuse_unless_it_fits
from recbole_cdsr.training.run import finish, new_run_dir, own_log
from recbole_cdsr.training.trainer import EpochRecord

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
    table: str | None = None,
    items: Sources | None = None,
    item_vectors: Sources | None = None,
    forget_users: Any = None,
    run_dir: PathLike | None = None,
    model: ModelRef | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Make a new run from a finished one and new events, new items, or people to forget.

    Args:
        source_dir: The finished run's folder, which is not changed.
        log: The new events, as files, a DataFrame or the URL of a database. A server's journal also brings its items
            and its people to forget.
        domains: In place of `log`, a log for each domain.
        table: The table or view to read from a database. The default is `events`.
        items: New, changed or delisted items.
        item_vectors: Your own vectors for items.
        forget_users: People to remove: their ids, or a Path or a table of them.
        run_dir: The new run's folder. By default, a new one under `./runs`.
        model: For a run of your own model, its class or its file.
        **options: `epochs`, `use_gpu`, `show_progress`, and `build`'s options for reading files, which are otherwise
            the data set's.

    Returns:
        What the new run's `result.json` holds, and `run_dir`.
    """
    own = validated(_Options, {key: options.pop(key) for key in _Options.model_fields if key in options})
    if log is not None and domains is not None:
        each_domain = option("domain" if ON_COMMAND_LINE.get() else "domains")
        raise CDSRError(f"Give {option('log')} or {each_domain}, not both.")
    if all(given is None for given in (log, domains, items, item_vectors, forget_users)):
        raise CDSRError(
            f"Give new events with {option('log')}, new items with {option('items')}, "
            f"or people to remove with {option('forget_users')}."
        )
    refuse_a_table_without_a_url(table, log, domains)
    source = RunFolder(source_dir)
    path = Path(run_dir or new_run_dir(source.manifest["model"], source.manifest["dataset"], "update"))
    if not is_unused(path) or source.path.resolve() in path.resolve().parents:
        raise CDSRError(f"{path} is not empty, or lies in the run that is updated. Use another run_dir.")

    old = source.load(model, {"use_gpu": own.use_gpu, "show_progress": own.show_progress})
    check_updatable(old.model)
    logs = with_databases(log if domains is None else domains, table, old.dataset.tables.manifest)
    data = merged(old.dataset.tables, logs, items, item_vectors, options, forget_users)
    config = updated_config(old, chosen_settings(source, old.config.model_class))
    brings_text = items is not None and "text" in data.tables.items
    _warn_of_unused_text(old, config, brings_text, brings_vectors=item_vectors is not None)
    return continue_run(source, old, data, config, path, own.epochs).result


def _warn_of_unused_text(old: Pipeline, config: LayeredConfig, brings_text: bool, brings_vectors: bool) -> None:
    text = old.dataset.item_text
    if (brings_text or brings_vectors) and not (text or config["use_text"]):
        logger.warning("This run uses no text or vectors. To take them up, refit it with %s.", option("use_text", True))
    if brings_vectors and text and text.encoder.name != OWN_VECTORS:
        cure = option("text_encoder", OWN_VECTORS)
        logger.warning("This run encodes text. To use the vectors, refit it with %s.", cure)


def check_updatable(model: CDSRModel) -> None:
    trains_on_windows = isinstance(model.train_loader, type) and issubclass(model.train_loader, TrainDataLoader)
    if model.needs_training and not (item_weights(model) and trains_on_windows):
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


def updated_config(old: Pipeline, settings: Mapping[str, Any]) -> LayeredConfig:
    """The new run's, from the settings that the old one's user chose."""
    changes = {key: value for key, value in old.config.settings.items() if key in INCIDENTAL_SETTINGS}
    changes["eval_args.split"] = "none"
    if not (settings["follow_data"] or old.dataset.uses_text):
        changes["use_text"] = False
    return LayeredConfig(old.config.model_class, old.config["dataset"], layered(settings, changes))


class RankedPeriod(NamedTuple):
    targets: Targets
    live_ranks: np.ndarray
    refreshed_ranks: np.ndarray
    """In the lists that were made at the period's start."""


class Updated(NamedTuple):
    result: dict[str, Any]
    ranked: RankedPeriod | None
    """How the old run ranked each new target, if that was asked for."""


def continue_run(
    source: RunFolder,
    old: Pipeline,
    data: Merged,
    config: LayeredConfig,
    path: Path,
    epochs: int,
    period_start: int | None = None,
) -> Updated:
    """With a backtest's `period_start`, the old run ranks every new target. Otherwise it gives the drift figures."""
    with (
        isolated(config["device"]),
        explaining_lack_of_memory(config),
        staged_folder(path, marker=source.result_file.name) as scratch,
        logging_to(own_log(scratch / "train.log")),
    ):
        handover = Handover(old, source.unlearned_events, data, config)
        dataset = handover.dataset
        refuse_unless_it_fits(config, dataset)
        report = {"source": str(source.path), "epochs_from_nothing": source.epochs_from_nothing, "counts": data.counts}

        # 1. Rank the new events with the old run.
        replay, ranked = handover.replay(), None
        if period_start is not None:
            ranked = _ranked_period(replay, period_start)
        elif drift := handover.drift(replay):
            report["drift"] = drift

        # 2. Fit the signals on them.
        state, fitted_on = handover.signals(replay)
        del replay  # it holds a copy of the model, and an index of all events
        if state and state.signals:
            report["blend_fitted_on"] = fitted_on
        report |= _reported_findings(old, handover, state)

        # 3. Train on what the old weights have not seen.
        model = handover.model()
        history = train_further(config, dataset, model, ~handover.is_learned[dataset.trains], epochs)

        # 4. Store the run.
        result = _stored(RunFolder(scratch), handover, model, state, history, report)
    logger.info("The updated run is in %s", path)
    return Updated(result | {"run_dir": str(path)}, ranked)


def _ranked_period(replay: Pipeline, start: int) -> RankedPeriod:
    dataset = replay.dataset
    targets = period_targets(dataset, "valid", start, NEVER) if dataset.horizon else dataset.targets("valid")
    ranks = evaluate_targets(replay, targets).ranks
    if dataset.horizon:
        return RankedPeriod(targets, ranks, ranks)
    return RankedPeriod(targets, ranks, refreshed_ranks(replay, targets, ranks, np.full(len(targets), start)))


def _reported_findings(old: Pipeline, handover: Handover, state: SignalState | None) -> dict[str, Any]:
    """They are logged too."""
    dataset = handover.dataset
    outliers = outliers_among(dataset, handover.is_new)
    for sentence in outliers_in_words(outliers):
        logger.warning("%s", sentence)
    changes = changes_in_words(old.dataset.exclude_seen, old.state, state, dataset)
    if dataset.model_reads_text and not old.dataset.model_reads_text:
        changes.append("The model now reads the items' text.")
    for sentence in changes + overruled_repeats_in_words(dataset):
        logger.info("%s", sentence)
    return {"outliers": outliers, "changes": changes}


def _stored(
    folder: RunFolder,
    handover: Handover,
    model: CDSRModel,
    state: SignalState | None,
    history: list[EpochRecord],
    report: dict[str, Any],
) -> dict[str, Any]:
    dataset, trained_on = handover.dataset, None
    extras: dict[str, Any] = {"update": report}
    folder.start(dataset.config, dataset)
    unlearned = np.flatnonzero(~handover.is_learned)
    if model.needs_training and not history and len(unlearned):  # a later update must still train on these
        trained_on = handover.trained_on
        extras["unlearned_sha256"] = folder.save_unlearned(unlearned, trained_on)
    return finish(folder, Pipeline(dataset.config, dataset, model, state, trained_on=trained_on), history, extras)
