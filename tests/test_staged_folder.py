import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from recbole_cdsr import CDSRError
from recbole_cdsr.staging import FolderTaken, staged_folder
from recbole_cdsr.storage import is_unused

TARGET = Path("runs/out")
FILES = ("a.txt", "data/events", "result.json", "weights")


def fill(folder, text):
    (folder / "data").mkdir(parents=True)
    for name in FILES:
        (folder / name).write_text(text)


def write(target, text, **options):
    with staged_folder(target, "result.json", **options) as scratch:
        fill(scratch, text)


def files_in(folder):
    return {file.relative_to(folder).as_posix(): file.read_text() for file in folder.rglob("*") if file.is_file()}


def whole(text):
    return dict.fromkeys(FILES, text)


def before_each_rename(monkeypatch, action):
    rename = Path.rename

    def watched(origin, destination):
        action(destination)
        return rename(origin, destination)

    monkeypatch.setattr(Path, "rename", watched)


def test_a_new_folder_appears_only_when_whole():
    with staged_folder(TARGET, "result.json") as scratch:
        fill(scratch, "new")
        with pytest.raises(CDSRError, match="in use"):
            write(TARGET, "second")
        assert not TARGET.exists()
    assert files_in(TARGET) == whole("new") and os.listdir("runs") == ["out"]


@pytest.mark.parametrize("target", [".", "../link", "../real"])
def test_an_empty_folder_is_filled_and_stays_the_same_folder(target, monkeypatch):
    Path("real/lost+found").mkdir(parents=True)
    Path("link").symlink_to("real")
    monkeypatch.chdir("real")
    write(Path(target), "new")
    assert files_in(Path()) == whole("new") and Path("lost+found").is_dir() and Path("../link").is_symlink()


IN_A_CONTAINER = """
mount -t tmpfs none runs && mkdir runs/out && mount -t tmpfs none runs/out && mount -o remount,ro,bind runs || exit 77
"$0" -c "
from pathlib import Path
from recbole_cdsr.staging import staged_folder
with staged_folder(Path('runs/out'), 'result.json') as scratch:
    (scratch / 'result.json').touch()
" && ls -A runs/out
"""


def test_a_mount_point_in_a_read_only_folder():
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("there are no user namespaces")
    Path("runs").mkdir()
    done = subprocess.run(["unshare", "-rm", "sh", "-c", IN_A_CONTAINER, sys.executable], capture_output=True)
    if done.returncode == 77:
        pytest.skip("a user namespace may not mount")
    assert done.stdout == b"result.json\n", done.stderr


@pytest.mark.parametrize("exists", [False, True])
def test_a_failed_block_leaves_the_target_as_it_was(exists):
    if exists:
        fill(TARGET, "old")
    with pytest.raises(CDSRError, match="disk is full"), staged_folder(TARGET, "result.json", replace=True) as scratch:
        fill(scratch, "new")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert files_in(TARGET) == (whole("old") if exists else {}) and os.listdir("runs") == (["out"] if exists else [])


def test_only_replace_touches_a_folder_that_is_in_use():
    fill(TARGET, "old")
    (TARGET / "stale").touch()
    for taken in (TARGET, TARGET / "stale"):
        with pytest.raises(FolderTaken):
            write(taken, "new")
    assert files_in(TARGET) == whole("old") | {"stale": ""}
    write(TARGET, "new", replace=True)
    assert files_in(TARGET) == whole("new")


def test_a_writer_that_waits_finds_the_first_ones_result():
    with ThreadPoolExecutor(1) as pool:
        with staged_folder(TARGET, "result.json") as scratch:
            second = pool.submit(write, TARGET, "second", wait=True)
            fill(scratch, "first")
        assert isinstance(second.exception(), FolderTaken)
    assert files_in(TARGET) == whole("first")


@pytest.mark.parametrize("replace", [False, True])
def test_a_kill_at_any_move_leaves_nothing_that_looks_whole_or_blocks_a_repeat(replace, monkeypatch):
    TARGET.mkdir(parents=True)
    if replace:
        fill(TARGET, "old")
    moments = []
    with monkeypatch.context() as patch:
        before_each_rename(patch, lambda _: moments.append(shutil.copytree(TARGET, Path(f"{len(moments)}/out"))))
        write(TARGET, "new", replace=replace)
    assert len(moments) == (8 if replace else 4)
    if replace:
        assert files_in(moments.pop(0)).items() >= whole("old").items()
    for killed in moments:
        assert not (killed / "result.json").exists()
        (killed / "mine").touch()
        assert not is_unused(killed)
        (killed / "mine").unlink()
        write(killed, "again")
        assert files_in(killed) == whole("again")


@pytest.mark.parametrize("exists", [False, True])
def test_a_result_that_cannot_be_moved_is_kept_and_so_is_the_old_one(exists, monkeypatch):
    refusals = [OSError(errno.EBUSY, "Device or resource busy")]

    def refuse_once(destination):
        if refusals and destination in (TARGET.resolve(), TARGET.resolve() / "result.json"):
            raise refusals.pop()

    if exists:
        fill(TARGET, "old")
    before_each_rename(monkeypatch, refuse_once)
    with pytest.raises(CDSRError, match=r"busy\. The result is kept in") as refusal:
        write(TARGET, "new", replace=True)
    with pytest.raises(KeyboardInterrupt), staged_folder(TARGET, "result.json", replace=True):
        raise KeyboardInterrupt
    assert files_in(Path(str(refusal.value).split("kept in ")[1].removesuffix("."))) == whole("new")
    assert files_in(TARGET).items() >= whole("old").items() if exists else not TARGET.exists()


def test_a_target_that_was_written_meanwhile_costs_neither_result():
    with pytest.raises(FolderTaken, match="meanwhile"), staged_folder(TARGET, "result.json") as scratch:
        fill(scratch, "mine")
        fill(TARGET, "theirs")
    assert files_in(scratch) == whole("mine") and files_in(TARGET) == whole("theirs")
