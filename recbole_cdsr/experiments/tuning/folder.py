"""A sweep on disk. It is plain JSON, where Tune's own state is pickles that a later Ray may not open."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
from torch import Tensor

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.experiments.settings import plain
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.runs.folder import differences
from recbole_cdsr.runs.migrations import FORMAT_VERSION, migrated_settings
from recbole_cdsr.runs.weights import deserialised
from recbole_cdsr.storage import is_unused, read_json, read_versioned, replacing, write_json

Trial = dict[str, Any]
# The other keys of sweep.json are the settings that all trials share.
_DESCRIPTION = ("model", "dataset", "data_fingerprint", "space", "search", "trials", "grace_epochs")


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


class SweepFolder:
    """A trial is `finished`, `stopped` (by ASHA) or `failed`. Only the best finished one's weights are kept."""

    def __init__(self, path: Path) -> None:
        self.path, self.manifest_file, self.trials_dir = path, path / "sweep.json", path / "trials"
        self.trials: list[Trial] = []

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The stored sweep's description and its settings in today's terms. Both are empty in an unused folder."""
        if not self.manifest_file.exists():
            if not is_unused(self.path):
                raise CDSRError(f"{self.path} is not empty and is not a sweep. Use another run_dir.")
            return {}, {}
        settings = read_versioned(self.manifest_file, FORMAT_VERSION, _DESCRIPTION)
        if settings.pop("sha256", None) not in (None, _checksum(settings)):  # recorded since format 3
            raise CDSRError(
                f"{self.manifest_file} is damaged or was edited. A sweep resumes with the settings that it began with. "
                "Undo the change, or use another run_dir for a new sweep."
            )
        version, description = settings.pop("format_version"), {key: settings.pop(key) for key in _DESCRIPTION}
        return description, migrated_settings(settings, description["model"], version)

    def check_same(self, wanted: dict[str, Any]) -> None:
        description, settings = self.stored()
        saved = description | settings
        if saved and (changed := differences({key: saved.get(key) for key in wanted}, plain(wanted))):
            raise CDSRError(f"{self.path} holds another sweep: {changed}. Use another run_dir.")

    def start(self, description: dict[str, Any]) -> None:
        """Record a new sweep, or check that this is the stored one and read its trials."""
        self.check_same(description)
        if not self.manifest_file.exists():
            content = {"format_version": FORMAT_VERSION, **plain(description)}
            write_json(self.manifest_file, content | {"sha256": _checksum(content)})
        self.trials_dir.mkdir(exist_ok=True)
        self.trials = [read_json(path) for path in sorted(self.trials_dir.glob("[0-9]*.json"))]

    def forget_failures(self) -> None:
        for trial in [trial for trial in self.trials if trial["status"] == "failed"]:
            self._file(trial, ".json").unlink()
            self.trials.remove(trial)

    @property
    def winner(self) -> Trial | None:
        finished = [trial for trial in self.trials if trial["status"] == "finished"]
        return max(finished, key=lambda trial: trial["score"], default=None)

    def weights_file(self, trial: Trial) -> Path:
        return self._file(trial, ".safetensors")

    def weights(self, trial: Trial, model: type[CDSRModel]) -> dict[str, Tensor]:
        try:
            content = self.weights_file(trial).read_bytes()
            if trial.get("weights_sha256") not in (None, hashlib.sha256(content).hexdigest()):
                raise OSError("it does not match its trial's checksum")
            return deserialised(content, model)
        except (OSError, safetensors.SafetensorError) as error:
            raise CDSRError(f"{self.weights_file(trial)} is damaged: {error}") from None

    def add(self, trial: Trial, weights: bytes | None) -> None:
        trial["trial"] = 1 + max((other["trial"] for other in self.trials), default=0)
        former = self.winner
        self.trials.append(trial)
        if weights is not None and self.winner is trial:
            trial["weights_sha256"] = hashlib.sha256(weights).hexdigest()
            with replacing(self.weights_file(trial)) as scratch:
                scratch.write_bytes(weights)
        write_json(self._file(trial, ".json"), trial)
        if former and self.winner is trial:
            self.weights_file(former).unlink(missing_ok=True)

    def _file(self, trial: Trial, suffix: str) -> Path:
        return self.trials_dir / f"{trial['trial']:05}{suffix}"
