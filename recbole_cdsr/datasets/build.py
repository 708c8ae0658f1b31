"""Building a data set from logs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole_cdsr.config.properties import PROPERTIES
from recbole_cdsr.config.settings import validated
from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.assembly import BuildOptions, Logs, Sources, from_logs
from recbole_cdsr.datasets.atomic import TEST, TRAIN, VALID
from recbole_cdsr.datasets.c2dsr import read_c2dsr
from recbole_cdsr.datasets.named import NAMED
from recbole_cdsr.errors import CDSRError, unknown
from recbole_cdsr.storage import PathLike, read_yaml


def build(
    name: str,
    domains: Mapping[str, Logs] | None = None,
    *,
    log: Logs | None = None,
    valid: Sources | None = None,
    test: Sources | None = None,
    c2dsr: PathLike | None = None,
    preset: str | None = None,
    data_path: PathLike = "dataset_atomic",
    replace: bool = False,
    **options: Any,
) -> dict[str, int]:
    """Write the data set `name` under `data_path`, and return how many rows each step read, left out or kept.

    Give a log (a file or a DataFrame) for each of `domains`, or one `log` with a domain column, or a `c2dsr` folder.
    With `valid` or `test`, those logs are the training part of a ready-made split.
    """
    atomic.check_name(name)
    folder = Path(data_path, name)
    if name.lower() in NAMED:
        raise CDSRError(f"'{name}' is the name of a data set that comes with the package. Choose another.")
    if atomic.exists(folder) and not replace:
        raise CDSRError(f"{folder} already exists. Replace it with --replace.")
    own_files = {atomic.MANIFEST, f"{name}.inter", f"{name}.item"} if atomic.exists(folder) else set()
    if folder.exists() and (others := {path.name for path in folder.iterdir()} - own_files):
        raise CDSRError(
            f"{folder} holds files that no build wrote, such as {min(others)}. Move them, or use another name."
        )
    if sum(source is not None for source in (domains, log, c2dsr)) != 1:
        raise CDSRError("Give one of: --domain NAME=FILE for each domain, --log FILE, or --c2dsr FOLDER.")

    if c2dsr is not None:
        if options or preset or valid is not None or test is not None:
            raise CDSRError("--c2dsr keeps the release's events and split, and takes no other choices.")
        tables = read_c2dsr(Path(c2dsr))
    else:
        presets = read_yaml(PROPERTIES / "preprocessing.yaml")
        if preset and preset.lower() not in presets:
            raise unknown("preset", preset, presets)
        choices = validated(BuildOptions, (presets[preset.lower()] if preset else {}) | options)
        tables = from_logs({TRAIN: log if domains is None else domains, VALID: valid, TEST: test}, choices)
    atomic.write(tables, folder, replace=replace)
    return tables.manifest["counts"]
