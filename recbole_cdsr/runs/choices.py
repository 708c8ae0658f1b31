"""Which of a stored run's settings its user chose. The others stand for "follow the data", as `auto` does.

For an older run this is the one migration that needs the run's events, so it is made only when a new run needs it.
"""

from typing import Any

from recbole_cdsr.config.configurator import LayeredConfig, default_settings, layered
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.registry import ModelRef
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.runs.folder import RunFolder


def chosen_settings(folder: RunFolder, model: ModelRef | None) -> dict[str, Any]:
    """What an update or a refit of the run starts from."""
    if folder.manifest["stores_choices"]:
        return folder.settings
    # These two were no settings yet, so nobody chose to turn them off.
    settings: dict[str, Any] = folder.settings | {"bound_users": True, "follow_data": True}
    is_update_or_refit = settings["eval_args"]["split"] == "none"
    return settings | _derived_values_undone(folder, model) if is_update_or_refit else settings


def _derived_values_undone(folder: RunFolder, model: ModelRef | None) -> dict[str, Any]:
    """Older updates and refits stored derived values as chosen ones. A value that the data gives counts as derived."""
    config = folder.config(model, {"use_gpu": False})
    defaults = default_settings(config.model_class)
    as_by_default = {"exclude_seen": None, "blend": defaults["blend"], "use_text": defaults["use_text"]}
    following = LayeredConfig(config.model_class, config["dataset"], layered(config.settings, as_by_default))
    dataset = CDSRDataset(following, folder.tables())

    stored_rules = dataset.exclude_seen_under(config["exclude_seen"])
    rules = zip(dataset.catalogue.domains, stored_rules, dataset.exclude_seen, strict=True)
    chosen_rules = {domain: stored for domain, stored, derived in rules if stored != derived}
    undone: dict[str, Any] = {}
    if len(chosen_rules) < len(stored_rules):
        undone["exclude_seen"] = chosen_rules or None
    if not config["use_text"] and not dataset.uses_text:
        undone["use_text"] = defaults["use_text"]
    if not config["blend"] and not SignalState.derived(dataset, defaults["blend"], with_model=True).signals:
        undone["blend"] = defaults["blend"]
    return undone
