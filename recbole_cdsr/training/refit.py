"""Training a finished run's settings from nothing, on all its events."""

from typing import Any

from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.data.splits import SplitRules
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
    """Train a finished run's settings on all its events, held-out ones included, up to its best epoch.

    Args:
        source_dir: The finished run's folder, which is not changed.
        run_dir: The new run's folder. By default, a new one under `./runs`.
        model: For a run of your own model, its class or its file.
        **settings: Settings to change, and `workers`, `address` and `cpus_per_worker` as in `train`.

    Returns:
        What the new run's `result.json` holds, and `run_dir`.
    """
    source, on_workers = RunFolder(source_dir), take_worker_options(settings)
    on_everything = {"eval_args.split": "none", "stop_epoch": source.epochs_from_nothing}
    values = layered(chosen_settings(source, model), on_everything)
    target = RunFolder(run_dir or new_run_dir(source.manifest["model"], source.manifest["dataset"], "refit"))
    if target.started and target.settings_file.exists() and target.settings["eval_args"]["split"] == "none":
        values = target.settings  # a refit resumes from its own settings, as any run does
    config = LayeredConfig(source.model_class(model), source.manifest["dataset"], layered(values, settings))
    tables = source.tables()

    inheritance = None
    if config["eval_args"]["split"] == "none":  # or the source's blend would have been fitted on the new test events
        weights_fit = _has_same_features(config, tables, source) and _has_same_requests(config, tables, source)
        inheritance = Inheritance(str(source.path.resolve()), source.seen_rule, source.signal_state, weights_fit)
    keeps_rule = not config["follow_data"] and "exclude_seen" not in settings
    seen_rule = source.seen_rule if keeps_rule else None
    return run(config, tables, target.path, inheritance, seen_rule=seen_rule, on_workers=on_workers)


def _has_same_features(config: LayeredConfig, tables: Tables, source: RunFolder) -> bool:
    old_encoder = source.result.get("text_encoder")
    if old_encoder and old_encoder != encoder_for(tables, config["text_encoder"]):
        return False
    return all(config[key] == source.settings[key] for key in ("blend", "blend_columns", "horizon", "use_text"))


def _has_same_requests(config: LayeredConfig, tables: Tables, source: RunFolder) -> bool:
    old_rules, new_rules = SplitRules.of(source.settings), SplitRules.of(config.settings)
    return old_rules.hides_own_order(tables) == new_rules.hides_own_order(tables)
