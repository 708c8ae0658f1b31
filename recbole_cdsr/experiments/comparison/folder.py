"""A comparison on disk. It stores each variant's settings, so that a further seed gets those of the first."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.experiments.comparison.plan import PlannedRun, Variant
from recbole_cdsr.experiments.settings import essential, plain
from recbole_cdsr.runs.folder import RunFolder, differences
from recbole_cdsr.runs.migrations import FORMAT_VERSION, migrated_settings
from recbole_cdsr.storage import exclusive, is_unused, read_versioned, write_json


class ComparisonFolder:
    kind = "comparison"

    def __init__(self, path: Path) -> None:
        self.path, self.manifest_file = path, path / f"{self.kind}.json"
        self.manifest = self._read()

    def _read(self) -> dict[str, Any]:
        if self.manifest_file.exists():
            return {"variants": {}} | read_versioned(self.manifest_file, FORMAT_VERSION, ())
        if not is_unused(self.path):
            raise CDSRError(f"{self.path} is not empty and is not a {self.kind}. Use another run_dir.")
        return {"format_version": FORMAT_VERSION, "variants": {}}

    def _runs_in(self, folder: Path) -> list[RunFolder]:
        runs = (RunFolder(path) for path in sorted((self.path / folder).glob("seed-*")))
        return [run for run in runs if run.started and run.settings_file.exists()]

    def _recorded(self, variant: Variant, dataset: str) -> dict[str, Any]:
        """Formats 1 and 2 have a variant's settings only in its runs."""
        model = variant.model.name
        if entry := self.manifest["variants"].get(dataset, {}).get(variant.name):
            try:
                settings = migrated_settings(entry["settings"], entry["model"], entry["format_version"])
                # A setting that has been taken out of the variant must not live on under its name.
                dropped = set(entry["own"]) - variant.own.keys()
            except (KeyError, TypeError, ValueError):
                raise CDSRError(f"{self.manifest_file} is damaged, at the variant '{variant.name}'.") from None
            return {key: settings[key] for key in settings if key not in dropped and entry["model"] == model}
        runs = self._runs_in(variant.folder(dataset))
        return next((run.settings for run in runs if run.manifest["model"] == model), {})

    def stored_settings(self, variant: Variant, dataset: str) -> dict[str, Any]:
        """What stands in for the variant's defaults. One that is new to the folder follows the folder's protocol."""
        return (
            self._recorded(variant, dataset)
            or (variant.twin_of and self._recorded(variant.twin_of, dataset))
            or migrated_settings({}, variant.model.name, self.manifest["format_version"])
        )

    def check_same(self, run: PlannedRun, fingerprint: str, tables: Tables) -> None:
        """Refuse a run that differs in more than its seed from those that its variant has."""
        if (same := RunFolder(self.path / run.path)).started:
            same.check_same(run.config, fingerprint)
        for other in self._runs_in(run.path.parent)[:1]:
            saved = {"model": other.manifest["model"], **other.settings, "seed": run.config["seed"]}
            if changed := differences(saved, {"model": run.config["model"], **run.config.settings}):
                raise CDSRError(f"The run in {other.path} has other settings: {changed}. Use another run_dir.")
            other.check_same_relations(run.config, tables)

    @contextmanager
    def held(self, plan: Iterable[PlannedRun] = (), check: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Keep other processes out, and record the plan's variants. The version stays the one it was begun with."""
        with exclusive(self.path):
            self.manifest = self._read()
            check()
            for run in plan:
                self.manifest["variants"].setdefault(run.config["dataset"], {})[run.variant] = {
                    "format_version": FORMAT_VERSION,
                    "model": run.config["model"],
                    "own": run.own_keys,
                    "settings": plain(
                        {key: value for key, value in essential(run.config.settings).items() if key != "seed"}
                    ),
                }
            write_json(self.manifest_file, self.manifest)
            yield
