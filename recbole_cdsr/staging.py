"""Writing a folder aside, and moving it into place when it is whole."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.storage import (
    LOCK_FILE,
    MOVE_RECORD,
    PARTIAL_SUFFIX,
    entries,
    is_unused,
    locked,
    naming_a_full_disk,
    write_json,
)


class FolderTaken(CDSRError):
    """The folder that was to be written holds something already."""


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
    with locked(target, staging / LOCK_FILE, wait):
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
    old = sorted(entries(target), key=lambda path: path.name != marker)
    new = sorted(entries(source), key=lambda path: path.name == marker)
    # After a kill, this record tells the files of the mixture from a user's own.
    write_json(target / MOVE_RECORD, {"marker": marker, "names": [path.name for path in old + new]})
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
    (target / MOVE_RECORD).unlink()
