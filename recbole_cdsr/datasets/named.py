"""The data sets that need no building: ABXI's three benchmarks, and the demo."""

import hashlib
import json
import logging
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.config.properties import PROPERTIES, shipped
from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.demo import DEMO_USERS, generate_demo
from recbole_cdsr.datasets.recbole_folder import EXAMPLE, has_atomic_files, has_only_split_files, read_atomic_files
from recbole_cdsr.errors import CDSRError, unknown
from recbole_cdsr.storage import is_unused, read_yaml

MIRROR_VARIABLE = "RECBOLE_CDSR_MIRROR"
SOURCES = read_yaml(PROPERTIES / "sources.yaml")
RETRY_SECONDS = (0.5, 2, 5)
NAMED = ("demo", *SOURCES["datasets"])

logger = logging.getLogger(__name__)


def require_known(name: str, data_path: Path) -> None:
    atomic.check_name(name)
    if name in NAMED or atomic.exists(data_path / name) or has_atomic_files(name, data_path):
        return
    if (data_path / name).is_dir():
        raise CDSRError(
            f"{data_path / name} has neither {atomic.MANIFEST} nor {name}.inter, so it is not a data set. "
            "Make one from its files with `recbole-cdsr build`."
        )
    found = [path.name for path in sorted(data_path.glob("[!.]*")) if any(path.glob("*.inter"))]
    advice = f"Others are made by `recbole-cdsr build`, and looked for in {data_path}."
    raise unknown("data set", name, [*NAMED, EXAMPLE, *found], advice)


def dataset_settings(name: str, data_path: Path) -> dict[str, Any]:
    """The protocol that a data set comes with."""
    require_known(name, data_path)
    if name in NAMED:
        return shipped("dataset", f"{name}.yaml")
    if atomic.exists(data_path / name):
        return atomic.stored_settings(data_path / name)
    return {"eval_args": {"split": "given"}} if has_only_split_files(name, data_path) else {}


def is_recbole_folder(name: str, data_path: Path) -> bool:
    """Whether a known data set is a folder of atomic files that no build wrote."""
    return name not in NAMED and not atomic.exists(data_path / name)


def open_dataset(name: str, data_path: Path, reading: Mapping[str, Any] | None = None) -> atomic.Tables:
    """Read a data set, making a named one first if this is its first use.

    `reading` may hold RecBole's settings for reading. They apply to a folder of atomic files that no build wrote.
    """
    require_known(name, data_path)
    folder = data_path / name
    if is_recbole_folder(name, data_path):
        return read_atomic_files(name, data_path, reading or {})
    if not atomic.exists(folder):
        if not is_unused(folder):
            raise CDSRError(f"{folder} holds other files. Move them, or choose another data_path.")
        atomic.write(generate_demo() if name == "demo" else _download_benchmark(name, data_path), folder)
    tables = atomic.read(folder)
    # An early copy has no checksums and no count of its events. But a whole one has all its users and items.
    unchecked = name in NAMED and atomic.CHECKSUMS not in atomic.read_manifest(folder)
    fewest_users = DEMO_USERS if name == "demo" else 0
    if unchecked and (tables.events["item"].nunique() < len(tables.items) or len(tables.users) < fewest_users):
        raise atomic.damaged(atomic.atomic_file(folder, ".inter"), "events are missing")
    return tables


def _checksum(content: bytes, algorithm: str) -> str:
    if algorithm == "git":
        return "git:" + hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    return "sha256:" + hashlib.sha256(content).hexdigest()


def _fetch(relative: str, checksum: str, scratch: Path) -> bytes:
    mirror = os.environ.get(MIRROR_VARIABLE)
    location = f"{mirror.rstrip('/')}/abxi/{relative}" if mirror else f"{SOURCES['url']}/{relative}"

    def checked(path: Path) -> bytes:
        if _checksum(content := path.read_bytes(), checksum.split(":")[0]) != checksum:
            raise OSError(f"{location} does not have the expected checksum, {checksum}")
        return content

    def download() -> bytes:
        import pooch  # slow to import

        logger.info("Downloading %s", location)
        pooch.HTTPDownloader(timeout=30)(location, str(scratch), None)
        return checked(scratch)

    if not location.startswith(("http://", "https://")):
        return checked(Path(location.removeprefix("file://")).expanduser())
    for pause in RETRY_SECONDS:
        try:
            return download()
        except OSError as error:
            status = getattr(getattr(error, "response", None), "status_code", 0)
            if 400 <= status < 500 and status not in (408, 429):  # the server's answer will not change
                raise
            logger.warning("The download failed, and is tried again: %s", error)
            time.sleep(pause)
    return download()


def _download_benchmark(name: str, data_path: Path) -> atomic.Tables:
    source = SOURCES["datasets"][name]
    data_path.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=data_path, prefix=".download-") as scratch:
            sequences, item_map, user_map = (
                _fetch(relative, checksum, Path(scratch, "file")) for relative, checksum in source["files"].items()
            )
    except OSError as error:
        places = "".join(f"\n  {SOURCES['url']}/{file}\n    as FOLDER/abxi/{file}" for file in source["files"])
        raise CDSRError(
            f"Cannot get {name}: {error}\nTo work offline, save these files and set {MIRROR_VARIABLE}=FOLDER:{places}"
        ) from None
    return _parse_benchmark(source["domains"], sequences.decode(), json.loads(item_map), json.loads(user_map))


def _parse_benchmark(
    domains: list[str], sequences: str, item_map: dict[str, list[int]], user_map: dict[str, int]
) -> atomic.Tables:
    """Each line is `user item|seconds item|seconds ...`. The published order is kept."""
    items = pd.DataFrame(
        [(domain, index, item_id) for item_id, (index, domain) in item_map.items()],
        columns=["domain", "index", "item_id"],
    ).sort_values(["domain", "index"], ignore_index=True)
    user_ids = {index: user_id for user_id, index in user_map.items()}
    lines = [np.array(line.replace("|", " ").split(), dtype=np.int64) for line in sequences.splitlines() if line]
    pairs = np.concatenate([line[1:] for line in lines]).reshape(-1, 2)
    events = pd.DataFrame(
        {
            "user": np.repeat(np.arange(len(lines)), [len(line) // 2 for line in lines]),
            "item": pd.Index(items.pop("index")).get_indexer(pairs[:, 0]),
            "time": pairs[:, 1] * atomic.NANOSECONDS,
        }
    )
    users = pd.Index([user_ids[line[0]] for line in lines])
    manifest = {"description": SOURCES["credit"], "settings": {}, "ties": {"order": "file"}}
    return atomic.Tables(domains, users, items, events, manifest)
