"""Gathering finished runs into groups that may be compared."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.config.periods import in_nanoseconds
from recbole_cdsr.config.settings import INCIDENTAL_SETTINGS
from recbole_cdsr.data.periods import period_targets, scored_period
from recbole_cdsr.data.splits import SplitEvents, SplitRules
from recbole_cdsr.data.targets import Targets
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.evaluation.ranks import evaluate_targets
from recbole_cdsr.experiments.report.statistics import OWN_DOMAIN_SUFFIX, Study
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.runs.folder import RunFolder, differences
from recbole_cdsr.runs.horizon import check_whole_lists
from recbole_cdsr.runs.protocol import have_same_rules
from recbole_cdsr.storage import PARTIAL_SUFFIX, PathLike

NamedRuns = list[tuple[str, RunFolder]]


def runs_under(paths: PathLike | Iterable[PathLike]) -> list[RunFolder]:
    """The runs in or under these folders, but for any whose copying was cut short."""
    found: dict[Path, RunFolder] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        manifests = sorted(file for file in path.rglob("run.json") if not file.parent.match(f".*{PARTIAL_SUFFIX}"))
        if not manifests:
            raise CDSRError(f"{path} holds no run.")
        found |= {manifest.parent.resolve(): RunFolder(manifest.parent) for manifest in manifests}
    return list(found.values())


def named_by_settings(found: list[RunFolder]) -> NamedRuns:
    """Runs that differ only in seed are one variant."""
    ignored = ("seed", "metrics", "topk", *INCIDENTAL_SETTINGS)
    runs = [(run, {key: value for key, value in run.settings.items() if key not in ignored}) for run in found]
    named = []
    for run, own in runs:
        kin = [
            other
            for peer, other in runs
            if all(peer.manifest[key] == run.manifest[key] for key in ("model", "dataset"))
        ]
        apart = [
            f"{key}={own[key]}" for key in own if key != "history" and any(other.get(key) != own[key] for other in kin)
        ]
        name = " ".join([run.manifest["model"], *apart]) + OWN_DOMAIN_SUFFIX * (own["history"] == "own_domain")
        named.append((name, run))
    by_dataset = _by_dataset(named)
    if len({frozenset(variants) for variants in by_dataset.values()}) > 1:
        raise CDSRError(f"The runs are on different data ({', '.join(by_dataset)}), with other models on each.")
    return named


def _by_dataset(runs: NamedRuns) -> dict[str, dict[str, list[RunFolder]]]:
    found: dict[str, dict[str, list[RunFolder]]] = defaultdict(lambda: defaultdict(list))
    for variant, run in runs:
        found[run.manifest["dataset"]][variant].append(run)
    return found


def check_comparable(protocols: Mapping[Any, Mapping[str, Any]]) -> None:
    """Refuse runs of one data set, keyed by name, that are not scored by the same rules on the same data."""
    (first, expected), *others = protocols.items()
    for name, protocol in others:
        if protocol.get("data") != expected.get("data"):
            raise CDSRError(f"{first} and {name} were trained on different data, and cannot share a table.")
        if not have_same_rules(protocol, expected):
            versions = expected["version"], protocol["version"]
            raise CDSRError(
                f"{first} follows evaluation protocol {versions[0]} and {name} protocol {versions[1]}. These rank from "
                "different histories or among different candidates, so their figures cannot share a table. "
                "Train the older runs again "
                f"in a new folder, or train the newer ones with {option('protocol', min(versions))}."
            )
        if changed := differences(expected, {**protocol, "version": expected["version"]}):
            raise CDSRError(f"{first} and {name} follow different protocols, and cannot share a table: {changed}.")


def _test_targets(run: RunFolder) -> tuple[SplitEvents, Targets]:
    split, horizon = run.result["protocol"]["split"], in_nanoseconds(run.settings["horizon"])
    events = SplitEvents(run.tables(), split, SplitRules.of(run.settings))
    targets = (
        period_targets(events, "test", *scored_period(split, "test", horizon)) if horizon else events.targets("test")
    )
    if not targets:
        raise CDSRError(f"The run in {run.path} has no test targets.")
    return events, targets


def target_facts(events: SplitEvents, targets: Targets) -> pd.DataFrame:
    """What the report slices by. Where targets share lists, it has a row for each list, and nothing of its items."""
    if targets.lists is not None:
        firsts = targets.take(targets.first_of_each_list)
        return _facts_of_each(events, firsts).drop(columns="popularity")
    return _facts_of_each(events, targets)


def _facts_of_each(events: SplitEvents, targets: Targets) -> pd.DataFrame:
    catalogue = events.catalogue
    domains = catalogue.item_domains[targets.items]
    previous = catalogue.item_domains[targets.visible.items[targets.history_ends - 1]]
    return pd.DataFrame(
        {
            "user": targets.users,
            "domain": domains,
            "history_length": targets.history_lengths,
            "popularity": events.popularity[targets.items],
            "after_other_domain": np.where(targets.history_lengths > 0, previous != domains, np.nan),
            "is_newcomer": targets.are_of_newcomers,
        }
    )


def _test_ranks(run: RunFolder, mode: str, count: int, model: type[CDSRModel] | None) -> np.ndarray:
    if mode != run.result["protocol"]["mode"]:
        pipeline = run.load(model, {"eval_args.mode": mode})
        check_whole_lists(pipeline.config)
        return evaluate_targets(pipeline, pipeline.dataset.targets("test")).ranks
    if len(ranks := run.ranks("test")) != count or not (ranks >= 1).all():
        raise CDSRError(f"{run.ranks_file} is damaged: it does not have a rank for each test target.")
    return ranks


def _model_class(run: RunFolder, model: type[CDSRModel] | None) -> type[CDSRModel]:
    """A user's own class that is not at hand is taken for an ordinary model."""
    return model or (CDSRModel if run.manifest["own_model"] else run.model_class(None))


def gather(runs: NamedRuns, modes: Sequence[str] | None, models: Mapping[str, type[CDSRModel]]) -> list[Study]:
    """A study for each data set and mode. Runs are scored again for a mode that is not their own."""
    studies = []
    for dataset, variants in _by_dataset(runs).items():
        members = [run for seeds in variants.values() for run in seeds]
        check_comparable(
            {run.path: {"data": run.manifest["data_fingerprint"], **run.result["protocol"]} for run in members}
        )
        for variant, seeds in variants.items():
            if len({run.settings["seed"] for run in seeds}) < len(seeds):
                raise CDSRError(
                    f"Two runs of {variant} have the same seed: {', '.join(str(run.path) for run in seeds)}."
                )
        first, (events, targets) = members[0], _test_targets(members[0])
        facts = target_facts(events, targets)
        results = {variant: [run.result for run in seeds] for variant, seeds in variants.items()}
        firsts = {variant: seeds[0] for variant, seeds in variants.items()}
        classes = {variant: _model_class(run, models.get(run.manifest["model"])) for variant, run in firsts.items()}
        traits: dict[str, Any] = {
            "lists": targets.lists,
            "is_cold_start": "cold_start" in events.tables.manifest and first.result["protocol"]["split"] == "given",
            "seedless": frozenset(variant for variant, model in classes.items() if not model.depends_on_seed),
            "reconstructed": frozenset(variant for variant, model in classes.items() if model.reconstructed),
            "valid_metrics": {variant: run.settings["valid_metric"] for variant, run in firsts.items()},
        }
        for mode in modes or [first.result["protocol"]["mode"]]:
            ranks = {
                variant: np.stack(
                    [_test_ranks(run, mode, len(targets), models.get(run.manifest["model"])) for run in seeds]
                )
                for variant, seeds in variants.items()
            }
            protocol = first.result["protocol"] | {"mode": mode}
            description, domains = first.result["description"], first.manifest["domains"]
            studies.append(Study(dataset, description, protocol, domains, facts, ranks, results, **traits))
    return studies
