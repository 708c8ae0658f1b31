"""Taking finished runs into a comparison, in place of training them again."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataset import relations_fingerprint
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.experiments.comparison.execution import packed, unpack
from recbole_cdsr.model.registry import is_builtin
from recbole_cdsr.runs.folder import RunFolder, differences

_FINGERPRINTS = ("data_fingerprint", "relations_fingerprint")

logger = logging.getLogger(__name__)


def _is_candidate(run: RunFolder, config: LayeredConfig) -> bool:
    wanted = {"model": config["model"], "own_model": not is_builtin(config.model_class), "dataset": config["dataset"]}
    return run.finished and wanted.items() <= run.manifest.items() and run.settings["seed"] == config["seed"]


def reuse_runs(offered: Sequence[RunFolder], wanted: Mapping[Path, LayeredConfig], data: Mapping[str, Tables]) -> None:
    """Copy to each path a finished run of the same model, data and settings, where there is one."""
    for path, config in wanted.items():
        if not (candidates := [run for run in offered if _is_candidate(run, config)]):
            continue
        tables = data[config["dataset"]]
        related = relations_fingerprint(config, tables) or None
        settings = {"data_fingerprint": tables.fingerprint(), "relations_fingerprint": related, **config.settings}
        changes = {
            run: differences({key: run.manifest.get(key) for key in _FINGERPRINTS} | run.settings, settings)
            for run in candidates
        }
        nearest = min(changes, key=lambda run: len(changes[run]))
        if changes[nearest]:
            logger.info("No run can be reused for %s. In the nearest, %s, %s.", path, nearest.path, changes[nearest])
        else:
            logger.info("Reusing %s as %s", nearest.path, path)
            unpack(packed(nearest.path), path)
