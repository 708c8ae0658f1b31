"""Ranking each period's events, and then updating on them."""

import hashlib
import shutil
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, events_of, flags, random_log
from in_process import in_this_process
from test_event_types import TYPES, funnel
from test_freshness import ranks_in_lists
from test_runs import interrupt_at

from recbole_cdsr import CDSRError, Recommender, backtest, build, train, update
from recbole_cdsr.datasets import atomic
from recbole_cdsr.experiments.backtest.past import before
from recbole_cdsr.experiments.backtest.schedule import schedule_of
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.storage import read_json, write_json

LOG = random_log(0, users=80, events=1400, growing=True)
LOG = LOG.assign(timestamp=LOG["timestamp"].dt.floor("6h")).drop_duplicates(["user_id", "timestamp"])
LOG = LOG[~LOG["timestamp"].between("2024-01-21", "2024-01-25", inclusive="left")]  # the second period is empty
WHEN = {"dataset": "shop", "start": "2024-01-17", "every": "4d"}
QUICK = {"embedding_size": 8, "epochs": 1, "use_gpu": False}
BLENDED = {"experiment": {"variants": {"blended": {"model": "SASRec", "blend": True}}}, "update_epochs": 1}
REPLAY = "runs/shop/blended/seed-0"


def until(date, log=LOG):
    return log[log["timestamp"] < date]


def ranks_in(replay, period):
    return pd.read_parquet(Path(replay, "ranks", f"{period:04}.parquet"))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    build("shop", log=LOG, data_path=(path := tmp_path_factory.mktemp("data")))
    return WHEN | QUICK | {"data_path": path}


@pytest.fixture(scope="module")
def done(shop, tmp_path_factory):
    """test_experiments.py has a backtest on Ray."""
    with in_this_process():
        return backtest(**BLENDED, **shop, run_dir=tmp_path_factory.mktemp("backtest"))


def test_tables_pool_the_periods_and_the_last_run_serves(done):
    folder, later = Path(done["run_dir"]), LOG[LOG["timestamp"] >= WHEN["start"]]
    results, periods = (done[name].query("metric == 'MRR'") for name in ("results", "periods"))
    assert list(results["model"].unique()) == ["blended", "Trending"] and results["knows_request_time"].all()
    for row in results.itertuples():
        ranks = [
            ranks_in(folder / f"runs/shop/{row.model}/seed-0", period).query(f"domain == '{row.domain}'")["rank"]
            for period in (1, 2, 3)
        ]
        own = periods[(periods["model"] == row.model) & (periods["domain"] == row.domain)]
        assert row.targets == (later["domain"] == row.domain).sum() == own["targets"].sum()
        assert row.mean == pytest.approx((1 / pd.concat(ranks)).mean())
        assert own["mean"].tolist() == pytest.approx([(1 / each).mean() for each in ranks], nan_ok=True)
        assert own["targets"].iloc[1] == 0 and own["start"].iloc[1] == "2024-01-21T00:00:00+00:00"
    page = (folder / "report.html").read_text()
    assert all(text in page for text in ("MRR by period", "By item age", "over all periods", "each signal worth"))
    misses = np.isinf(pd.concat(ranks_in(folder / REPLAY, period).query("domain == 'a'") for period in (1, 3))["rank"])
    assert misses.any() and f"candidate\\u003cbr\\u003en = {misses.sum()}" in page
    (last,) = (folder / REPLAY).glob("run*")
    assert done["runs"]["blended"] == [str(last)] and len(RunFolder(last).tables().events) == len(LOG)
    assert len(Recommender.load(last).recommend("a", top_k=1)) == LOG["user_id"].nunique()


def test_ranks_are_those_of_train_update_and_recommend(without_ray, without_page):
    # A day is one moment here, so that one request stands for all of a period's. Only the last day has newcomers.
    log = random_log(0, users=150, events=1400, items=60)
    log["timestamp"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(log["timestamp"].dt.day % 7, "D")
    log = log.drop_duplicates(["user_id", "timestamp"]).drop_duplicates(["user_id", "item_id"])
    past = until("2024-01-06", log)
    log = log[log["user_id"].isin(past["user_id"]) & log["item_id"].isin(past["item_id"])]
    newcomers = {"user_id": ["new", "newer"], "domain": "a", "item_id": ["a1", "fresh"]}
    log = pd.concat([log, pd.DataFrame(newcomers).assign(timestamp=pd.Timestamp("2024-01-07"))])
    build("shop", log=log)
    backtest(**BLENDED, **QUICK, dataset="shop", start="2024-01-06", every="1d", run_dir="backtest")

    build("past", log=past)
    split = {"eval_args.split": {"TS": ["2024-01-05", "2024-01-06"]}}
    run = train("SASRec", "past", blend=True, **QUICK, **split)["run_dir"]
    for period, day in enumerate(["2024-01-06", "2024-01-07"], 1):
        run = update(run, until(day, log), epochs=1, use_gpu=False, run_dir=day)["run_dir"]
        events, ranked = log[log["timestamp"] == day].drop(columns="timestamp"), ranks_in(f"backtest/{REPLAY}", period)
        lists = Recommender.load(run).recommend(top_k=100, users=events["user_id"], at=day)
        lists["rank"] = lists.groupby(["user_id", "domain"])["score"].rank(method="max", ascending=False)
        by_hand = events.merge(lists, how="left").fillna({"rank": np.inf})
        assert len(ranked) > 90 and by_hand.set_index("user_id")["rank"].to_dict() == dict(
            ranked[["user_id", "rank"]].to_numpy()
        )
        assert ranked["refreshed_rank"].equals(ranked["rank"])


def test_refreshed_figures_are_of_the_lists_at_each_periods_start(done, shop, without_ray, without_page, caplog):
    caplog.set_level("INFO")
    folder, start = Path(done["run_dir"]), pd.Timestamp("2024-01-25", tz="UTC")
    shorter = backtest(**BLENDED, **shop, end="2024-01-21")  # its runs are those that rank the third period
    assert "blended, seed 0: ranked and learned period 1/1, from 2024-01-17T00:00:00+00:00, in" in caplog.text
    ranked = ranks_in(folder / "runs/shop/Trending/seed-0", 3)
    (run,) = shorter["runs"]["Trending"]
    assert ranks_in_lists(run, ranked.iloc[:, :3], [start] * len(ranked)).tolist() == ranked["refreshed_rank"].tolist()
    assert (ranked["refreshed_rank"] != ranked["rank"]).any()

    ranked = pd.concat(ranks_in(folder / REPLAY, period).assign(period=period) for period in (1, 3)).query(
        "domain == 'a'"
    )
    own = "model == 'blended' and domain == 'a' and metric == 'MRR' and targets > 0"
    reciprocals = 1 / ranked["refreshed_rank"]
    assert done["refreshed"].query(own)["mean"].item() == pytest.approx(reciprocals.mean())
    by_period = reciprocals.groupby(ranked["period"]).mean().tolist()
    assert done["refreshed_periods"].query(own)["mean"].tolist() == pytest.approx(by_period)
    page = (folder / "report.html").read_text()
    assert page.count("with lists refreshed once a period</h3>") == 2 and "ranking, with live events</h3>" in page


def test_transfer_has_no_row_that_cannot_differ(shop, without_ray, without_page):
    outcome = backtest("Repeat,ItemKNN", **shop, end="2024-01-18", transfer=True)
    assert list(outcome["runs"]) == ["Repeat", "ItemKNN", "Trending", "ItemKNN (own domain)"]
    assert set(outcome["transfer"]["model"]) == set(outcome["newcomers_transfer"]["model"]) == {"ItemKNN"}


def test_later_events_change_no_rank(done, shop, without_ray, without_page):
    future = random_log(1, users=200, events=300, items=90).assign(timestamp=pd.Timestamp("2024-01-21"))
    future["user_id"] = future["user_id"].str.replace("u", "a")  # they sort first
    build("shop", log=pd.concat([until("2024-01-21"), future]))
    backtest(**BLENDED, **shop | {"data_path": "dataset_atomic"}, run_dir="other")
    for replay in (REPLAY, "runs/shop/Trending/seed-0"):
        pd.testing.assert_frame_equal(ranks_in(f"other/{replay}", 1), ranks_in(Path(done["run_dir"], replay), 1))


def test_a_kill_in_any_step_resumes_to_the_same_ranks(done, shop, without_ray, without_page):
    shutil.copytree(done["run_dir"], "killed")
    shutil.rmtree(replay := Path("killed", REPLAY))
    # Before the first run is listed, in the midst of an update, after one, and before an old run is deleted.
    folder, updating, replaying = (
        import_module(f"recbole_cdsr.{name}")
        for name in ("experiments.backtest.folder", "training.update", "experiments.backtest.replay")
    )
    kills = (
        (folder, "write_json", 2),
        (updating, "finish", 2),
        (folder, "write_json", 2),
        (replaying, "_keep_latest_run", 3),
    )
    steps = []
    for owner, name, call in kills:
        with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
            interrupt_at(patch, owner, name, call)
            backtest(**BLENDED, **shop, run_dir="killed")
        steps.append(len(read_json(replay / "replay.json")["steps"]))
    backtest(**BLENDED, **shop, run_dir="killed")
    whole = Path(done["run_dir"], REPLAY)
    assert steps == [0, 2, 3, 5] and {*replay.iterdir()} == {replay / path.name for path in whole.iterdir()}
    assert RunFolder(replay / "run").result["weights_sha256"] == RunFolder(whole / "run").result["weights_sha256"]
    assert all(ranks_in(replay, period).equals(ranks_in(whole, period)) for period in (1, 2, 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": "2024-01-18"}, "start was '2024-01-17T"),
        ({"every": "5d"}, "other settings"),
        ({"end": "2024-01-20"}, "end was '2024-01-29T"),
        ({"update_epochs": 0}, "update_epochs was 1"),
        ({"eval_args.mode": "uni9"}, "mode was 'full'"),
        ({"epochs": 2, "seeds": 1}, "epochs was 1"),
        ({"data_path": "dataset_atomic"}, "has changed"),
    ],
)
def test_a_folder_refuses_other_settings_or_data(done, shop, change, message):
    build("shop", log=LOG[1:])
    manifest = (file := Path(done["run_dir"], "backtest.json")).read_bytes()
    with pytest.raises(CDSRError, match=message):
        backtest(**BLENDED | shop | change, run_dir=done["run_dir"])
    assert file.read_bytes() == manifest


def test_refreshed_figures_begin_where_every_replay_has_them(done, shop, without_page):
    shutil.copytree(done["run_dir"], "copy")
    file = Path("copy", REPLAY, "ranks/0001.parquet")
    pd.read_parquet(file).drop(columns="refreshed_rank").to_parquet(file)
    manifest = read_json(Path("copy", REPLAY, "replay.json"))
    manifest["steps"][2]["ranks_sha256"] = hashlib.sha256(file.read_bytes()).hexdigest()
    write_json(Path("copy", REPLAY, "replay.json"), manifest)
    outcome = backtest(**BLENDED, **shop, run_dir="copy")
    later = done["refreshed_periods"].query("start > '2024-01-18'").reset_index(drop=True)
    pd.testing.assert_frame_equal(outcome["refreshed_periods"], later)
    pd.testing.assert_frame_equal(outcome["results"], done["results"])
    assert "Only the periods from 2024-01-21" in outcome["tables"][1].note


def test_damaged_ranks_are_noticed(done, shop):
    shutil.copytree(done["run_dir"], "copy")
    shutil.copy(f"copy/{REPLAY}/ranks/0001.parquet", "copy/runs/shop/Trending/seed-0/ranks")
    with pytest.raises(CDSRError, match="is damaged"):
        backtest(**BLENDED, **shop, run_dir="copy")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": Path(__file__).parents[1] / "examples/recency_model.py"}, "Recency cannot be updated"),
        ({"start": "2024-01-04"}, "nothing to train on"),
        ({"every": "99999w"}, "not the length"),
        ({"start": "2025-01-01"}, "nothing to rank"),
        ({"start": "2024-01-22", "end": "2024-01-24"}, "nothing to rank"),
        ({"end": "2024-01-17"}, "must be after"),
        ({"start": "soon"}, "--start"),
        ({"every": "1s"}, "the limit is 1,000"),
        *[({"every": every}, "not the length of a period") for every in ("7", "1m", "1M", "0d", "-1d", "weekly", "")],
        ({"dataset": "shop,demo"}, "one data set"),
        ({"eval_args.split": "leave_one_out"}, "takes no eval_args.split"),
        ({"protocol": 1}, "protocol 1"),
        ({"update_epochs": -1}, "update_epochs"),
    ],
)
def test_refusals_come_before_any_work(shop, capsys, change, message):
    assert cli("backtest", *flags({"models": "SASRec", "run_dir": "out"} | shop | change)) == 1
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_variants_share_their_rules_and_trending_stays_plain(shop, without_ray, without_page):
    for variants, message in [
        ({"mine": {"model": "Pop", "exclude_seen": True}}, "different protocols"),
        ({"Trending": {"model": "Trending", "blend": True}}, "plain trending list"),
    ]:
        with pytest.raises(CDSRError, match=message):
            backtest(experiment={"variants": variants}, **shop)
    outcome = backtest("Trending", **shop, end="2024-01-18", blend=True)
    assert not RunFolder(outcome["runs"]["Trending"][0]).settings["blend"]
    assert outcome["periods"]["end"].unique().tolist() == ["2024-01-18T00:00:00+00:00"]


def test_data_that_cannot_be_replayed_is_refused(shop):
    tables = atomic.read(shop["data_path"] / "shop")
    atomic.write(replace(tables, events=tables.events.assign(sequence=tables.events["user"])), Path("data/shop"))
    with pytest.raises(CDSRError, match="overlapping windows"):
        backtest("Pop", **shop | {"data_path": "data"})
    build("shop", log=LOG[(LOG["domain"] == "a") | (LOG["timestamp"] > "2024-01-20")])
    with pytest.raises(CDSRError, match="'b' has no event before"):
        backtest("Pop", **WHEN)


def test_periods_follow_the_data_sets_clock():
    build("shop", log=LOG.assign(timestamp=LOG["timestamp"] + pd.Timedelta(days=74)), timezone="Europe/Paris")
    tables = atomic.read(Path("dataset_atomic/shop"))
    weeks = ["2024-03-20T00:00:00+01:00", "2024-03-27T00:00:00+01:00", "2024-04-03T00:00:00+02:00"]
    for every in ("1w", "7d", "7 days", pd.Timedelta(days=7)):
        assert schedule_of(tables, "2024-03-27", every, "2024-04-03", 0).moments == weeks
    assert set(np.diff(schedule_of(tables, "2024-03-27", "12h", None, 0).edges)) == {12 * 3600 * 10**9}
    last = pd.Timestamp(tables.events["time"].max(), tz="UTC")
    assert len(schedule_of(tables, last - pd.Timedelta(days=1), "1d", None, 0).ranked) == 2


def test_the_past_is_the_data_set_that_one_could_have_built_then():
    log, cut = funnel(users=8), pd.Timestamp("2024-01-10")
    log = pd.concat([log, log[:1].assign(event="call", timestamp=cut, user_id="later", item_id="fresh")])
    launches = {"launched": "2024-01-09", "announced": "2024-01-10", "listed": None}
    items = pd.DataFrame({"item_id": [*launches], "domain": "a", "available_from": [*launches.values()]})
    vectors = items[["item_id", "domain"]].assign(v0=[1.0, 2.0, 3.0], v1=1.0)
    build("whole", log=log, items=items, item_vectors=vectors, **TYPES)
    build("then", log=until(cut, log), items=items[:1], item_vectors=vectors[:1], **TYPES)
    past, then = before(atomic.read(Path("dataset_atomic/whole")), cut.value), atomic.read(Path("dataset_atomic/then"))
    assert events_of(past) == events_of(then) and past.fingerprint() == then.fingerprint()


def test_the_last_run_has_every_listed_item_and_they_change_no_rank(without_ray, without_page):
    log = random_log(0)
    items = pd.DataFrame({"domain": "a", "item_id": ["unsold", "coming"], "available_from": ["", "2024-06-01"]})
    options = {"start": "2024-01-22", "blend": True, "embedding_size": 8, "epochs": 1, "use_gpu": False}
    for name, listing in (("listed", items), ("plain", None)):
        build(name, log=log, items=listing)
        (run,) = backtest("SASRec", name, run_dir=name, **options)["runs"]["SASRec"]
        found = set(Recommender.load(run).recommend("a", 999, users=["x"], at="2024-06-01")["item_id"])
        assert ({"unsold", "coming"} <= found) == (name == "listed")
    assert ranks_in(Path("listed/runs/listed/SASRec/seed-0"), 1).equals(
        ranks_in(Path("plain/runs/plain/SASRec/seed-0"), 1)
    )


@pytest.mark.parametrize("sample", sorted(Path(__file__).parent.glob("stored/backtest-*")), ids=lambda path: path.name)
def test_a_stored_backtest_goes_on(sample, without_ray):
    """Its Trending is finished, and its blend was killed after the first period."""
    shutil.copytree(sample, ".", dirs_exist_ok=True)
    outcome = backtest(experiment="variants.yaml", start="2024-01-15", run_dir="backtest")
    periods = outcome["periods"].query("metric == 'MRR' and domain == 'a'")
    assert len(periods) == 4 and periods["mean"].notna().all()
    assert outcome["refreshed"].empty == (
        "refreshed_rank" not in ranks_in(sample / "backtest/runs/sample/Trending/seed-0", 1)
    )
    for model, period in (("Trending", 1), ("Trending", 2), ("blended", 1)):
        ranks = ranks_in(sample / f"backtest/runs/sample/{model}/seed-0", period).query("domain == 'a'")["rank"]
        assert periods[periods["model"] == model]["mean"].iloc[period - 1] == pytest.approx((1 / ranks).mean())
        assert len(Recommender.load(outcome["runs"][model][0]).recommend(top_k=1)) == 12
