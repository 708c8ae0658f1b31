"""Training a finished run's settings from nothing, on all its events."""

from typing import Any

from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.data.text import encoder_for
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.model.registry import ModelRef
from recbole_cdsr.runs.choices import chosen_settings
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.runs.manifest import Inheritance
from recbole_cdsr.storage import PathLike
from recbole_cdsr.training.run import new_run_dir, run, take_worker_options


def refit(
    source_dir: PathLike, *, run_dir: PathLike | None = None, model: ModelRef | None = None, **settings: Any
) -> dict[str, Any]:
    """Train a finished run's settings on all its events, held-out ones included, up to its best epoch."""
    source, on_workers = RunFolder(source_dir), take_worker_options(settings)
    values = _settings_from(source, model, settings)
    target = RunFolder(run_dir or new_run_dir(source.manifest["model"], source.manifest["dataset"], "refit"))
    if target.started and target.settings_file.exists() and target.settings["eval_args"]["split"] == "none":
        values = layered(target.settings, settings)  # a refit resumes from its own settings, as any run does
    config, tables = source.config(model, values), source.tables()
    signals = source.signal_state if _has_same_features(config, tables, source) else None
    inheritance = Inheritance(str(source.path.resolve()), source.seen_rule, signals)
    return run(config, tables, target.path, inheritance, on_workers=on_workers)


def _settings_from(source: RunFolder, model: ModelRef | None, given: dict[str, Any]) -> dict[str, Any]:
    on_everything = {"eval_args.split": "none", "stop_epoch": source.epochs_from_nothing}
    values = layered(chosen_settings(source, model), on_everything, given)
    if not source.config(model, values)["follow_data"] and "exclude_seen" not in given:
        values["exclude_seen"] = source.seen_rule
    return values


def _has_same_features(config: LayeredConfig, tables: Tables, source: RunFolder) -> bool:
    """Whether the weights of the source's blend can mean the same under these settings."""
    old_encoder = source.result.get("text_encoder")
    if old_encoder and old_encoder != encoder_for(tables, config["text_encoder"]):
        return False
    return all(config[key] == source.settings[key] for key in ("blend", "use_text", "protocol", "cart_completion"))
