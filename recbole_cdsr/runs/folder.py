"""A run on disk. It holds its own copy of the events, so it needs nothing else."""

import hashlib
import json
import platform
from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import safetensors.numpy

from recbole_cdsr import __version__
from recbole_cdsr.config.configurator import LayeredConfig, layered
from recbole_cdsr.config.settings import INCIDENTAL_SETTINGS
from recbole_cdsr.data.dataset import CDSRDataset, relations_fingerprint
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.datasets.atomic import Relations, Tables
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.ingest.ids import domain_numbers
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.registry import ModelRef, builtin_model, find_model, is_builtin, name_in_settings
from recbole_cdsr.runs.assembly import UnfitWeights, assembled
from recbole_cdsr.runs.migrations import FORMAT_VERSION, migrated_settings
from recbole_cdsr.runs.protocol import protocol_of
from recbole_cdsr.signals.live import SignalState
from recbole_cdsr.storage import PathLike, read_json, read_versioned, read_yaml, replacing, write_json, write_yaml


def differences(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """The settings that differ, in words. Empty if there are none."""
    keys = [key for key in {**saved, **wanted} if key not in INCIDENTAL_SETTINGS and saved.get(key) != wanted.get(key)]
    return "; ".join(f"{key} was {saved.get(key)!r} and is now {wanted.get(key)!r}" for key in keys)


def _checksum(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()


def _training_checksum(settings: Mapping[str, Any]) -> str:
    return _checksum({key: value for key, value in settings.items() if key not in INCIDENTAL_SETTINGS})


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
        return read_versioned(self.manifest_file, FORMAT_VERSION, keys)

    @cached_property
    def result(self) -> dict[str, Any]:
        if self.manifest and not self.finished:
            raise CDSRError(
                f"The run in {self.path} has not finished. Resume it: recbole-cdsr train --run_dir={self.path}"
            )
        result = read_json(self.result_file)
        return result | {
            "protocol": {**result.get("protocol", {}), "version": result.get("protocol", {}).get("version", 1)}
        }

    @property
    def epochs_from_nothing(self) -> int:
        """The epoch that was kept, by this run or by the first of those that it updates."""
        return self.result.get("update", {}).get("epochs_from_nothing", self.result["best_epoch"])

    @property
    def seen_rule(self) -> bool | dict[str, bool] | None:
        """As the run recorded it. Before format 3 that was only once it had finished."""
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
        if self.finished and _checksum(stored) != self.result.get("settings_sha256"):
            raise CDSRError(f"{self.settings_file} is damaged or was edited: it does not match result.json.")
        if not self.finished and not self._began_with(stored):
            raise CDSRError(
                f"{self.settings_file} is damaged or was edited: it does not match run.json. A run resumes with the "
                "settings that it began with. Undo the change, or use another run_dir for a new run."
            )
        return stored

    def _began_with(self, settings: Mapping[str, Any]) -> bool:
        """Before format 3 there is no record of that."""
        return self.manifest.get("settings_sha256") in (None, _training_checksum(settings))

    @property
    def settings(self) -> dict[str, Any]:
        own = {key: value for key, value in self._stored_settings.items() if key not in ("model", "dataset")}
        return migrated_settings(deepcopy(own), self.manifest["model"], self.manifest["format_version"])

    def settings_checksum(self) -> str:
        return _checksum(self._stored_settings)

    def start(self, config: LayeredConfig, dataset: CDSRDataset, inherited: SignalState | None = None) -> None:
        """Record a new run, or check that an interrupted one is the same run. Each step can be repeated."""
        tables, fingerprint = dataset.tables, dataset.tables.fingerprint()
        name, related = name_in_settings(config.model_class), relations_fingerprint(config, tables)
        settings = {"model": name, "dataset": config["dataset"], **config.settings, "run_dir": None}
        if self.started:
            self.check_same(config, fingerprint)
            self.check_same_relations(config, tables)
            dataset.exclude_seen = dataset.seen_rule(
                config["exclude_seen"] if self.seen_rule is None else self.seen_rule
            )
        else:
            libraries = {name: version(name) for name in ("recbole", "torch", "numpy", "pandas")}
            manifest = {
                "format_version": FORMAT_VERSION,
                "model": config["model"],
                "own_model": not is_builtin(config.model_class),
                "dataset": config["dataset"],
                "data_fingerprint": fingerprint,
                "settings_sha256": _training_checksum(settings),
                "domains": tables.domains,
                "data": tables.manifest,
                "exclude_seen": protocol_of(config, dataset)["exclude_seen"],
                "versions": {"recbole-cdsr": __version__, "python": platform.python_version(), **libraries},
            }
            manifest |= {"relations_fingerprint": related} if related else {}
            write_json(self.manifest_file, manifest | ({"signals": inherited.as_json()} if inherited else {}))
        if not self.settings_file.exists():
            if not self._began_with(settings):
                raise CDSRError(
                    f"{self.settings_file} is missing, and the run began with other settings than these. "
                    "Repeat its command, or use another run_dir for a new run."
                )
            write_yaml(self.settings_file, settings)
            self._stored_settings = settings
        (self.path / "data").mkdir(exist_ok=True)
        frames = {
            "users": tables.users.to_frame(index=False, name="user_id"),
            "items": tables.items,
            "events": tables.events,
        }
        if related and tables.relations:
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

    def save_unlearned(self, events: np.ndarray) -> str:
        return _save(self.unlearned_file, safetensors.numpy.save({"events": events}))

    @property
    def unlearned(self) -> np.ndarray:
        """The rows of the events that an update took in without training on them."""
        checksum = self.result.get("unlearned_sha256")
        return (
            safetensors.numpy.load(_checked(self.unlearned_file, checksum))["events"] if checksum else np.empty(0, int)
        )

    def save_text(self, text: ItemText) -> str:
        return _save(self.text_file, text.serialised())

    def save_signal_state(self, state: SignalState) -> str:
        return _save(self.signals_file, json.dumps(state.as_json()).encode())

    @property
    def signal_state(self) -> SignalState | None:
        checksum = self.result.get("signals_sha256")
        return SignalState.from_json(json.loads(_checked(self.signals_file, checksum))) if checksum else None

    @property
    def inherited_signal_state(self) -> SignalState | None:
        """It is in run.json, so that a refit that is resumed still has it."""
        try:
            return SignalState.from_json(self.manifest["signals"]) if "signals" in self.manifest else None
        except ValueError:
            raise CDSRError(f"{self.manifest_file} is damaged: its signals cannot be read.") from None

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
        recorded = self.result.get("ranks_sha256")  # since format 3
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

    def load(self, model: ModelRef | None, overrides: Mapping[str, Any], serving: bool = False) -> Scorer:
        """The trained model with its data, ready to score."""
        checksum = self.result.get("weights_sha256")
        rule = self._seen_rule_with(overrides.get("exclude_seen", self.seen_rule))
        config = self.config(model, {"use_gpu": True, **overrides, "exclude_seen": rule})
        if isinstance(config["eval_args"]["split"], dict) and config["protocol"] != self.settings["protocol"]:
            raise CDSRError(
                f"The run in {self.path} has a time split, where the two protocols give a model different items to "
                f"train on. Train it again with {option('protocol', config['protocol'])}."
            )
        text_checksum = self.result.get("text_sha256")
        text = ItemText.deserialised(_checked(self.text_file, text_checksum)) if text_checksum else None
        parts = self.tables(), _checked(self.weights_file, checksum), self.signal_state, text
        try:
            return assembled(config, *parts, serving=serving)
        except UnfitWeights as error:
            raise CDSRError(f"The weights in {self.path} do not fit its config.yaml or its model: {error}") from None
