"""Writing files so that a kill leaves nothing half-made, and reading versioned ones back."""

import errno
import glob
import json
import os
import re
import secrets
import shutil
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
_MOVE_RECORD = f".moving{PARTIAL_SUFFIX}"
MAX_YAML_SIZE = 1_000_000
MAX_YAML_DEPTH = 50

# A signed number is not run, so it stays as typed.
FORMULA = re.compile(r"^(?![+-]\d+(?:\.\d+)?\Z)(?=[\t\r]|\s*[=+\-@])")
_NO_ROOM = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk quota is used up",
    errno.EFBIG: "it would pass the limit on a file's size",
}


class FolderTaken(CDSRError):
    """The folder that was to be written holds something already."""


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
def _locked(target: Path, lock_file: Path, wait: bool = False) -> Iterator[None]:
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
    with _locked(path, lock_file):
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
    with _locked(folder, folder / LOCK_FILE):
        yield


def _entries(folder: Path) -> list[Path]:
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
    names = {path.name for path in _entries(folder)}
    if (folder / _MOVE_RECORD).exists():
        move = read_json(folder / _MOVE_RECORD)
        if move["marker"] not in names:
            return names - set(move["names"])
    return names


def is_unused(folder: Path) -> bool:
    """Whether the folder is missing, or holds only what a killed writer leaves behind."""
    return not folder.is_file() and not contents(folder)


@contextmanager
def staged_folder(target: Path, marker: str, *, replace: bool = False, wait: bool = False) -> Iterator[Path]:
    """Yield an empty scratch folder, whose content becomes that of `target` once the block has succeeded.

    `marker` names the file by which readers know a whole folder, such as result.json. It arrives last.
    A target that is in use raises FolderTaken, unless `replace` is given: then all its `contents` go.
    A second writer is refused, or with `wait` takes its turn. A result that cannot be moved is kept.
    """
    place = target.resolve()
    # A folder that exists is filled from within, since it may be a mount point or the working directory.
    staging = (place if place.is_dir() else place.parent) / f".{place.name}{PARTIAL_SUFFIX}"
    scratch = staging / f".{secrets.token_hex(4)}{PARTIAL_SUFFIX}"
    taken = f"{target} is not empty, and is left as it is."
    with _locked(target, staging / LOCK_FILE, wait):
        try:
            if not (replace or is_unused(place)):
                raise FolderTaken(f"{taken} Choose another folder.")
            for earlier in staging.iterdir():
                if earlier.is_dir() and not (earlier / marker).exists():
                    shutil.rmtree(earlier)
            with naming_a_full_disk(target):
                scratch.mkdir()
                yield scratch
        except BaseException:
            shutil.rmtree(scratch, ignore_errors=True)
            _remove_staging(staging)
            raise
        kept = f"The result is kept in {scratch}."
        if not (replace or is_unused(place)):
            raise FolderTaken(f"{taken} It was written meanwhile. {kept}")
        try:
            if place.exists():
                _move_contents(scratch, place, marker)
            else:
                scratch.rename(place)
        except OSError as error:
            raise CDSRError(f"Cannot write {target}: {error.strerror}. {kept}") from None
        for leftover in list(staging.iterdir()):
            if leftover.is_dir():
                shutil.rmtree(leftover, ignore_errors=True)
        _remove_staging(staging)


def _remove_staging(staging: Path) -> None:
    """Unless a result is kept in it. The lock goes last, since the next writer may come in at once."""
    with suppress(OSError):
        if not any(path.is_dir() for path in staging.iterdir()):
            for file in sorted(staging.iterdir(), key=lambda path: path.name == LOCK_FILE):
                file.unlink()
            staging.rmdir()


def _move_contents(source: Path, target: Path, marker: str) -> None:
    """The old marker leaves first and the new one comes last, so that a mixture never passes for whole."""
    retired = source.with_name(f".old{source.name}")
    retired.mkdir()
    old = sorted(_entries(target), key=lambda path: path.name != marker)
    new = sorted(_entries(source), key=lambda path: path.name == marker)
    # After a kill, this record tells the files of the mixture from a user's own.
    write_json(target / _MOVE_RECORD, {"marker": marker, "names": [path.name for path in old + new]})
    moves = [(path, retired / path.name) for path in old] + [(path, target / path.name) for path in new]
    done = []
    try:
        for origin, destination in moves:
            origin.rename(destination)
            done.append((origin, destination))
    except BaseException:
        for origin, destination in reversed(done):
            destination.rename(origin)
        raise
    (target / _MOVE_RECORD).unlink()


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
