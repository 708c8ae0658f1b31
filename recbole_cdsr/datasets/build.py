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
from recbole_cdsr.errors import ON_COMMAND_LINE, CDSRError, option, unknown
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

    Give a log (a file, a folder of parts or a DataFrame) for each of `domains`, or one `log`, or a `c2dsr` folder.
    A `log` without a domain column makes a data set of one domain.
    With `valid` or `test`, those logs are the training part of a ready-made split.
    """
    atomic.check_name(name)
    folder = Path(data_path, name)
    if name.lower() in NAMED:
        raise CDSRError(f"'{name}' is the name of a data set that comes with the package. Choose another.")
    taken = CDSRError(f"{folder} already exists. Replace it with {option('replace', True)}.")
    if atomic.exists(folder) and not replace:
        raise taken
    own_files = {atomic.MANIFEST, f"{name}.inter", f"{name}.item"} if atomic.exists(folder) else set()
    if folder.exists() and (others := {path.name for path in folder.iterdir()} - own_files):
        raise CDSRError(
            f"{folder} holds files that no build wrote, such as {min(others)}. Move them, or use another name."
        )
    if sum(source is not None for source in (domains, log, c2dsr)) != 1:
        each_domain = option("domain" if ON_COMMAND_LINE.get() else "domains")
        raise CDSRError(
            f"Give one of: {each_domain} with each domain's log, "
            f"{option('log')} with one log, or {option('c2dsr')} with a folder."
        )

    if c2dsr is not None:
        if options or preset or valid is not None or test is not None:
            raise CDSRError(f"{option('c2dsr')} keeps the release's events and split, and takes no other choices.")
        tables = read_c2dsr(Path(c2dsr))
    else:
        presets = read_yaml(PROPERTIES / "preprocessing.yaml")
        if preset and preset.lower() not in presets:
            raise unknown("preset", preset, presets)
        choices = validated(BuildOptions, (presets[preset.lower()] if preset else {}) | options)
        tables = from_logs(name, {TRAIN: log if domains is None else domains, VALID: valid, TEST: test}, choices)
    if not atomic.write(tables, folder, replace=replace):  # another build was quicker
        raise taken
    return tables.manifest["counts"]
