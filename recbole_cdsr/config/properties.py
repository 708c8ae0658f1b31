"""The YAML files that ship with the package."""

from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import recbole

from recbole_cdsr.errors import unknown
from recbole_cdsr.storage import PathLike, read_yaml

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the folder inside the package, and a clone beside it.
PROPERTIES = _PACKAGE / "properties" if (_PACKAGE / "properties").is_dir() else _PACKAGE.parent / "properties"

RECBOLE = Path(recbole.__file__).parent


@cache
def _parsed(path: Path) -> dict[str, Any]:
    return read_yaml(path) if path.is_file() else {}


def shipped(*parts: str) -> dict[str, Any]:
    """The content of a file under `properties/`, or nothing where there is none."""
    return deepcopy(_parsed(PROPERTIES.joinpath(*parts)))


def models_with_setting(key: str) -> list[str]:
    """The shipped models whose defaults name it."""
    return sorted(file.stem for file in (PROPERTIES / "model").glob("*.yaml") if key in _parsed(file))


def recbole_yaml(*parts: str) -> dict[str, Any]:
    """The same, under RecBole's own `properties/`."""
    return deepcopy(_parsed(RECBOLE.joinpath("properties", *parts)))


def find_yaml(name: PathLike, kind: str) -> Path:
    """The user's file of that name, or else the shipped one in `properties/<kind>/`."""
    path = Path(name)
    if path.is_file():
        return path
    known = {file.stem: file for file in sorted((PROPERTIES / kind).glob("*.yaml"))}
    stem = path.name.removesuffix(".yaml").removesuffix(".yml")
    if stem in known and path.parent in (Path(), Path("properties", kind)):
        return known[stem]
    raise unknown(f"file or shipped {kind}", str(name), known)
