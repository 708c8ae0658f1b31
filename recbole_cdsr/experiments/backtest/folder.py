"""A backtest on disk: a comparison's folder, with a replay in place of each run."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.experiments.backtest.schedule import Schedule
from recbole_cdsr.experiments.comparison.folder import ComparisonFolder
from recbole_cdsr.experiments.comparison.plan import PlannedRun
from recbole_cdsr.experiments.settings import essential, plain
from recbole_cdsr.runs.folder import RunFolder, differences
from recbole_cdsr.runs.migrations import FORMAT_VERSION, migrated_result, migrated_settings
from recbole_cdsr.storage import PARTIAL_SUFFIX, read_versioned, write_json, write_table


class ReplayFolder:
    """One variant and seed. Step 0 trains, step 1 learns the validation period, and step p + 1 is period p.

    A step counts as done once replay.json lists it.
    """

    def __init__(self, path: Path, schedule: Schedule) -> None:
        self.path, self.manifest_file, self.step_count = path, path / "replay.json", len(schedule.edges)
        self.manifest: dict[str, Any] = {}
        if self.manifest_file.exists():
            self.manifest = read_versioned(self.manifest_file, FORMAT_VERSION, ("model", "settings", "steps"))

    @property
    def steps(self) -> list[dict[str, Any]]:
        return self.manifest.get("steps", [])

    @property
    def first_result(self) -> dict[str, Any]:
        return migrated_result(self.steps[0], self.manifest["format_version"])

    @property
    def finished(self) -> bool:
        return len(self.steps) == self.step_count and not self.leftovers()

    def leftovers(self) -> list[Path]:
        """The runs before the latest. A kill may also have left a later one, whose ranks were not saved."""
        runs = [*self.path.glob("run*"), *self.path.glob(f".run*{PARTIAL_SUFFIX}")]
        return [path for path in runs if path != self.run_after(len(self.steps) - 1).path]

    def run_after(self, step: int) -> RunFolder:
        return RunFolder(self.path / ("run" if step == self.step_count - 1 else f"run-{step}"))

    def _ranks_file(self, period: int) -> Path:
        return self.path / "ranks" / f"{period:04}.parquet"

    def start(self, config: LayeredConfig) -> None:
        if not self.manifest:
            settings = plain(essential(config.settings))
            self.manifest = {"format_version": FORMAT_VERSION, "model": config["model"], "settings": settings}
            self.manifest["steps"] = []
            write_json(self.manifest_file, self.manifest)

    def add_step(self, record: dict[str, Any], ranks: pd.DataFrame | None = None) -> None:
        if ranks is not None:
            write_table([ranks], file := self._ranks_file(len(self.steps) - 1))
            record = record | {"ranks_sha256": hashlib.sha256(file.read_bytes()).hexdigest()}
        self.steps.append(record)
        write_json(self.manifest_file, self.manifest)

    def ranks(self, period: int) -> pd.DataFrame:
        """In the order of the data set's events. `refreshed_rank` is NaN where it was not stored."""
        file = self._ranks_file(period)
        content = file.read_bytes() if file.exists() else b""
        if hashlib.sha256(content).hexdigest() != self.steps[period + 1].get("ranks_sha256"):
            raise CDSRError(f"{file} is damaged or missing. Delete {self.path} to have it replayed.")
        return pd.read_parquet(io.BytesIO(content)).reindex(columns=["rank", "refreshed_rank"])

    def check_same(self, config: LayeredConfig) -> None:
        """But for the seed."""
        if not self.manifest:
            return
        model = self.manifest["model"]
        settings = migrated_settings(self.manifest["settings"], model, self.manifest["format_version"])
        saved = {"model": model, **settings, "seed": config["seed"]}
        if changed := differences(saved, {"model": config["model"], **plain(config.settings)}):
            raise CDSRError(f"The replay in {self.path} has other settings: {changed}. Use another run_dir.")


class BacktestFolder(ComparisonFolder):
    kind = "backtest"

    @property
    def mode(self) -> str:
        return self.manifest.get("mode", "full")

    @property
    def end(self) -> str | None:
        """Of the backtest that is here, if there is one."""
        return self.manifest["edges"][-1] if "edges" in self.manifest else None

    @contextmanager
    def held_for(self, plan: list[PlannedRun], schedule: Schedule, shared: dict[str, Any]) -> Iterator[None]:
        """Refuse whatever differs from the backtest that is here. `shared` is what holds for every variant."""
        shared = shared | {"update_epochs": schedule.update_epochs, "edges": schedule.moments}

        def check() -> None:
            self._check_shared(shared)
            for run in plan:
                for seed in sorted((self.path / run.path.parent).glob("seed-*")):
                    ReplayFolder(seed, schedule).check_same(run.config)
            self.manifest |= shared

        with self.held(plan, check):
            yield

    def _check_shared(self, wanted: dict[str, Any]) -> None:
        saved, advice = {key: self.manifest.get(key, value) for key, value in wanted.items()}, "Use another run_dir."
        if saved["dataset"] == wanted["dataset"] and saved["data_fingerprint"] != wanted["data_fingerprint"]:
            raise CDSRError(
                f"The data set '{wanted['dataset']}' has changed since the backtest in {self.path} started. {advice}"
            )
        if changed := differences(_in_brief(saved), _in_brief(wanted)):
            raise CDSRError(f"The backtest in {self.path} has other settings: {changed}. {advice}")


def _in_brief(shared: dict[str, Any]) -> dict[str, Any]:
    edges = shared["edges"]
    named = {"the validation period's start": edges[0], "start": edges[1], "end": edges[-1]}
    return {key: value for key, value in shared.items() if key not in ("edges", "data_fingerprint")} | named
