"""A RecBole user's folder of atomic files, read as it is."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from recbole_cdsr.config.recbole_keys import RecBoleSettings
from recbole_cdsr.config.settings import validated
from recbole_cdsr.datasets.assembly import BuildOptions, from_logs
from recbole_cdsr.datasets.atomic import TEST, TRAIN, VALID, Tables
from recbole_cdsr.datasets.recbole_sessions import read_sessions
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.reading import SPLIT_NAMES

EXAMPLE = "ml-100k"
# RecBole's settings for reading, and the options of `build` that mean the same.
READING_SETTINGS = {
    "USER_ID_FIELD": "user_column",
    "ITEM_ID_FIELD": "item_column",
    "TIME_FIELD": "time_column",
    "field_separator": "separator",
    "encoding": "encoding",
}
_SPLIT_SETTINGS = ("benchmark_filename", "LIST_SUFFIX", "seq_separator")


def _whole_file(name: str, data_path: Path) -> Path | None:
    """NAME.inter, which holds all the events."""
    path = data_path / name / f"{name}.inter"
    # Importing RecBole to ask where it lives would import torch.
    if (
        name == EXAMPLE
        and not any(path.parent.glob("*.inter"))
        and (package := find_spec("recbole"))
        and package.origin
    ):
        path = Path(package.origin).parent / "dataset_example" / name / path.name
    return path if path.is_file() else None


def _parts_present(name: str, data_path: Path) -> list[str]:
    """The PART of each NAME.PART.inter."""
    files = (data_path / name).glob(f"{name}.*.inter")
    return sorted(path.stem.removeprefix(f"{name}.") for path in files)


def has_atomic_files(name: str, data_path: Path) -> bool:
    return bool(_whole_file(name, data_path) or _parts_present(name, data_path))


def has_only_split_files(name: str, data_path: Path) -> bool:
    return not _whole_file(name, data_path) and bool(_parts_present(name, data_path))


def read_atomic_files(name: str, data_path: Path, reading: Mapping[str, Any]) -> Tables:
    """What `build` would make of the files. Those of ready-split sessions, which are no logs, become windows."""
    given = {choice: reading[key] for key, choice in READING_SETTINGS.items() if reading.get(key) is not None}
    options = validated(BuildOptions, given | {"return_column": ""})  # no setting could answer a question
    settings = validated(RecBoleSettings, {key: reading[key] for key in _SPLIT_SETTINGS if key in reading})
    if not settings.benchmark_filename and (path := _whole_file(name, data_path)):
        return from_logs(name, {TRAIN: path}, options)
    files = _split_files(name, data_path, settings.benchmark_filename)
    sessions = read_sessions(name, files, options, settings.LIST_SUFFIX, settings.seq_separator)
    return sessions or from_logs(name, files, options)


def _split_files(name: str, data_path: Path, named: list[str] | None) -> dict[int, Path]:
    """The file of each split. `named` has the parts in the order of RecBole's `benchmark_filename`."""
    present = _parts_present(name, data_path)
    usual = {part: split for part in present for split, spellings in enumerate(SPLIT_NAMES) if part in spellings}
    parts = named or sorted(usual, key=usual.__getitem__)
    if len(parts) == 3:
        splits = [TRAIN, VALID, TEST]
    else:
        splits = [TRAIN, VALID if parts and usual.get(parts[-1]) == VALID else TEST]
    is_clear = len(parts) == len(splits) and (named or [usual[part] for part in parts] == splits)
    if not is_clear or not set(parts) <= set(present):
        raise CDSRError(
            f"{data_path / name} has {name}.PART.inter for these parts: {', '.join(present) or 'none'}. "
            "Name those for training, any validation and testing, in that order, as in "
            "benchmark_filename: [train, valid, test]."
        )
    return {split: data_path / name / f"{name}.{part}.inter" for split, part in zip(splits, parts, strict=True)}
