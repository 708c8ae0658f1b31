"""The YAML files that ship with the package."""

from pathlib import Path

from recbole_cdsr.errors import unknown
from recbole_cdsr.storage import PathLike

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the folder inside the package, and a clone beside it.
PROPERTIES = _PACKAGE / "properties" if (_PACKAGE / "properties").is_dir() else _PACKAGE.parent / "properties"


def find_yaml(name: PathLike, kind: str) -> Path:
    """The user's file of that name, or else the shipped one in `properties/<kind>/`."""
    path = Path(name)
    if path.is_file():
        return path
    shipped = {file.stem: file for file in sorted((PROPERTIES / kind).glob("*.yaml"))}
    stem = path.name.removesuffix(".yaml").removesuffix(".yml")
    if stem in shipped and path.parent in (Path(), Path("properties", kind)):
        return shipped[stem]
    raise unknown(f"file or shipped {kind}", str(name), shipped)
