"""A RecBole user's folder of atomic files, read as it is."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from recbole_cdsr.config.settings import validated
from recbole_cdsr.datasets.assembly import BuildOptions, from_logs
from recbole_cdsr.datasets.atomic import TRAIN, Tables

EXAMPLE = "ml-100k"
# RecBole's settings for reading, and the options of `build` that mean the same.
READING_SETTINGS = {
    "USER_ID_FIELD": "user_column",
    "ITEM_ID_FIELD": "item_column",
    "TIME_FIELD": "time_column",
    "field_separator": "separator",
    "encoding": "encoding",
}


def find_inter_file(name: str, data_path: Path) -> Path | None:
    path = data_path / name / f"{name}.inter"
    # Importing RecBole to ask where it lives would import torch.
    if not path.is_file() and name == EXAMPLE and (package := find_spec("recbole")) and package.origin:
        path = Path(package.origin).parent / "dataset_example" / name / path.name
    return path if path.is_file() else None


def read_inter_file(path: Path, reading: Mapping[str, Any]) -> Tables:
    """What `build --log` would make of the file."""
    given = {choice: reading[key] for key, choice in READING_SETTINGS.items() if reading.get(key) is not None}
    if given.get("separator") == r"\t":  # as YAML reads it between single quotes
        given["separator"] = "\t"
    return from_logs(path.stem, {TRAIN: path}, validated(BuildOptions, given))
