"""Writing files so that a kill leaves nothing half-made, and reading versioned ones back."""

import errno
import glob
import json
import os
import re
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import yaml
from filelock import FileLock, Timeout

from recbole_cdsr.errors import CDSRError, printable

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"
LOCK_FILE = ".lock"
MOVE_RECORD = f".moving{PARTIAL_SUFFIX}"
MAX_YAML_SIZE = 1_000_000
MAX_YAML_DEPTH = 50

# A signed number is not run, so it stays as typed.
FORMULA = re.compile(r"^(?![+-]\d+(?:\.\d+)?\Z)(?=[\t\r]|\s*[=+\-@])")
_NO_ROOM = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk quota is used up",
    errno.EFBIG: "it would pass the limit on a file's size",
}


@contextmanager
def naming_a_full_disk(target: Path, scratch: Path | None = None) -> Iterator[None]:
    try:
        yield
    except CDSRError:
        raise
    except Exception as error:
        code = getattr(error, "errno", None)
        # torch and safetensors hide the system's answer, so ask it again.
        if code is None and scratch and scratch.is_file():
            try:
                with scratch.open("ab") as file:
                    file.write(secrets.token_bytes(2**20))
            except OSError as refusal:
                code = refusal.errno
        if code not in _NO_ROOM:
            raise
        raise CDSRError(
            f"Cannot write {target}: {_NO_ROOM[code]}. What was saved before is intact. Make room and try again."
        ) from None


@contextmanager
def locked(target: Path, lock_file: Path, wait: bool = False) -> Iterator[None]:
    """The system frees the lock of a killed process."""
    lock = FileLock(lock_file, timeout=-1 if wait else 0)
    try:
        with naming_a_full_disk(target):
            while not lock.is_locked:
                try:
                    lock.acquire()
                except FileNotFoundError:
                    if not wait:  # one who waits may see the holder remove the lock's folder
                        raise
    except Timeout:
        raise CDSRError(f"{target} is in use by another process. Wait for it, or choose another name.") from None
    except OSError as error:
        raise CDSRError(f"Cannot write {target}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, and move it to `path` once the block has succeeded. A second writer is refused."""
    lock_file, scratch = (
        path.with_name(f".{path.name}.{tag}{PARTIAL_SUFFIX}") for tag in ("lock", secrets.token_hex(4))
    )
    with locked(path, lock_file):
        for abandoned in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"):
            abandoned.unlink(missing_ok=True)
        try:
            with naming_a_full_disk(path, scratch):
                yield scratch
                scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
            # This can let two later writers in at once, which is why each has a scratch file of its own.
            with suppress(OSError):
                lock_file.unlink()


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create the folder and keep other processes out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, folder / LOCK_FILE):
        yield


def entries(folder: Path) -> list[Path]:
    """All but locks, scratch files, and the `lost+found` at the root of a disk."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.name not in (LOCK_FILE, "lost+found") and not path.name.endswith(PARTIAL_SUFFIX)
    )


def contents(folder: Path) -> set[str]:
    """The names in a folder, which may be missing, without those that a killed writer has left."""
    if not folder.exists():
        return set()
    names = {path.name for path in entries(folder)}
    if (folder / MOVE_RECORD).exists():
        move = read_json(folder / MOVE_RECORD)
        if move["marker"] not in names:
            return names - set(move["names"])
    return names


def is_unused(folder: Path) -> bool:
    """Whether the folder is missing, or holds only what a killed writer leaves behind."""
    return not folder.is_file() and not contents(folder)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def write_yaml(path: Path, content: Any) -> None:
    write_text(path, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))


def _unfolded(node: yaml.Node, measured: dict[yaml.Node, tuple[int, int]]) -> tuple[int, int]:
    """A node's size and depth with every alias written out."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value), 0
    if node not in measured:
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        sizes, depths = zip((1, 0), *(_unfolded(child, measured) for child in children), strict=True)
        measured[node] = sum(sizes), 1 + max(depths)
    return measured[node]


def parse_yaml(text: str | bytes, source: object) -> Any:
    """Safe YAML, refused before it is built if aliases or nesting make it huge."""
    too_large = CDSRError(
        f"{source} is too large for settings: with its aliases written out, it passes {MAX_YAML_SIZE:,} characters "
        f"or {MAX_YAML_DEPTH} levels of nesting."
    )
    if len(text) > MAX_YAML_SIZE:
        raise too_large
    try:
        loader = yaml.SafeLoader(text)
        if (root := loader.get_single_node()) is None:
            return None
        size, depth = _unfolded(root, {})
        if size <= MAX_YAML_SIZE and depth <= MAX_YAML_DEPTH:
            return loader.construct_document(root)
    except (yaml.YAMLError, ValueError) as error:
        raise CDSRError(f"{source} is not valid YAML: {error}") from None
    except RecursionError:
        pass
    raise too_large


def read_yaml(path: PathLike) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = parse_yaml(file.read(MAX_YAML_SIZE + 1), path)
    except OSError as error:
        raise CDSRError(f"Cannot read {path}: {error.strerror}.") from None
    if content is not None and not isinstance(content, dict):
        raise CDSRError(f"{path} must hold lines of the form 'key: value'.")
    return {str(key): value for key, value in (content or {}).items()}


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise CDSRError(f"{path} is damaged or missing: {error}") from None
    if not isinstance(content, dict):
        raise CDSRError(f"{path} is damaged: it is not a JSON object.")
    return content


def read_versioned(path: Path, newest: int, keys: tuple[str, ...]) -> dict[str, Any]:
    """Read the JSON file that describes a stored folder, which must have these keys."""
    content = read_json(path)
    version = content.get("format_version")
    if isinstance(version, int) and version > newest:
        raise CDSRError(
            f"{path} has format version {version}, newer than this release reads ({newest}). Upgrade recbole-cdsr."
        )
    for key in ("format_version", *keys):
        if key not in content:
            raise CDSRError(f"{path} is damaged: it has no '{key}'.")
    return content


def csv_text(table: pd.DataFrame, header: bool = True) -> str:
    """The table as CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""

    def defuse(value: Any) -> Any:
        return FORMULA.sub("'", value) if isinstance(value, str) else value

    safe = table.copy(deep=False)
    for name in table.select_dtypes(exclude="number"):
        codes, values = pd.factorize(table[name], use_na_sentinel=False)
        safe[name] = values.map(defuse).take(codes)
    return safe.rename(columns=defuse).to_csv(index=False, header=header, lineterminator="\n")


def refuse_overwriting(output: PathLike | None, inputs: Iterable[object]) -> None:
    """Inputs that are not paths are passed over."""
    paths = [Path(path).resolve() for path in inputs if isinstance(path, str | os.PathLike)]
    if output is not None and Path(output).resolve() in paths:
        raise CDSRError(f"{output} is an input, or a part of the run. Name another output.")


def _csv_parts(frames: Iterable[pd.DataFrame]) -> Iterator[str]:
    return (csv_text(frame, header=index == 0) for index, frame in enumerate(frames))


def _print_csv(frames: Iterable[pd.DataFrame]) -> None:
    """A terminal gets printable text. A pipe gets the ids as they are, past the command's PrintableStream."""
    stream = getattr(sys.stdout, "rich_proxied_file", sys.stdout)
    parts = _csv_parts(frames)
    stream.writelines(map(printable, parts) if stream.isatty() else parts)


def write_table(frames: Iterable[pd.DataFrame], output: PathLike | None) -> None:
    """Stream frames to a CSV or Parquet file that appears only when whole, or with None to standard output."""
    if output is None:
        _print_csv(frames)
        return
    path, frames = Path(output), iter(frames)
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise CDSRError(f"{path} must end in .csv or .parquet.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        if path.suffix.lower() == ".csv":
            with scratch.open("w", encoding="utf-8", newline="") as file:
                file.writelines(_csv_parts(frames))
            return
        tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
        first = next(tables)
        with pyarrow.parquet.ParquetWriter(scratch, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
