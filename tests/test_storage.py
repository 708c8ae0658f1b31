import errno
import os
from pathlib import Path

import pytest

from recbole_cdsr import CDSRError
from recbole_cdsr.storage import parse_yaml, read_json, read_yaml, replacing, write_text


def test_a_second_writer_of_a_file_is_refused_and_the_first_ends_whole():
    with replacing(Path("top.csv")) as scratch:
        scratch.write_text("first")
        with pytest.raises(CDSRError, match=r"top\.csv is in use"):
            write_text(Path("top.csv"), "second")
        write_text(Path("top"), "another file")
    assert Path("top.csv").read_text() == "first" and sorted(os.listdir()) == ["top", "top.csv"]


def test_the_next_writer_clears_what_a_killed_one_left():
    with replacing(Path("a[1].pt")) as scratch:
        scratch.write_text("old")
        left = os.listdir()
    for name in left:
        Path(name).touch()
    write_text(Path("a[1].pt"), "new")
    assert os.listdir() == ["a[1].pt"]


def test_a_full_disk_is_named_and_the_old_file_is_kept():
    write_text(Path("checkpoint.pt"), "good")
    with pytest.raises(CDSRError, match=r"checkpoint\.pt: the disk is full"), replacing(Path("checkpoint.pt")):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert Path("checkpoint.pt").read_text() == "good"


def test_a_lack_of_room_is_named_where_a_library_hides_it():
    resource = pytest.importorskip("resource")

    def fail():
        with replacing(Path("checkpoint.pt")) as scratch:
            scratch.write_text("half")
            raise RuntimeError("unexpected pos 64 vs 0")

    with pytest.raises(RuntimeError):
        fail()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, limits[1]))
    try:
        with pytest.raises(CDSRError, match="limit on a file's size"):
            fail()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not os.listdir()


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
        "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60)),
        "a: &a [*a]",
        "a: " + "[" * 600 + "]" * 600,
        "# " + "x" * 10**6,
    ],
    ids=["aliases", "merges", "deep aliases", "cycle", "brackets", "long"],
)
def test_yaml_that_unfolds_past_the_limits_is_refused(text):
    Path("big.yaml").write_text(text)
    with pytest.raises(CDSRError, match=r"big\.yaml is too large"):
        read_yaml("big.yaml")


def test_ordinary_aliases_and_merges_work():
    assert parse_yaml("a: &a {x: 1}\nb: {<<: *a, y: []}", "text") == {"a": {"x": 1}, "b": {"x": 1, "y": []}}


def test_deeply_nested_json_is_refused():
    Path("run.json").write_text("[" * 100_000)
    with pytest.raises(CDSRError, match=r"run\.json is damaged"):
        read_json(Path("run.json"))
