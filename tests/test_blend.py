"""Runs that know the time of a request."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import cli, random_log, scores_of
from hypothesis import given, settings
from hypothesis import strategies as st
from test_runs import interrupt_at

import recbole_cdsr as api
from recbole_cdsr import CDSRError, Recommender, build, compare, evaluate, refit, train, tune
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.runs.folder import RunFolder

CUTS = ["2024-01-15", "2024-01-22"]
QUICK = {"embedding_size": 8, "epochs": 1, "use_gpu": False}


def mrr(result, split="test"):
    return np.mean([domain["mrr"] for domain in result[split].values()])


def ranks(run):
    return pd.read_csv(Path(run, "ranks.csv")).query("split == 'test'").reset_index(drop=True)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A log with a growing catalogue, its folder, and ABXILive's run on a time split of it."""
    log, folder = random_log(3, events=1500, growing=True), tmp_path_factory.mktemp("shop")
    build("shop", log=log, split_dates=CUTS, data_path=folder)
    return log, folder, Path(train("ABXILive", "shop", data_path=folder, run_dir=folder / "run", **QUICK)["run_dir"])


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6))
def test_no_other_event_at_or_after_a_request_changes_its_scores(shop, seed):
    pipeline, random = RunFolder(shop[2]).load(None, {}), np.random.default_rng(seed)
    targets, tables = pipeline.dataset.targets("test"), pipeline.dataset.tables
    index = random.integers(len(targets), size=1)
    events, now = tables.events.copy(), targets.times[index]
    later = events["time"] >= now[0]
    events.loc[later, "item"] = random.integers(len(tables.items), size=later.sum())
    events.loc[later, "time"] = now[0] + random.integers(3, size=later.sum()) * 10**14
    events = events[~later | (random.random(len(events)) < 0.8)].sort_values(["user", "time"], ignore_index=True)
    dataset = CDSRDataset(pipeline.config, replace(tables, events=events))
    changed = Pipeline(pipeline.config, dataset, pipeline.model, pipeline.state)
    for domain in range(2):
        before, after = (
            scores_of(each, targets.histories(index), domain, False, now)[0] for each in (pipeline, changed)
        )
        assert torch.equal(before, after) and before.isfinite().any()


def test_later_events_change_no_rank_from_build_to_test(shop):
    log, _, run = shop
    earlier, later = (log[mask] for mask in (log["timestamp"] < "2024-01-25", log["timestamp"] >= "2024-01-25"))
    later = later.assign(user_id=later["user_id"].str.replace("u000", "a"), item_id=later["item_id"].str[::-1])
    build("shop", log=pd.concat([later, earlier]), split_dates=CUTS)
    other = train("ABXILive", "shop", **QUICK)
    assert other["signals_sha256"] == RunFolder(run).result["signals_sha256"]
    counts = earlier[earlier["timestamp"] >= CUTS[1]]["user_id"].value_counts()

    def early(table):
        kept = table[table.groupby("user_id").cumcount() < table["user_id"].map(counts)]
        return kept.sort_values("user_id", kind="stable", ignore_index=True)

    assert len(early(ranks(run))) == counts.sum() and early(ranks(run)).equals(early(ranks(other["run_dir"])))


@pytest.mark.parametrize("model", ["ABXILive", "Repeat", "SASRec"])
def test_recommending_at_a_targets_time_gives_its_rank(shop, model):
    log, folder, run = shop
    run = run if model == "ABXILive" else train(model, "shop", data_path=folder, **QUICK)["run_dir"]
    recommender, targets = Recommender.load(run), log[log["timestamp"] >= CUTS[1]].assign(rank=ranks(run)["rank"].array)
    for row in targets[::20].itertuples():
        history = log[(log["user_id"] == row.user_id) & (log.index != row.Index)]
        for whose in ({"users": [row.user_id]}, {"history": history}):
            found = recommender.recommend(row.domain, 1000, at=row.timestamp, **whose).set_index("item_id")["score"]
            assert ((found >= found[row.item_id]).sum() if row.item_id in found else np.inf) == row.rank


def test_a_long_history_ranks_as_in_evaluation():
    log = random_log(4, users=2, events=2400, items=300)
    build("long", log=log, split_dates=["2024-01-24", "2024-01-28"])
    run = train("Trending", "long", blend=True)["run_dir"]
    targets, recommender = (
        log[log["timestamp"] >= "2024-01-28"].assign(rank=ranks(run)["rank"].array),
        Recommender.load(run),
    )
    for row in targets[np.isfinite(targets["rank"])][::8].itertuples():
        found = recommender.recommend(row.domain, 1000, users=[row.user_id], at=row.timestamp)
        assert found["item_id"][row.rank - 1] == row.item_id


@pytest.mark.parametrize("split_dates", [None, CUTS])
def test_on_a_random_log_the_blend_scores_at_chance(split_dates):
    build("noise", log=random_log(5, users=700, events=5000, items=50), split_dates=split_dates)
    result = train("ABXILive", "noise", exclude_seen=False, **QUICK)
    chance = np.mean(1 / np.arange(1, 51))
    assert result["blend"]["fitted_on"] > 500 and mrr(result) == pytest.approx(chance, abs=0.015)
    assert np.mean([*result["blend"]["cross_validated"].values()]) < min(chance + 0.015, mrr(result, "valid"))


def bursting_log():
    """Each day, half of the events go to that day's item."""
    log = random_log(6, users=300, events=3000, items=100)
    hit = np.random.default_rng(0).random(len(log)) < 0.5
    return log.assign(item_id=log["item_id"].mask(hit, log["domain"] + log["timestamp"].dt.day.astype(str)))


def test_a_planted_burst_is_found_and_a_model_that_loses_to_it_is_named(capsys):
    build("shop", log=bursting_log(), split_dates=CUTS)
    blended = train("CA-CDSR", "shop", blend=True, exclude_seen=False, **QUICK)
    worth = {name: np.mean([*gains.values()]) for name, gains in blended["blend"]["worth"].items()}
    assert mrr(blended) > 0.35 and max(worth, key=worth.get) == "trend" and blended["knows_request_time"]
    assert blended["clock"]["trend_half_life_seconds"] < 86_400
    assert cli("train", "--model=SASRec", "--dataset=shop", "--epochs=1", "--run_dir=run", "--exclude_seen=false") == 0
    assert "In a, SASRec is BEHIND the best list, Trending" in capsys.readouterr().out
    result = RunFolder("run").result
    for name, figures in result["baselines"]["lists"].items():
        alone = train(name, "shop", exclude_seen=False)["test"]
        assert figures == pytest.approx({domain: own["mrr"] for domain, own in alone.items()})
    assert not result["knows_request_time"] and result["baselines"]["model"]["a"] == result["test"]["a"]["mrr"]


def test_planted_repeats_are_found():
    log = random_log(7, users=200, events=3000, items=400)
    favourites = log["domain"] + log["user_id"].str[1:].astype(int).astype(str)
    build("shop", log=log.assign(item_id=log["item_id"].mask(np.arange(len(log)) % 2 == 0, favourites)))
    result = train("ABXILive", "shop", **QUICK)
    lists = {name: np.mean([*figures.values()]) for name, figures in result["baselines"]["lists"].items()}
    assert min(mrr(result), lists["Repeat"]) > 0.35 and max(lists["Trending"], lists["Pop"]) < 0.1


def test_a_new_user_gets_the_trend_whatever_stray_dates_there_are():
    stray = pd.DataFrame({"user_id": "x", "domain": "b", "item_id": "b1", "timestamp": [pd.Timestamp("2037-01-01")]})
    build("shop", log=pd.concat([bursting_log(), stray]))
    recommender = Recommender.load(train("ABXILive", "shop", exclude_seen=False, **QUICK)["run_dir"])
    for at, item in ((None, "a28"), ("2030-01-01", "a28"), ("2024-01-10 23:00", "a10")):
        assert recommender.recommend("a", 1, users=["nobody"], at=at)[["item_id", "source"]].iloc[0].tolist() == [
            item,
            "trending",
        ]
    assert recommender.recommend("a", 1)["item_id"].mode()[0] == "a28"
    assert recommender.recommend(users=["u0001", "new"]).equals(
        recommender.recommend(users=["u0001", "new"], at="2024-01-29")
    )
    for at, message in (("soon", "is not a date"), ("2020-01-01", "before any item exists"), (2024, "before any item")):
        with pytest.raises(CDSRError, match=message):
            recommender.recommend(at=at)


def test_a_list_is_the_same_alone_and_beside_a_later_history(shop):
    log, _, run = shop
    own, recommender = log[log["user_id"] == "u0001"], Recommender.load(run)
    later = own.assign(user_id="new", timestamp=own["timestamp"] + pd.Timedelta(days=90))
    together = recommender.recommend(history=pd.concat([later, own])).query("user_id == 'u0001'")
    pd.testing.assert_frame_equal(together.reset_index(drop=True), recommender.recommend(users=["u0001"]))


def test_a_moment_is_in_the_zone_of_the_data_set():
    build("shop", log=bursting_log(), timezone="Asia/Tokyo")
    recommender = Recommender.load(train("Trending", "shop")["run_dir"])
    local, stated = (recommender.recommend(users=["x"], at=at) for at in ("2024-01-10 23:00", "2024-01-10T14:00Z"))
    assert local.equals(stated) and local["item_id"][0] == "a10"


def test_a_refit_that_is_told_to_keeps_the_weights_even_if_it_is_interrupted(shop, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, RunFolder, "save_signal_state", 1)
        refit(shop[2], run_dir="final", follow_data=False)
    assert train(run_dir="final")["signals_sha256"] == RunFolder(shop[2]).result["signals_sha256"]
    assert len(Recommender.load("final").recommend(users=["u0001"])) == 20


def test_a_stored_blend_is_scored_as_it_was_and_is_checked(shop):
    run = shutil.copytree(shop[2], "copy")
    assert evaluate(run)["test"] == RunFolder(run).result["test"]
    state = json.loads(Path(run, "signals.json").read_text())
    Path(run, "signals.json").write_text(json.dumps(state | {"trend_half_life": 1}))
    with pytest.raises(CDSRError, match=r"signals\.json is damaged"):
        Recommender.load(run)


def test_too_few_targets_leave_sound_defaults(caplog):
    log = bursting_log()
    build("shop", log=log[log["timestamp"] >= "2024-01-20"], split_dates=["2024-01-21 20:00", "2024-01-22"])
    result = train("ABXILive", "shop", exclude_seen=False, **QUICK)
    assert result["blend"]["fitted_on"] == 0 and "default weights" in caplog.text
    assert mrr(result) > 2 * np.mean([*result["baselines"]["lists"]["Pop"].values()])


def test_few_validation_targets_leave_a_ranker_that_is_fitted_on_training_ones():
    build("shop", log=bursting_log(), split_dates=["2024-01-21 20:00", "2024-01-22"])
    result = train("Trending", "shop", blend=True, exclude_seen=False)
    assert result["blend"]["fitted_on"] > 1000 and mrr(result) > 0.35


@pytest.mark.parametrize("times", [lambda log: log.groupby("user_id").cumcount(), lambda log: 1_700_000_000])
def test_without_a_calendar_its_signals_are_off(times):
    build("shop", log=random_log(8, users=150).assign(timestamp=times), ties="file")
    result = train("ABXILive", "shop", run_dir="run", exclude_seen=False, **QUICK)
    assert result["blend"]["signals"] == ["model", "repeats"] and not result["knows_request_time"]
    assert "these signals are off: trend, neighbours" in Path("run/train.log").read_text()
    assert result["baselines"]["lists"]["Trending"] == result["baselines"]["lists"]["Pop"]
    assert set(Recommender.load("run").recommend(users=["nobody"])["source"]) == {"popular"}


def test_export_says_that_vectors_leave_the_signals_out(shop, caplog):
    assert len(Recommender.load(shop[2]).item_vectors()) and "leave out its signals (trend, repeats" in caplog.text


def test_recboles_steps_fit_the_same_blend(shop):
    config = api.CDSRConfig("ABXILive", "shop", config_dict={"data_path": shop[1], **QUICK})
    train_data, valid_data, test_data = api.data_preparation(config, api.create_dataset(config))
    model = RunFolder(shop[2]).load(None, {}).model
    trainer = api.get_trainer(config["MODEL_TYPE"], config["model"])(config, model)
    score, _ = trainer.fit(train_data, valid_data, saved=False)
    assert trainer.signal_state.ranker.is_fitted and 0 < score < 1
    blended = trainer.evaluate(test_data)
    config["blend"] = False
    assert blended != trainer.evaluate(test_data)


def test_a_sweep_chooses_on_targets_that_the_blend_was_not_fitted_on(without_ray):
    build("shop", log=bursting_log(), split_dates=CUTS)
    sweep = tune("Pop", "shop", {"blend": [False, True]}, exclude_seen=False, run_dir="runs/sweep")
    result, score = sweep["result"], sweep["trials"]["valid_score"][0]
    assert sweep["best"] == {"blend": True}
    assert score == pytest.approx(np.mean([*result["blend"]["cross_validated"].values()])) != mrr(result, "valid")
    train("Pop", "shop", exclude_seen=False, run_dir="runs/plain")
    report = compare(runs="runs", run_dir="report")
    assert set(report["signals"]["signal"]) == {"model", "trend", "repeats", "neighbours"}
    assert (
        "blend=True ‡" in Path("report/results.md").read_text()
        and "signal worth" in Path("report/report.html").read_text()
    )
