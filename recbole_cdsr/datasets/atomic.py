"""A built data set on disk: RecBole atomic files and a manifest."""

import csv
import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import safetensors.numpy

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.availability import END
from recbole_cdsr.ingest.reading import SPLIT_NAMES
from recbole_cdsr.staging import FolderTaken, staged_folder
from recbole_cdsr.storage import read_versioned, write_json

FORMAT_VERSION = 3  # the newest. A data set is stored in the oldest version that can hold it
MANIFEST = "dataset.json"
ITEM_COLUMNS, VECTORS = "items.parquet", "vectors.safetensors"
CHECKSUMS = "sha256"  # in the manifest. Data sets built before release 0.3 have none
NANOSECONDS = 10**9
# What an event is for. A context event is only ever part of a held-out target's history.
SPLITS = (*(names[0] for names in SPLIT_NAMES), "context")
TRAIN, VALID, TEST, CONTEXT = range(len(SPLITS))

_PROTOCOL = ("domains", "settings", "ties")
_EVENT_TYPES = ("event_types", "target_events")
_ROWS_PER_WRITE = 1_000_000
_ROWS_PER_HASH = 50_000


@dataclass(frozen=True)
class Relations:
    """A knowledge graph in the user's own ids, so that it fits any state of the catalogue."""

    triples: pd.DataFrame  # head_id, relation_id, tail_id
    links: pd.DataFrame  # item_id, entity_id, and perhaps domain

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for frame in (self.triples, self.links):
            _hash_columns(digest, frame)
        return digest.hexdigest()


def _hash_columns(digest: Any, frame: pd.DataFrame) -> None:
    for name, column in frame.items():
        for start in range(0, len(column), _ROWS_PER_HASH):
            digest.update(json.dumps([name, column.iloc[start : start + _ROWS_PER_HASH].tolist()]).encode())


@dataclass
class Tables:
    """A data set in memory.

    `events` has `user` and `item` (row numbers in `users` and `items`) and `time` (nanoseconds), with each user's
    events together and in order. It may have `split` (an index in SPLITS), and `sequence` where a user has several
    separate windows. `items` has `domain` (an index in `domains`, ascending) and `item_id`.

    With event types, `events` has `event`, an index in the manifest's `event_types`, of which `target_events` are the
    targets. With an item file, `items` has `listed` (whether the file has the item) and `column:NAME` for each further
    column, and may have `text`, `available_from` and `available_until` (nanoseconds). A missing text is "", and a
    missing time the largest int64. An item is a candidate from `available_from` on, and before `available_until`.
    """

    domains: list[str]
    users: pd.Index
    items: pd.DataFrame
    events: pd.DataFrame
    manifest: dict[str, Any]
    vectors: np.ndarray | None = None
    """The user's own, as float32 [items, width]. An item without one has zeros."""
    filtered_out: pd.DataFrame | None = None
    """During a build, the items of which the filters left no event. It is not stored."""
    relations: Relations | None = None
    """They are read only for a model that needs them, and so have a fingerprint of their own."""

    def fingerprint(self) -> str:
        """A hash of the content, the same wherever and however it is stored."""
        digest = hashlib.sha256(
            json.dumps([self.domains, self.users.tolist(), self.items["item_id"].tolist()]).encode()
        )
        for column in (self.items["domain"], *(self.events[name] for name in sorted(self.events))):
            digest.update(np.ascontiguousarray(column, dtype="<i8").data)
        _hash_columns(digest, self.items.drop(columns=["domain", "item_id"]))
        if "event" in self.events:
            digest.update(json.dumps([self.manifest[key] for key in _EVENT_TYPES]).encode())
        if self.vectors is not None:
            digest.update(np.ascontiguousarray(self.vectors, dtype="<f4").data)
        return digest.hexdigest()


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise CDSRError(f"'{name}' cannot name a data set. Use up to 100 letters, digits, '_', '-' and '.'.")


def exists(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def built_files(folder: Path) -> set[str]:
    """The names of the files that a build wrote here. Any others are the user's."""
    if not exists(folder):
        return set()
    further = {ITEM_COLUMNS, VECTORS}
    with suppress(CDSRError):  # a damaged data set can be replaced too
        checksums = read_manifest(folder).get(CHECKSUMS, {})
        further = {name for name in further if Path(name).suffix in checksums}
    return {MANIFEST, f"{folder.name}.inter", f"{folder.name}.item", *further}


def damaged(path: Path, problem: object) -> CDSRError:
    return CDSRError(
        f"{path} is damaged: {problem}. Build the data set again, or delete its folder if it is a named one."
    )


def _file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _protocol_checksum(manifest: dict[str, Any]) -> str:
    protocol = [manifest[key] for key in (*_PROTOCOL, *_EVENT_TYPES) if key in manifest]
    return hashlib.sha256(json.dumps(protocol, sort_keys=True).encode()).hexdigest()


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_versioned(folder / MANIFEST, FORMAT_VERSION, _PROTOCOL)
    checksums = manifest.get(CHECKSUMS, None if manifest["format_version"] == 1 else {})
    if checksums is not None and not (
        isinstance(checksums, dict) and checksums.get("protocol") == _protocol_checksum(manifest)
    ):
        raise damaged(folder / MANIFEST, "it was changed after the build")
    return manifest


def stored_settings(folder: Path) -> dict[str, Any]:
    """The protocol that was chosen when the data set was built."""
    return read_manifest(folder)["settings"]


def _seconds_text(nanoseconds: np.ndarray) -> pa.Array:
    whole, fraction = np.divmod(np.abs(nanoseconds), NANOSECONDS)
    decimals = pc.utf8_slice_codeunits(pa.array(fraction + NANOSECONDS).cast(pa.string()), 1)
    decimals = pc.utf8_rtrim(pc.binary_join_element_wise(".", decimals, ""), "0")
    sign = pc.if_else(pa.array(nanoseconds < 0), "-", "")
    return pc.utf8_rtrim(pc.binary_join_element_wise(sign, pa.array(whole).cast(pa.string()), decimals, ""), ".")


def _write_events(tables: Tables, path: Path) -> None:
    users, item_ids = (pa.array(tokens, pa.string()) for tokens in (tables.users, tables.items["item_id"]))
    item_domains = pa.array(tables.domains).take(tables.items["domain"].to_numpy())
    with path.open("wb") as file:
        for start in range(0, len(tables.events), _ROWS_PER_WRITE):
            events = tables.events.iloc[start : start + _ROWS_PER_WRITE]
            columns = {
                "user_id:token": users.take(events["user"].to_numpy()),
                "item_id:token": item_ids.take(events["item"].to_numpy()),
                "domain:token": item_domains.take(events["item"].to_numpy()),
                "timestamp:float": _seconds_text(events["time"].to_numpy()),
            }
            if "event" in events:
                columns["event:token"] = pa.array(tables.manifest["event_types"]).take(events["event"].to_numpy())
            if "split" in events:
                columns["split:token"] = pa.array(SPLITS).take(events["split"].to_numpy())
            if "sequence" in events:
                columns["sequence:token"] = pa.array(events["sequence"].to_numpy()).cast(pa.string())
            if start == 0:
                file.write("\t".join(columns).encode() + b"\n")
            # Arrow's CSV writer refuses a quote character when quoting is off.
            lines = pc.binary_join_element_wise(*pa.table(columns).columns, "\t").combine_chunks()
            file.writelines(
                [pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer(), b"\n"]
            )


def _write_tokens(frame: pd.DataFrame, path: Path) -> None:
    frame.add_suffix(":token").to_csv(path, sep="\t", index=False, quoting=csv.QUOTE_NONE, lineterminator="\n")


def _format_version(tables: Tables) -> int:
    """The oldest version whose readers would miss nothing that matters."""
    leaves_types_out = tables.manifest.get("choices", {}).get("ignore_events")
    if END in tables.items or "forgotten" in tables.manifest or leaves_types_out:
        return 3
    has_item_file = len(tables.items.columns.drop(["domain", "item_id"])) > 0
    if has_item_file or tables.vectors is not None or "event" in tables.events:
        return 2
    return 1


def write(tables: Tables, folder: Path, replace: bool = False) -> bool:
    """Store the data set whole, or leave the folder as it was. False if one exists and `replace` is not given."""
    try:
        with staged_folder(folder, MANIFEST, replace=replace, wait=True) as scratch:
            _write_files(tables, scratch, folder.name)
    except FolderTaken:
        if not exists(folder):
            raise
        return False
    return True


def _write_files(tables: Tables, folder: Path, name: str) -> None:
    _write_events(tables, folder / f"{name}.inter")
    domains = np.array(tables.domains, dtype=object)[tables.items["domain"]]
    _write_tokens(pd.DataFrame({"item_id": tables.items["item_id"], "domain": domains}), folder / f"{name}.item")
    # An atomic file cannot hold a tab or a line break.
    further = tables.items.drop(columns=["domain", "item_id"])
    if len(further.columns):
        further.to_parquet(folder / ITEM_COLUMNS, compression="zstd", index=False)
    if tables.vectors is not None:
        (folder / VECTORS).write_bytes(safetensors.numpy.save({"vectors": tables.vectors}))
    manifest = {"format_version": _format_version(tables), "domains": tables.domains, **tables.manifest}
    checksums = {path.suffix: _file_checksum(path) for path in sorted(folder.iterdir())}
    checksums["protocol"] = _protocol_checksum(manifest)
    if tables.relations:  # with no checksums, since these files are the user's to change
        _write_tokens(tables.relations.triples, folder / f"{name}.kg")
        _write_tokens(tables.relations.links, folder / f"{name}.link")
    write_json(folder / MANIFEST, manifest | {CHECKSUMS: checksums})


def atomic_file(folder: Path, suffix: str) -> Path:
    # By suffix, so that a renamed or copied folder still opens.
    path = folder / f"{folder.name}{suffix}"
    return path if path.exists() else next(folder.glob(f"*{suffix}"), path)


def _checked(path: Path, checksums: dict[str, str] | None) -> Path:
    if checksums and checksums.get(path.suffix) != _file_checksum(path):
        raise ValueError("it was cut short or changed after the build")
    return path


def _read_atomic_file(path: Path, checksums: dict[str, str] | None) -> pa.Table:
    with _checked(path, checksums).open("rb") as file:
        file.seek(max(0, path.stat().st_size - 1))
        if file.read() != b"\n":
            raise ValueError("it ends in the middle of a row")
    types = {f"{name}:token": pa.large_string() for name in ("user_id", "item_id", "domain", "event", "split")}
    table = pyarrow.csv.read_csv(
        path,
        parse_options=pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
        convert_options=pyarrow.csv.ConvertOptions(column_types=types | {"timestamp:float": pa.decimal128(19, 9)}),
    )
    return table.rename_columns([name.split(":")[0] for name in table.column_names])


def _positions(known: Any, values: Any, what: str) -> np.ndarray:
    positions = pc.index_in(values, value_set=pa.array(known))
    if positions.null_count:
        raise ValueError(f"it has an unlisted {what}")
    return np.asarray(positions, dtype=np.int64)


def read(folder: Path) -> Tables:
    manifest = read_manifest(folder)
    del manifest["format_version"]
    domains, checksums = manifest.pop("domains"), manifest.pop(CHECKSUMS, None)
    try:
        catalogue = _read_atomic_file(path := atomic_file(folder, ".item"), checksums)
        items = pd.DataFrame(
            {"domain": _positions(domains, catalogue["domain"], "domain"), "item_id": catalogue["item_id"].to_pandas()}
        ).sort_values("domain", kind="stable", ignore_index=True)
        vectors, built = None, built_files(folder)
        if (path := folder / ITEM_COLUMNS).name in built:
            items = items.join(pd.read_parquet(_checked(path, checksums)))
        if (path := folder / VECTORS).name in built:
            vectors = safetensors.numpy.load_file(_checked(path, checksums))["vectors"]
        inter = _read_atomic_file(path := atomic_file(folder, ".inter"), checksums)
        if not checksums and len(inter) != (kept := manifest.get("counts", {}).get("events kept", len(inter))):
            raise ValueError(f"it has {len(inter):,} events, and was built with {kept:,}")
        # The same id in two domains is two items.
        id_codes, ids = pd.factorize(items["item_id"])
        keys = _positions(ids, inter["item_id"], "item") * len(domains) + _positions(domains, inter["domain"], "domain")
        item_codes = _positions(id_codes * len(domains) + items["domain"], keys, "item")
        user_codes, users = pd.factorize(inter["user_id"].to_pandas())
        times = pc.multiply(inter["timestamp"], pa.scalar(Decimal(NANOSECONDS))).cast(pa.int64()).to_numpy()
        events = pd.DataFrame({"user": user_codes, "item": item_codes, "time": times})
        if "event" in inter.column_names:
            events["event"] = _positions(manifest["event_types"], inter["event"], "event type").astype(np.int8)
        if "split" in inter.column_names:
            events["split"] = _positions(SPLITS, inter["split"], "split")
        if "sequence" in inter.column_names:
            events["sequence"] = inter["sequence"].to_numpy()
        step = np.diff(events.get("sequence", user_codes))
        if (step < 0).any() or ((step == 0) & (times[1:] < times[:-1])).any():
            raise ValueError("its events are out of order")
    except (OSError, ValueError, KeyError) as error:
        raise damaged(path, getattr(error, "strerror", None) or error) from None
    return Tables(domains, pd.Index(users, dtype="str"), items, events, manifest, vectors)
