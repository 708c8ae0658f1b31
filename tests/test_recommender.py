import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, events_of, random_log

from recbole_cdsr import CDSRError, Recommender, build, train
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.serving.histories import HistoryFinder
from recbole_cdsr.serving.live import LiveRun

COLUMNS = ["user_id", "domain", "item_id", "timestamp"]
ODD_IDS = ["007", "NA", "=1+1"]


@pytest.fixture(scope="module")
def recommender(run):
    return Recommender.load(run)


@pytest.fixture(scope="module")
def odd_run(tmp_path_factory):
    """A domain of three oddly named items, and events that all tie in time."""
    folder = tmp_path_factory.mktemp("odd")
    items = [("small", item) for item in ODD_IDS] + [("large", f"x{n}") for n in range(8)] + [("large", "007")]
    rows = [(f"@u{user}", *items[(user + 5 * step) % 12], 1) for user in range(12) for step in range(6)]
    build("odd", log=pd.DataFrame(rows, columns=COLUMNS), data_path=folder, tie_seed=3)
    return train("ABXI", "odd", data_path=folder, run_dir=folder / "run", embedding_size=8, epochs=1)["run_dir"]


def test_an_unknown_user_with_odd_ids_and_an_unknown_item(odd_run, caplog):
    rows = [
        ("new", "small", "007", 1),
        ("new", "small", "NA", 2),
        ("new", "large", "gone", 3),
        ("lost", "large", "?", 1),
    ]
    found = Recommender.load(odd_run).recommend("small", 5, history=pd.DataFrame(rows, columns=COLUMNS))
    assert list(found) == ["user_id", "domain", "rank", "item_id", "score", "source"]
    assert found[["user_id", "item_id", "source"]].iloc[0].tolist() == ["new", "=1+1", "model"]
    assert found[["user_id", "rank", "source"]].iloc[1:].to_numpy().tolist() == [
        ["lost", n, "popular"] for n in (1, 2, 3)
    ]
    assert found.attrs["unknown_items"] == 2 and "Skipped 2 events" in caplog.text


def test_ties_in_a_new_history_follow_the_data_sets_rule(odd_run, run):
    def items_of(folder, log):
        pipeline = RunFolder(folder).load(None, {})
        finder = HistoryFinder(LiveRun(pipeline))
        return finder.new(log, {}, None, append=False).batch(slice(None)).items.tolist()

    dataset = RunFolder(odd_run).load(None, {}).dataset
    log = pd.DataFrame(events_of(dataset.tables), columns=COLUMNS).assign(timestamp=1)
    shuffled = log.sample(frac=1, random_state=0).sort_values("user_id", kind="stable")
    assert items_of(odd_run, shuffled) == dataset.sequences.items.tolist()

    log = pd.DataFrame([("u", "books", f"books-00-0{n}", 1) for n in (3, 0, 2, 1)], columns=COLUMNS)
    assert items_of(run, log) == [4, 1, 3, 2]


def test_a_stored_user_gets_the_same_list_from_all_their_events(recommender, run):
    events = pd.DataFrame(events_of(RunFolder(run).tables()), columns=COLUMNS).query("user_id == 'u0007'")
    alone = recommender.recommend(users=["u0007"])
    for other in (
        recommender.recommend(users="u0007"),
        recommender.recommend().query("user_id == 'u0007'"),
        recommender.recommend(history=events),
        recommender.recommend(history=events.rename(columns=str.upper)),
    ):
        pd.testing.assert_frame_equal(other.reset_index(drop=True), alone, rtol=1e-4)
    assert not set(alone["item_id"]) & set(events["item_id"])
    everything = recommender.recommend(top_k=1000, users=["u0007"], exclude_seen=False)
    assert len(everything) == 200


def test_the_other_domains_history_shapes_the_list(recommender):
    def films(topic):
        history = pd.DataFrame([("u", "Books", f"books-{topic}-0{n}", n) for n in range(4)], columns=COLUMNS)
        return recommender.recommend("films", 3, history=history)

    assert set(films("03")["source"]) == {"model"}
    assert set(films("03")["item_id"]) != set(films("07")["item_id"])


@pytest.mark.parametrize("further", [[], ["nothing", 7], [" NA "], [""], ["7.0"]])
def test_a_plain_list_of_ids_is_read_as_a_table_of_them_is(odd_run, further):
    recommender, ids = Recommender.load(odd_run), ["007", "007", *further]
    of_list = recommender.recommend(allow=ids, exclude_seen=False)
    of_table = recommender.recommend(allow=pd.DataFrame({"item_id": ids}), exclude_seen=False)
    assert len(of_list) and of_list.equals(of_table) and of_list.attrs == of_table.attrs


def test_allow_and_block_lists(odd_run):
    def items(**lists):
        found = Recommender.load(odd_run).recommend(users=["@u0"], exclude_seen=False, **lists)
        return sorted(zip(found["domain"], found["item_id"], strict=True)), found.attrs["unknown_listed"]

    assert items(allow=["007", "NA", "nothing"], block=[("large", "007")]) == ([("small", "007"), ("small", "NA")], 1)
    assert items(allow=[]) == ([], 0)


@pytest.mark.parametrize(
    "text", ["007\r\n\r\nNA\r\n", "\ufeffItem ID\n007\nNA\n", "My list\nDomain;item_id;\nsmall;007;\n;;\nSmall;NA;\n"]
)
def test_list_files(odd_run, text):
    Path("allow.csv").write_text(text, newline="")
    assert (
        cli("recommend", odd_run, "--domain=small", "--allow=allow.csv", "--exclude_seen=false", "--output=out.csv")
        == 0
    )
    assert set(pd.read_csv("out.csv", dtype=str, na_filter=False)["item_id"]) == {"007", "NA"}


def test_csv_defuses_formulas_and_parquet_keeps_ids_as_they_are(odd_run):
    for name in ("out.csv", "out.parquet"):
        assert cli("recommend", odd_run, "--domain", "small", "--exclude_seen=false", "--output", name) == 0
    text, typed = pd.read_csv("out.csv", dtype=str, na_filter=False), pd.read_parquet("out.parquet")
    assert (set(text["item_id"]), text["user_id"][0]) == ({"007", "NA", "'=1+1"}, "'@u0")
    assert (set(typed["item_id"]), typed["user_id"][0]) == (set(ODD_IDS), "@u0")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_output_is_streamed_and_a_failure_keeps_the_old_file(run, name, monkeypatch):
    recommender = Recommender(RunFolder(run).load(None, {"eval_batch_size": 64}))
    recommender.write(name)
    written = (pd.read_csv if name.endswith("csv") else pd.read_parquet)(name)
    pd.testing.assert_frame_equal(written, recommender.recommend(), check_dtype=False)
    before, first = Path(name).read_bytes(), [recommender._entries]
    monkeypatch.setattr(recommender, "_entries", lambda *given: first.pop()(*given))
    with pytest.raises(IndexError):
        recommender.write(name)
    assert Path(name).read_bytes() == before and len(list(Path().iterdir())) == 1


def test_output_never_replaces_an_input(run):
    Path("log.csv").write_text("user_id,item_id,domain,timestamp\n")
    assert cli("recommend", run, "--history=log.csv", "--output=./log.csv") == 1
    assert cli("export", run, "--output", run / "ranks.csv") == 1
    for output in ("log.csv", run / "data" / "events.parquet"):
        with pytest.raises(CDSRError, match="Name another output"):
            Recommender.load(run).write(output, history="log.csv")


def test_export_command(run):
    assert cli("export", run, "--output=items.parquet") == cli("export", run, "--users", "u0001", "--output=q.csv") == 0
    items, query = pd.read_parquet("items.parquet").query("domain == 'films'"), pd.read_csv("q.csv").iloc[1]
    best = Recommender.load(run).recommend("films", 1, users="u0001", exclude_seen=False)
    assert np.max(items.iloc[:, 2:].to_numpy() @ query.iloc[2:].to_numpy(float)) == pytest.approx(
        best["score"][0], 1e-4
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"domain": "toys"}, "Known: books, films"),
        ({"history": pd.DataFrame([("u", "toys", "x", 1)], columns=COLUMNS)}, "Known: books, films"),
        ({"top_k": 0}, "top_k"),
        ({"exclude_sen": True}, "exclude_seen"),
    ],
)
def test_bad_requests(recommender, arguments, message):
    with pytest.raises(CDSRError, match=message):
        recommender.recommend(**arguments)


def test_an_empty_history_file_gives_an_empty_table(recommender):
    Path("none.csv").write_text("user_id,item_id,domain,timestamp\n")
    assert recommender.recommend(history="none.csv").shape == (0, 6)


def test_a_moved_run_needs_no_data_set(quick):
    shutil.copytree(quick["data_path"], "data")
    expected = Recommender.load(
        train("CA-CDSR", "planted", **quick | {"data_path": "data", "run_dir": "a"})["run_dir"]
    ).recommend()
    shutil.rmtree("data")
    Path("a").rename("b")
    pd.testing.assert_frame_equal(Recommender.load("b", use_gpu=False).recommend(), expected)


@pytest.mark.parametrize(
    "name",
    ["run.json", "config.yaml", "result.json", "weights.safetensors", "data/events.parquet", "data/items.parquet"],
)
@pytest.mark.parametrize("damage", ["cut", "delete"])
def test_a_damaged_folder_gets_a_clear_error(run, name, damage):
    path = Path(shutil.copytree(run, "copy"), name)
    path.unlink() if damage == "delete" else path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(CDSRError, match="copy"):
        Recommender.load("copy")


def test_a_newer_format_asks_for_an_upgrade(run):
    path = Path(shutil.copytree(run, "copy"), "run.json")
    path.write_text(path.read_text().replace('"format_version": ', '"format_version": 9'))
    with pytest.raises(CDSRError, match="Upgrade"):
        Recommender.load("copy")


def test_a_history_may_have_the_data_sets_column_names_or_the_usual_ones():
    log, names = random_log(0), {"user_id": "Kunde", "item_id": "Artikel", "timestamp": "Zeit", "domain": "Sparte"}
    own = log.rename(columns=names).assign(user_id="a session")
    build("shop", log=own, user_column="Kunde", item_column="Artikel", time_column="Zeit", domain_column="Sparte")
    recommender = Recommender.load(train("Pop", "shop")["run_dir"])
    expected = recommender.recommend(users=log["user_id"].unique())
    for history in (own, log):
        pd.testing.assert_frame_equal(recommender.recommend(history=history), expected)
