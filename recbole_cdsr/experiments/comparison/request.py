"""Reading the arguments that comparisons and backtests share."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from recbole_cdsr.config.configurator import layered
from recbole_cdsr.config.properties import find_yaml
from recbole_cdsr.config.settings import validated
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.experiments.cluster import ClusterOptions
from recbole_cdsr.experiments.comparison.plan import Columns, Experiment, SettingsFile
from recbole_cdsr.experiments.settings import plain
from recbole_cdsr.model.registry import ModelRef
from recbole_cdsr.storage import read_yaml


class TableOptions(ClusterOptions):
    columns: Columns | None = None


Options = TypeVar("Options", bound=TableOptions)


def take_options(schema: type[Options], settings: dict[str, Any]) -> Options:
    """What is left in `settings` is for the runs."""
    return validated(schema, plain({key: settings.pop(key) for key in schema.model_fields if key in settings}))


def model_references(models: str | Sequence[ModelRef] | None) -> list[ModelRef]:
    return [name.strip() for name in models.split(",")] if isinstance(models, str) else list(models or [])


def experiment_of(source: Any, files: list[SettingsFile], dataset: Any, seeds: Any, transfer: bool) -> Experiment:
    """What the call names wins. A file of settings may name the data set, and a seed where nothing else does."""
    given = plain({"datasets": dataset, "seeds": seeds, "transfer": transfer or None})
    content = dict(source) if isinstance(source, Mapping) else read_yaml(find_yaml(source, "experiment"))
    in_files = layered(*(file.settings for file in files))
    for layer in ({"datasets": in_files.get("dataset"), "seeds": content.get("seeds", in_files.get("seed"))}, given):
        content |= plain({key: value for key, value in layer.items() if value is not None})
    if "datasets" not in content:
        raise CDSRError(f"Name a data set, as in {option('dataset', 'demo')}.")
    return validated(Experiment, content)
