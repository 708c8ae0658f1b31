"""A run on disk. It holds its own copy of the events, so it needs nothing else."""

import hashlib
import json
from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import safetensors.numpy

from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.config.settings import INCIDENTAL_SETTINGS
from recbole_cdsr.data.dataset import CDSRDataset, SeenRule, relations_fingerprint
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.datasets.atomic import Relations, Tables
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.ids import domain_numbers
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.registry import ModelRef, builtin_model, find_model, name_in_settings
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.sources.network import TrainedOn
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.runs.assembly import RunParts, UnfitWeights
from recbole_cdsr.runs.manifest import Inheritance, checksum_of, new_manifest, training_checksum
from recbole_cdsr.runs.migrations import (
    FORMAT_VERSION,
    migrated_manifest,
    migrated_result,
    migrated_settings,
    migrated_signals,
)
from recbole_cdsr.storage import PathLike, read_json, read_versioned, read_yaml, replacing, write_json, write_yaml


def differences(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """The settings that differ, in words. Empty if there are none."""
    keys = [key for key in {**saved, **wanted} if key not in INCIDENTAL_SETTINGS and saved.get(key) != wanted.get(key)]
    return "; ".join(f"{key} was {saved.get(key)!r} and is now {wanted.get(key)!r}" for key in keys)


def _save(path: Path, content: bytes) -> str:
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return hashlib.sha256(content).hexdigest()


def _checked(path: Path, checksum: str | None) -> bytes:
    try:
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != checksum:
            raise OSError("it does not match the checksum in result.json")
    except OSError as error:
        raise CDSRError(f"{path} is damaged: {error}") from None
    return content


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.manifest_file, self.settings_file = self.path / "run.json", self.path / "config.yaml"
        self.weights_file, self.checkpoint_file = self.path / "weights.safetensors", self.path / "checkpoint.pt"
        self.result_file, self.ranks_file = self.path / "result.json", self.path / "ranks.csv"
        self.text_file, self.unlearned_file = self.path / "text.safetensors", self.path / "unlearned.safetensors"
        self.signals_file, self.vectors_file = self.path / "signals.json", self.path / "data" / "vectors.safetensors"

    @property
    def table_files(self) -> list[Path]:
        return [self.ranks_file, *self.path.glob("data/*")]

    @property
    def started(self) -> bool:
        return self.manifest_file.exists()

    @property
    def finished(self) -> bool:
        return self.result_file.exists()

    @cached_property
    def manifest(self) -> dict[str, Any]:
        if not self.started:
            raise CDSRError(f"{self.path} is not a run folder: it has no {self.manifest_file.name}.")
        keys = ("model", "own_model", "dataset", "data_fingerprint", "domains", "data")
        return migrated_manifest(read_versioned(self.manifest_file, FORMAT_VERSION, keys))

    @cached_property
    def result(self) -> dict[str, Any]:
        if self.manifest and not self.finished:
            raise CDSRError(
                f"The run in {self.path} has not finished. Resume it: recbole-cdsr train --run_dir={self.path}"
            )
        return migrated_result(read_json(self.result_file), self.manifest["format_version"])

    @property
    def epochs_from_nothing(self) -> int:
        """The epoch that was kept, by this run or by the first of those that it updates."""
        return self.result.get("update", {}).get("epochs_from_nothing", self.result["best_epoch"])

    @property
    def seen_rule(self) -> SeenRule | None:
        """As the run recorded it, whether it was chosen or derived."""
        return (self.result["protocol"] if self.finished else self.manifest).get("exclude_seen")

    def _seen_rule_with(self, chosen: Any) -> Any:
        """A choice for some domains leaves the others as the run recorded them."""
        recorded, domains = self.seen_rule, self.manifest["domains"]
        if not isinstance(chosen, dict) or recorded is None:
            return chosen
        named = (domains[number] for number in domain_numbers(map(str, chosen), domains))
        rules = recorded if isinstance(recorded, dict) else dict.fromkeys(domains, recorded)
        return rules | dict(zip(named, chosen.values(), strict=True))

    @cached_property
    def _stored_settings(self) -> dict[str, Any]:
        stored = read_yaml(self.settings_file)
        # A file that is cut short is still YAML, and defaults would stand in for what it lost.
        if self.finished and checksum_of(stored) != self.result.get("settings_sha256"):
            raise CDSRError(f"{self.settings_file} is damaged or was edited: it does not match result.json.")
        if not self.finished and not self._began_with(stored):
            raise CDSRError(
                f"{self.settings_file} is damaged or was edited: it does not match run.json. A run resumes with the "
                "settings that it began with. Undo the change, or use another run_dir for a new run."
            )
        return stored

    def _began_with(self, settings: Mapping[str, Any]) -> bool:
        return self.manifest["settings_sha256"] in (None, training_checksum(settings))

    @property
    def settings(self) -> dict[str, Any]:
        own = {key: value for key, value in self._stored_settings.items() if key not in ("model", "dataset")}
        return migrated_settings(deepcopy(own), self.manifest["model"], self.manifest["format_version"])

    def settings_checksum(self) -> str:
        return checksum_of(self._stored_settings)

    def start(self, config: LayeredConfig, dataset: CDSRDataset, inheritance: Inheritance | None = None) -> None:
        """Record a new run, or check that an interrupted one is the same run. Each step can be repeated."""
        name = name_in_settings(config.model_class)
        settings = {"model": name, "dataset": config["dataset"], **config.settings, "run_dir": None}
        if self.started:
            self.check_same(config, dataset.tables.fingerprint())
            self.check_same_relations(config, dataset.tables)
        else:
            write_json(self.manifest_file, new_manifest(config, dataset, settings, inheritance))
        if not self.settings_file.exists():
            if not self._began_with(settings):
                raise CDSRError(
                    f"{self.settings_file} is missing, and the run began with other settings than these. "
                    "Repeat its command, or use another run_dir for a new run."
                )
            write_yaml(self.settings_file, settings)
        self._save_tables(dataset.tables)

    def _save_tables(self, tables: Tables) -> None:
        (self.path / "data").mkdir(exist_ok=True)
        frames = {
            "users": tables.users.to_frame(index=False, name="user_id"),
            "items": tables.items,
            "events": tables.events,
        }
        if self.manifest.get("relations_fingerprint") and tables.relations:
            frames |= {"triples": tables.relations.triples, "links": tables.relations.links}
        for name, frame in frames.items():
            with replacing(self.path / "data" / f"{name}.parquet") as scratch:
                frame.to_parquet(scratch, compression="zstd")
        if tables.vectors is not None:
            _save(self.vectors_file, safetensors.numpy.save({"vectors": tables.vectors}))

    def check_same(self, config: LayeredConfig, fingerprint: str) -> None:
        advice = "Use another run_dir for a new run."
        saved = {key: self.manifest[key] for key in ("model", "dataset")}
        saved |= self.settings if self.settings_file.exists() else config.settings
        if changed := differences(saved, {"model": config["model"], "dataset": config["dataset"], **config.settings}):
            raise CDSRError(f"The run in {self.path} has other settings: {changed}. {advice}")
        if fingerprint != self.manifest["data_fingerprint"]:
            raise CDSRError(
                f"The data set '{config['dataset']}' has changed since the run in {self.path} started: its events or "
                f"items differ, so the saved weights no longer fit its ids. {advice}"
            )

    def check_same_relations(self, config: LayeredConfig, tables: Tables) -> None:
        if relations_fingerprint(config, tables) != self.manifest.get("relations_fingerprint", ""):
            raise CDSRError(
                f"The .kg or .link file of '{config['dataset']}' has changed since the run in {self.path} started. "
                "Use another run_dir for a new run."
            )

    def save_weights(self, content: bytes) -> str:
        return _save(self.weights_file, content)

    def save_unlearned(self, events: np.ndarray, trained_on: TrainedOn) -> str:
        arrays = {"events": events, "trained_items": trained_on.items, "trained_until": np.array([trained_on.until])}
        return _save(self.unlearned_file, safetensors.numpy.save(arrays))

    @cached_property
    def _unlearned(self) -> dict[str, np.ndarray]:
        checksum = self.result.get("unlearned_sha256")
        return safetensors.numpy.load(_checked(self.unlearned_file, checksum)) if checksum else {}

    @property
    def unlearned_events(self) -> np.ndarray:
        """The rows of the events that an update took in without training on them."""
        return self._unlearned.get("events", np.empty(0, int))

    @property
    def trained_on(self) -> TrainedOn | None:
        """None where the weights have seen all the training events."""
        if "trained_items" not in self._unlearned:
            return None
        return TrainedOn(self._unlearned["trained_items"], int(self._unlearned["trained_until"][0]))

    def save_text(self, text: ItemText) -> str:
        return _save(self.text_file, text.serialised())

    def save_signal_state(self, state: SignalState) -> str:
        return _save(self.signals_file, json.dumps(state.as_json()).encode())

    @property
    def signal_state(self) -> SignalState | None:
        checksum = self.result.get("signals_sha256")
        return self._signals_from(json.loads(_checked(self.signals_file, checksum))) if checksum else None

    def _signals_from(self, stored: dict[str, Any]) -> SignalState:
        return SignalState.from_json(migrated_signals(stored, self.manifest["format_version"]))

    @property
    def inheritance(self) -> Inheritance | None:
        """None unless the run is a refit."""
        manifest = self.manifest
        if manifest["refit_of"] is None:
            return None
        try:
            signals = self._signals_from(manifest["signals"]) if "signals" in manifest else None
        except (ValueError, KeyError, TypeError):
            raise CDSRError(f"{self.manifest_file} is damaged: its signals cannot be read.") from None
        old_rule, weights_fit = manifest.get("exclude_seen_before"), manifest.get("signals_fit", True)
        return Inheritance(manifest["refit_of"], old_rule, signals, weights_fit)

    def tables(self) -> Tables:
        manifest = self.manifest
        try:
            users, items, events = (
                pd.read_parquet(self.path / "data" / f"{name}.parquet") for name in ("users", "items", "events")
            )
            vectors = safetensors.numpy.load_file(self.vectors_file)["vectors"] if self.vectors_file.exists() else None
            tables = Tables(manifest["domains"], pd.Index(users["user_id"]), items, events, manifest["data"], vectors)
            if related := manifest.get("relations_fingerprint"):
                frames = (pd.read_parquet(self.path / "data" / f"{name}.parquet") for name in ("triples", "links"))
                tables.relations = Relations(*frames)
            found = tables.fingerprint(), tables.relations and tables.relations.fingerprint
            if found != (manifest["data_fingerprint"], related):
                raise ValueError("it does not match the fingerprint in run.json")
        except (OSError, ValueError, KeyError, pa.ArrowException, safetensors.SafetensorError) as error:
            raise CDSRError(f"{self.path / 'data'} is damaged: {error}") from None
        return tables

    def ranks_checksum(self) -> str:
        return hashlib.sha256(self.ranks_file.read_bytes()).hexdigest()

    def ranks(self, split: str) -> np.ndarray:
        """The split's ranks, in the order of its targets."""
        recorded = self.result.get("ranks_sha256")
        try:
            if recorded and recorded != self.ranks_checksum():
                raise ValueError("it does not match the checksum in result.json")
            table = pd.read_csv(self.ranks_file, usecols=["split", "rank"], dtype={"rank": float})
        except (OSError, ValueError) as error:
            raise CDSRError(f"{self.ranks_file} is damaged: {error}") from None
        return table["rank"][table["split"] == split].to_numpy()

    def model_class(self, model: ModelRef | None) -> type[CDSRModel]:
        """A folder only names its model. Code of the user's own is imported only when the user names it."""
        name = self.manifest["model"]
        if model is None and self.manifest["own_model"]:
            raise CDSRError(f"The run in {self.path} is of your own model, {name}. Name its file with --model.")
        found = builtin_model(str(name)) if model is None else find_model(model)
        if found.name != name:
            raise CDSRError(f"The run in {self.path} is of {name}, not {found.name}.")
        return found

    def config(self, model: ModelRef | None, overrides: Mapping[str, Any]) -> LayeredConfig:
        return LayeredConfig(self.model_class(model), self.manifest["dataset"], layered(self.settings, overrides))

    def load(self, model: ModelRef | None, overrides: Mapping[str, Any], serving: bool = False) -> Pipeline:
        """The trained model with its data, ready to score."""
        result = self.result
        config = self.config(model, {"use_gpu": True, **overrides})
        rule = self._seen_rule_with(config["exclude_seen"]) if "exclude_seen" in overrides else self.seen_rule
        tables = self.tables()
        if "protocol" in overrides:
            self._check_same_training(config, tables)
        text_checksum = result.get("text_sha256")
        text = ItemText.deserialised(_checked(self.text_file, text_checksum)) if text_checksum else None
        weights = _checked(self.weights_file, result.get("weights_sha256"))
        try:
            return RunParts(tables, weights, rule, self.signal_state, text, self.trained_on).assembled(config, serving)
        except UnfitWeights as error:
            raise CDSRError(f"The weights in {self.path} do not fit its config.yaml or its model: {error}") from None

    def _check_same_training(self, config: LayeredConfig, tables: Tables) -> None:
        """Refuse a protocol under which the model would have trained on other events or items."""
        stored = CDSRDataset(self.config(config.model_class, {"use_gpu": False}), tables)
        wanted = CDSRDataset(config, tables)
        if stored.in_time != wanted.in_time:
            cause = "has a time split, where the two protocols give a model different items to train on"
        elif not np.array_equal(stored.trains, wanted.trains):
            cause = "is split by leave-one-out, where the two protocols hold out different lines of an order"
        else:
            return
        raise CDSRError(
            f"The run in {self.path} {cause}. Train it again with {option('protocol', config['protocol'])}."
        )
