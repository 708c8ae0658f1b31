"""A finished run, brought up to date with new events and items."""

import pickle
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, events_of, random_log
from hypothesis import given, settings
from hypothesis import strategies as st
from test_event_types import TYPES, funnel
from test_runs import interrupt_at
from test_text import new_items_come_in_the_users_topic, shop

from recbole_cdsr import CDSRError, Recommender, build, refit, train, update
from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.merging import merged
from recbole_cdsr.runs.folder import RunFolder

QUICK = {"embedding_size": 8, "epochs": 1, "use_gpu": False}
LOG = random_log(0, users=120, events=2000, growing=True)
OLD, NEW = LOG[LOG["timestamp"] < "2024-01-22"], LOG[LOG["timestamp"] >= "2024-01-22"]


def files_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def named_events(tables):
    return sorted(events_of(tables), key=lambda event: event[0])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    build("shop", log=OLD, data_path=folder)
    return Path(train("ABXILive", "shop", data_path=folder, run_dir=folder / "run", **QUICK)["run_dir"])


@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), duplicates=st.sampled_from(["keep", "exact", "first", "last"]))
def test_overlapping_exports_give_the_data_set_of_one_build(tmp_path_factory, seed, duplicates):
    log = random_log(seed, users=12, events=150, items=8, growing=True)
    log = log.assign(timestamp=log["timestamp"].dt.floor("2D"), rating=np.arange(150) % 5)
    log = log.assign(rating=log.groupby(["user_id", "item_id", "timestamp"])["rating"].transform("first"))
    options, folder = {"duplicates": duplicates, "min_rating": 1}, tmp_path_factory.mktemp("merge")
    build("whole", log=log, data_path=folder, **options)
    build("part", log=log[log["timestamp"].between("2024-01-05", "2024-01-20")], data_path=folder, **options)
    once = merged(atomic.read(folder / "part"), log.sample(frac=1, random_state=0), None, None, {})
    twice = merged(once.tables, log, None, None, {})
    assert named_events(once.tables) == events_of(atomic.read(folder / "whole")) == named_events(twice.tables)
    assert twice.counts["new events"] == 0 < once.counts["of them late"] < once.counts["new events"]
    stored = events_of(atomic.read(folder / "part"))
    assert all(
        origin < 0 or stored[origin] == event
        for origin, event in zip(once.origins, events_of(once.tables), strict=True)
    )


def test_an_update_is_a_complete_run_and_leaves_its_source(source, capsys):
    before = files_of(source)
    pd.concat([NEW, OLD[:30], OLD[:1].assign(timestamp=pd.Timestamp("2023-12-01"), item_id="late")]).to_csv("new.csv")
    assert cli("update", source, "--log", "new.csv", "--run_dir=next") == 0
    assert files_of(source) == before and "How the old run ranked the new events" in capsys.readouterr().out
    found = RunFolder("next").result["update"]
    counts = [found["counts"][key] for key in ("new events", "of them late", "left out: already stored")]
    assert counts == [len(NEW) + 1, 1, 30] and found["drift"]["targets"] == len(NEW) and found["blend_fitted_on"] > 100
    assert RunFolder("next").result["signals_sha256"] != RunFolder(source).result["signals_sha256"]
    assert set(Recommender.load("next").recommend(top_k=99)["item_id"]) == {*LOG["item_id"], "late"}
    again = update("next", "new.csv", run_dir="again")
    assert again["update"]["counts"]["new events"] == again["update"]["blend_fitted_on"] == 0
    for key in ("weights_sha256", "signals_sha256"):
        assert again[key] == RunFolder("next").result[key]
    assert len(refit("again")["history"]) == 1 and not [path for path in Path().iterdir() if path.name.startswith(".")]


@pytest.mark.parametrize("split_dates", [None, ["2024-01-12", "2024-01-18"]])
@pytest.mark.parametrize("model", ["SASRec", "CA-CDSR"])
def test_old_weights_stay_with_their_ids_and_a_new_item_starts_from_its_neighbours(model, split_dates):
    build("shop", log=OLD, split_dates=split_dates)
    old = Recommender.load(train(model, "shop", run_dir="run", **QUICK)["run_dir"]).item_vectors().set_index("item_id")
    times = pd.date_range("2024-01-23", periods=3)
    visit = pd.DataFrame({"user_id": "0 new", "domain": "a", "item_id": ["a1", "a0 new", "a2"], "timestamp": times})
    new = Recommender.load(update("run", visit, epochs=0)["run_dir"]).item_vectors().set_index("item_id")
    pd.testing.assert_frame_equal(new.loc[old.index], old)
    np.testing.assert_allclose(new.loc["a0 new"][1:].astype(float), old.loc[["a1", "a2"]].iloc[:, 1:].mean(), atol=1e-6)


@pytest.mark.parametrize(
    "model", ["ABXI", "GRU4Rec", "BERT4Rec", "C2DSR", "CA-CDSR", "PiNet", "Tri-CDR", "ItemKNN", "Repeat"]
)
def test_each_of_our_models_updates(model):
    build("shop", log=OLD[:300])
    result = update(train(model, "shop", **QUICK)["run_dir"], NEW[:80], epochs=1)
    assert np.isfinite([loss for epoch in result["history"] for loss in epoch["losses"].values()]).all()
    assert "pretraining" not in str(result["history"]) and len(result["history"]) == (
        model not in ("ItemKNN", "Repeat")
    )
    assert len(Recommender.load(result["run_dir"]).recommend(users=NEW["user_id"][79:80], top_k=3)) == 6


def test_new_events_are_learned_and_old_ones_are_not_forgotten():
    def pairs(names, day):
        rows = [(f"u{day}-{n}", f"{names[n % 3]}{step}", day + step / 10) for n in range(90) for step in range(2)]
        log = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
        return log.assign(timestamp=pd.Timestamp("2024-01-01") + pd.to_timedelta(log["timestamp"], "D"))

    build("shop", log=pairs("abc", 0))
    train("SASRec", "shop", run_dir="run", **QUICK | {"epochs": 12, "learning_rate": 0.03, "embedding_size": 16})
    asked = pd.DataFrame({"user_id": list("abcxyz"), "item_id": [f"{name}0" for name in "abcxyz"], "timestamp": 1})
    update("run", pairs("xyz", 1), epochs=0, run_dir="refreshed")
    found = Recommender.load(update("refreshed", pairs("xyz", 1), epochs=6)["run_dir"]).recommend(
        history=asked, top_k=1
    )
    assert found["item_id"].tolist() == [f"{name}1" for name in "abcxyz"]


def test_new_items_join_by_their_text_and_listed_ones_keep_their_columns():
    log, items = shop()
    is_new = items["item_id"].str.contains("-1[01]$")
    build("shop", log=log, items=items[~is_new].assign(price="1"))
    train("ABXILive", "shop", run_dir="run", embedding_size=16, epochs=4, learning_rate=0.02)
    result = update("run", items=pd.concat([items[is_new], items[:1].assign(title="grill")]), epochs=0, run_dir="next")
    assert result["update"]["counts"]["new items"] == 24 and new_items_come_in_the_users_topic("next") > 0.8
    found = Recommender.load("next").recommend(users=["x"], top_k=99, item_columns="title,price").set_index("item_id")
    assert found.loc[["a-coffee-0", "a-tea-11"], ["title", "price"]].to_numpy().tolist() == [
        ["grill", "1"],
        ["tea a no1", ""],
    ]
    old, new = (RunFolder(run).load(None, {}).dataset for run in ("run", "next"))
    places = pd.Index(new.catalogue.item_ids).get_indexer(old.catalogue.item_ids)
    changed = (new.item_text.vectors[places] != old.item_text.vectors).any(1)
    assert old.catalogue.item_ids[changed].tolist() == ["a-coffee-0"]


def test_a_new_event_type_is_history_and_the_old_ones_keep_their_weights():
    log = funnel(30)
    build("shop", log=log.rename(columns={"event": "action"}), **TYPES | {"event_column": "action"})
    train("SASRec", "shop", run_dir="run", **QUICK)
    update("run", log[:2].rename(columns={"event": "action"}).assign(action="Ask"), epochs=0, run_dir="next")
    old, new = (RunFolder(run).load(None, {}) for run in ("run", "next"))
    assert new.dataset.event_types == ["ask", *old.dataset.event_types] and new.dataset.tables.manifest[
        "target_events"
    ] == ["buy"]
    assert (new.model.events.types[1:] == old.model.events.types).all()


def test_minimum_counts_do_not_apply_and_an_empty_export_is_no_fault():
    build("shop", log=OLD, min_user_events=5, min_item_events=3)
    train("Trending", "shop", run_dir="run")
    Path("empty.csv").write_text("user_id,item_id,timestamp\n")
    counts = update("run", domains={"A": NEW[:1].assign(user_id="x", item_id="y"), "b": "empty.csv"})["update"][
        "counts"
    ]
    assert [counts[key] for key in ("new events", "new users", "new items")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"log": NEW.assign(domain="c")}, "domain 'c'"),
        ({"log": NEW.drop(columns="domain")}, "domain"),
        ({"log": NEW.assign(timestamp=5)}, "calendar times"),
        ({"log": NEW, "min_item_events": 3}, "min_item_events"),
        ({"log": NEW, "epochs": -1}, "epochs"),
        ({}, "Give new events"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(source, arguments, message):
    with pytest.raises(CDSRError, match=message):
        update(source, run_dir="next", **arguments)
    assert not list(Path().iterdir())


def test_no_run_is_written_over_and_another_model_says_why_not(source):
    for place in (source, source / "inside"):
        with pytest.raises(CDSRError, match="another run_dir"):
            update(source, NEW, run_dir=place)
    build("shop", log=OLD[:200])
    with pytest.raises(CDSRError, match="do not come from an ItemEncoder"):
        update(train("BPR", "shop", **QUICK)["run_dir"], NEW)


@pytest.mark.parametrize("target_exists", [False, True])
def test_a_kill_at_any_write_loses_nothing(target_exists):
    build("shop", log=OLD[:200])
    train("SASRec", "shop", run_dir="run", **QUICK)
    expected, write = update("run", NEW[:20], run_dir="whole/next")["weights_sha256"], 0
    Path("out/next" if target_exists else "out").mkdir(parents=True)
    while not RunFolder("out/next").finished:
        with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
            interrupt_at(patch, Path, "replace", write := write + 2)
            patch.setattr(shutil, "rmtree", unless_interrupted(shutil.rmtree))
            update("run", NEW[:20], run_dir="out/next")
        assert RunFolder("out/next").finished or files_of("out")
    assert write > 6 and RunFolder("out/next").result["weights_sha256"] == expected
    assert {path.relative_to("out") for path in Path("out").rglob("*")} == {
        path.relative_to("whole") for path in Path("whole").rglob("*")
    }


def unless_interrupted(clean_up):
    """A killed process cleans nothing up."""
    return lambda *arguments, **options: (
        isinstance(sys.exception(), KeyboardInterrupt) or clean_up(*arguments, **options)
    )


def test_a_run_of_an_earlier_release_updates():
    run = shutil.copytree(Path(__file__).with_name("stored") / "version-1/sweep/best", "old")
    user, domain, item, time = events_of(RunFolder(run).tables())[-1]
    log = pd.DataFrame({"user_id": user, "domain": domain, "item_id": [item, "new"], "timestamp": pd.Timestamp(time)})
    assert update(run, log)["update"]["counts"]["new events"] == 1


def test_appended_events_join_the_stored_ones_once(source):
    recommender, known = Recommender.load(source), NEW[NEW["item_id"].isin(OLD["item_id"])]
    today = pd.concat([known[:40], known[:3].assign(user_id="visitor")])
    whole = pd.concat([today, OLD[OLD["user_id"].isin(today["user_id"])]])
    overlapping = pd.concat([today, whole[-9:]])
    pd.testing.assert_frame_equal(
        recommender.recommend(history=overlapping, append=True), recommender.recommend(history=whole)
    )
    with pytest.raises(CDSRError, match="Give a history"):
        recommender.recommend(append=True)


def test_a_pickled_recommender_needs_no_folder(source):
    recommender = Recommender.load(shutil.copytree(source, "copy"))
    shutil.rmtree("copy")
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(recommender)).recommend(), recommender.recommend())


def test_exports_that_overlap_in_one_update_add_nothing_twice(source):
    tables, twins = RunFolder(source).tables(), pd.concat([NEW[:1], NEW[:30]])
    counts = merged(tables, [twins, NEW[20:50], twins], None, None, {}).counts
    assert (counts["new events"], counts["left out: in an earlier file too"]) == (51, 41)


def test_a_nights_dates_have_the_order_of_day_and_month_that_the_build_found():
    build("shop", log=OLD.assign(timestamp=OLD["timestamp"].dt.strftime("%d/%m/%Y")))
    tables = merged(
        atomic.read(Path("dataset_atomic/shop")), NEW[:1].assign(timestamp="01/02/2024"), None, None, {}
    ).tables
    assert pd.Timestamp(tables.events["time"].max()) == pd.Timestamp("2024-02-01")


def test_counters_cannot_be_appended_to_dates(source):
    with pytest.raises(CDSRError, match="calendar times"):
        Recommender.load(source).recommend(history=OLD[:2].assign(timestamp=[1, 2]), append=True)
