import hashlib
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pandas as pd
import pytest
from helpers import events_of

from recbole_cdsr import CDSRError, build, inspect
from recbole_cdsr.datasets import atomic, named
from recbole_cdsr.datasets.demo import generate_demo

FILES = {
    "afk/events.txt": b"0 3|20 1|20 2|30\n1 2|5 3|6\n",
    "afk/items.txt": json.dumps({"007": [1, 0], "NA": [2, 0], "pan": [3, 1]}).encode(),
    "afk/users.txt": json.dumps({"ann": 0, "bo": 1}).encode(),
}


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    checksums = {name: "sha256:" + hashlib.sha256(content).hexdigest() for name, content in FILES.items()}
    checksums["afk/users.txt"] = "git:" + hashlib.sha1(b"blob 19\0" + FILES["afk/users.txt"]).hexdigest()
    monkeypatch.setitem(named.SOURCES["datasets"]["food_kitchen"], "files", checksums)
    (tmp_path / "mirror/abxi/afk").mkdir(parents=True)
    for name, content in FILES.items():
        (tmp_path / "mirror/abxi" / name).write_bytes(content)
    monkeypatch.setenv("RECBOLE_CDSR_MIRROR", str(tmp_path / "mirror"))
    monkeypatch.setattr(named, "RETRY_SECONDS", (0,))
    return tmp_path / "mirror"


class Unreliable(SimpleHTTPRequestHandler):
    """It drops the connection in the middle of every other answer."""

    def copyfile(self, source, output):
        self.server.drop = not getattr(self.server, "drop", False)
        output.write(source.read(3 if self.server.drop else -1))


@pytest.fixture(params=["folder", "server"])
def source(request, mirror, monkeypatch):
    if request.param == "folder":
        yield mirror
        return
    with HTTPServer(("127.0.0.1", 0), partial(Unreliable, directory=mirror)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("RECBOLE_CDSR_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield mirror
        server.shutdown()


def visible(folder):
    return [path.name for path in Path(folder).iterdir() if path.name != ".lock"]


def test_a_download_keeps_the_original_ids_and_order(source):
    events = events_of(named.open_dataset("food_kitchen", Path("data")))
    assert [event[:3] for event in events[:3]] == [
        ("ann", "kitchen", "pan"),
        ("ann", "food", "007"),
        ("ann", "food", "NA"),
    ]
    lines = Path("data/food_kitchen/food_kitchen.inter").read_text().splitlines()
    assert lines[:2] == ["user_id:token\titem_id:token\tdomain:token\ttimestamp:float", "ann\tpan\tkitchen\t20"]
    assert visible("data") == ["food_kitchen"]


@pytest.mark.parametrize("name", FILES)
def test_a_cut_off_file_is_refused_and_leaves_nothing(source, name):
    (source / "abxi" / name).write_bytes(FILES[name][:-2])
    with pytest.raises(CDSRError, match="checksum"):
        named.open_dataset("food_kitchen", Path("data"))
    assert not visible("data")


def test_a_missing_file_says_what_to_put_where(source):
    (source / "abxi/afk/items.txt").unlink()
    with pytest.raises(CDSRError, match=r"(?s)RECBOLE_CDSR_MIRROR=FOLDER.*FOLDER/abxi/afk/items\.txt"):
        named.open_dataset("food_kitchen", Path("data"))


def test_an_interrupted_build_leaves_nothing(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(atomic, "write_json", interrupt)
    with pytest.raises(KeyboardInterrupt):
        named.open_dataset("demo", Path("data"))
    assert not visible("data")


def test_the_demo_is_seeded_and_labelled():
    tables = named.open_dataset("demo", Path("data"))
    assert tables.fingerprint() == generate_demo().fingerprint()
    assert "Synthetic" in tables.manifest["description"]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("dataset.json", '"format_version": 1', '"format_version": 4', "Upgrade"),
        ("dataset.json", '"order": "file"', '"order": "hash"', r"dataset\.json is damaged"),
        ("demo.inter", "books-00-00", "books-00-01", r"demo\.inter is damaged"),
        ("demo.item", "books-00-00\tbooks\n", "", r"demo\.item is damaged"),
    ],
)
def test_a_newer_or_damaged_data_set_is_refused(file, old, new, message):
    named.open_dataset("demo", Path("data"))
    path = Path("data/demo", file)
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(CDSRError, match=message):
        named.open_dataset("demo", Path("data"))


@pytest.mark.parametrize("name", ["demo", "food_kitchen", "mine"])
@pytest.mark.parametrize("cut", ["rows", "last time"])
def test_a_cut_data_set_without_checksums_is_refused(mirror, name, cut):
    build("mine", log=pd.DataFrame({"user": "u", "item": "i", "time": range(100, 110)}), data_path="data")
    whole = named.open_dataset(name, Path("data")).fingerprint()
    manifest, inter = Path("data", name, "dataset.json"), Path("data", name, f"{name}.inter")
    manifest.write_text(json.dumps({k: v for k, v in json.loads(manifest.read_text()).items() if k != "sha256"}))
    assert named.open_dataset(name, Path("data")).fingerprint() == whole
    lines = inter.read_text().splitlines(keepends=True)
    inter.write_text("".join(lines[: len(lines) // 2]) if cut == "rows" else "".join(lines)[:-1])
    with pytest.raises(CDSRError, match=rf"{name}\.inter is damaged"):
        named.open_dataset(name, Path("data"))


def test_a_recbole_folder_is_read_as_it_is():
    Path("data/shop").mkdir(parents=True)
    Path("data/shop/shop.inter").write_text('who:token,what:token,when:float\nann,"b,2\nann,007,1\n')
    reading = {"USER_ID_FIELD": "who", "ITEM_ID_FIELD": "what", "TIME_FIELD": "when", "field_separator": ","}
    events = events_of(named.open_dataset("shop", Path("data"), reading))
    assert events == [("ann", "shop", "007", 10**9), ("ann", "shop", '"b', 2 * 10**9)]
    assert [path.name for path in Path("data").rglob("*")] == ["shop", "shop.inter"]


def test_recboles_own_example_is_found():
    total = inspect("ml-100k")["total"]
    assert (total["users"], total["items"], total["events"]) == (943, 1682, 100_000) and not list(Path().iterdir())


def test_food_kitchen_gives_table_1_of_the_abxi_paper(real_data, monkeypatch):
    monkeypatch.setenv("RECBOLE_CDSR_MIRROR", str(real_data / "mirror"))
    found = inspect("food_kitchen")
    names = ["users", "items", "events", "validation targets", "test targets"]
    assert [found["domains"]["food"][name] for name in names] == [7144, 11837, 83663, 2837, 2419]
    assert [found["domains"]["kitchen"][name] for name in names] == [7144, 16258, 89885, 4307, 4725]
    assert (found["transitions"]["food"]["kitchen"], found["transitions"]["kitchen"]["food"]) == (30308, 29407)
