"""The figures for lists that are refreshed once a day, and those for people who are new to a domain."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import LOO, cli, random_histories, random_log, setup

from recbole_cdsr import Recommender, build, compare, train, update
from recbole_cdsr.evaluation.batches import EvalDataLoader
from recbole_cdsr.evaluation.ranks import evaluate_targets
from recbole_cdsr.evaluation.refreshed import daily_refreshes, refreshed_ranks
from recbole_cdsr.runs.folder import RunFolder

ZONE = "America/New_York"
CUT = pd.Timestamp("2024-01-24 09:00", tz=ZONE)
LOG = random_log(3, users=150, events=1100, items=30, growing=True)
LOG["timestamp"] = LOG["timestamp"].dt.tz_localize(ZONE)
TEST = LOG[LOG["timestamp"] >= CUT].reset_index(drop=True)
REFRESHES = TEST["timestamp"].dt.normalize().clip(lower=CUT)
QUICK = {"embedding_size": 8, "epochs": 1, "use_gpu": False}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    path = tmp_path_factory.mktemp("data")
    build("shop", log=LOG, timezone=ZONE, split_dates=["2024-01-20", "2024-01-24 09:00"], data_path=path)
    return {"dataset": "shop", "data_path": path}


@pytest.fixture(scope="module")
def blended(shop, tmp_path_factory):
    return train("SASRec", **shop, **QUICK, blend=True, run_dir=tmp_path_factory.mktemp("runs") / "run")


def ranks_in_lists(run_dir, events, refreshes):
    """Each event's place in the list that `recommend` gives at its refresh. A tie counts against it."""
    recommender, found = Recommender.load(run_dir), []
    for moment, own in events.groupby(refreshes):
        lists = recommender.recommend(top_k=999, users=own["user_id"].unique(), at=moment)
        lists["rank"] = lists.groupby(["user_id", "domain"])["score"].rank(method="max", ascending=False)
        found.append(own.join(lists.set_index(["user_id", "domain", "item_id"]), on=["user_id", "domain", "item_id"]))
    return pd.concat(found).sort_index()["rank"].fillna(np.inf)


def mrr_by_domain(events, ranks):
    return pytest.approx((1 / ranks).groupby(events["domain"]).mean().to_dict())


def are_newcomers(log):
    in_domain = log.groupby(["user_id", "domain"]).cumcount()
    return (in_domain <= 3) & (in_domain < log.groupby("user_id").cumcount())


def test_a_refreshed_list_is_the_one_that_recommend_gives_at_the_refresh(blended, shop):
    expected = ranks_in_lists(blended["run_dir"], TEST, REFRESHES)
    pipeline = RunFolder(blended["run_dir"]).load(None, {})
    live = evaluate_targets(pipeline, pipeline.dataset.targets("test"))
    refreshes = daily_refreshes(pipeline.dataset, live.targets.times, CUT.value)
    assert refreshed_ranks(pipeline, live.targets, live.ranks, refreshes).tolist() == expected.tolist()
    assert np.isinf(expected).sum() > np.isinf(live.ranks).sum()  # items that are new since the refresh

    found = blended["baselines"]
    assert (found["freshness"], found["refreshed"]["freshness"]) == ("live", "daily")
    assert found["refreshed"]["model"] == mrr_by_domain(TEST, expected) != found["model"]
    for name in ("Trending", "Repeat", "Pop"):
        of_list = ranks_in_lists(train(name, **shop)["run_dir"], TEST, REFRESHES)
        assert found["refreshed"]["lists"][name] == mrr_by_domain(TEST, of_list)


def test_a_users_targets_of_one_day_share_a_request_and_keep_their_negatives(blended):
    for mode in ("full", "uni5"):
        pipeline = RunFolder(blended["run_dir"]).load(None, {"eval_args.mode": mode})
        live = pipeline.dataset.targets("test")
        refreshed = live.as_of(daily_refreshes(pipeline.dataset, live.times, CUT.value))
        batches = list(EvalDataLoader(pipeline.config, pipeline.dataset, refreshed))
        if mode == "full":
            requests = len(TEST.assign(refresh=REFRESHES).drop_duplicates(["user_id", "domain", "refresh"]))
            assert sum(batch.is_new_request.sum() for batch in batches) == requests < len(TEST)
    pipeline.dataset.drawn_negatives.clear()

    def samples(batches):
        return {
            index: [*row] for each in batches for index, row in zip(each.indices, each.candidates.sample, strict=True)
        }

    assert samples(batches) == samples(EvalDataLoader(pipeline.config, pipeline.dataset, live))


def test_a_day_begins_at_its_first_moment_when_the_clocks_change_at_midnight(blended):
    dataset = RunFolder(blended["run_dir"]).load(None, {}).dataset
    dataset.tables.manifest["choices"]["timezone"] = "America/Havana"
    times = pd.to_datetime(["2024-03-10T12:00-04:00", "2024-11-03T12:00-05:00"], utc=True).as_unit("ns")
    days = pd.to_datetime(["2024-03-10T01:00-04:00", "2024-11-03T00:00-04:00"], utc=True).as_unit("ns")
    assert daily_refreshes(dataset, times.asi8, 0).tolist() == days.asi8.tolist()


def test_update_ranks_a_day_with_the_lists_of_the_night_before(capsys):
    day = pd.Timestamp("2024-01-27", tz=ZONE)
    build("past", log=LOG[LOG["timestamp"] < day], timezone=ZONE)
    source = train("SASRec", "past", **QUICK, blend=True, **{"eval_args.split": "none"})["run_dir"]
    events = LOG[LOG["timestamp"].dt.normalize() == day]
    events.to_csv("day.csv", index=False)
    assert cli("update", source, "--log=day.csv", "--epochs=0", "--run_dir=next") == 0
    drift = RunFolder("next").result["update"]["drift"]
    expected = ranks_in_lists(source, events, events["timestamp"].dt.normalize())
    assert drift["refreshed"]["model"] == mrr_by_domain(events, expected) != drift["model"]
    printed = capsys.readouterr().out
    assert (
        "everyone, live" in printed and "everyone, refreshed daily" in printed and "Refreshed daily, it is" in printed
    )
    assert f"{drift['refreshed']['lists']['Trending']['a']:.4f}" in printed


def test_no_refreshed_figure_without_a_time_split_or_days():
    counters = LOG.assign(timestamp=LOG["timestamp"].rank().astype(int))
    build("counters", log=counters[:-30], split_dates=["800", "900"])
    build("shop", log=LOG)
    in_time, left_out = train("Pop", "counters"), train("Pop", "shop")
    assert "refreshed" not in in_time["baselines"] and in_time["baselines"]["freshness"] == "live"
    assert not {"refreshed", "freshness"} & left_out["baselines"].keys()
    assert "refreshed" not in update(in_time["run_dir"], counters[-30:])["update"]["drift"]


def test_newcomers_are_those_of_a_plain_count():
    _, dataset = setup(random_histories(0, 200, [9, 9, 9], longest=20), [9, 9, 9], **LOO)
    targets, expected = dataset.targets("test"), []
    for index, domain in enumerate(targets.domains):
        domains = dataset.catalogue.item_domains[targets.histories(np.array([index])).items].tolist()
        expected.append(domains.count(domain) <= 3 and set(domains) - {domain} != set())
    assert targets.are_of_newcomers.tolist() == expected and 0 < sum(expected) < len(expected)


def test_train_and_compare_show_newcomers(blended, shop, capsys):
    is_newcomer = are_newcomers(LOG)[LOG["timestamp"] >= CUT].to_numpy()

    def expected(run_dir):
        return mrr_by_domain(TEST[is_newcomer], pd.Series(RunFolder(run_dir).ranks("test"))[is_newcomer])

    for name, history in (("merged", "merged"), ("own", "own_domain")):
        train("ItemKNN", **shop, history=history, run_dir=f"runs/{name}")
    found = blended["baselines"]["newcomers"]
    assert blended["newcomers"]["model"] == found["model"] == expected(blended["run_dir"])
    assert found["lists"]["Trending"] == expected(train("Trending", **shop, run_dir="trending")["run_dir"])
    assert found["targets_by_domain"] == TEST["domain"][is_newcomer].value_counts().to_dict()
    assert cli("evaluate", blended["run_dir"]) == 0
    printed = capsys.readouterr().out
    assert "newcomers, live" in printed and f"{found['model']['b']:.4f}" in printed

    outcome = compare(runs="runs", run_dir="out")
    means = outcome["newcomers"].query("metric == 'MRR' and model == 'ItemKNN'").set_index("domain")["mean"]
    transfer = outcome["newcomers_transfer"].set_index("domain")
    assert means.to_dict() == transfer["all_domains"].to_dict() == expected("runs/merged")
    assert transfer["own_domain"].to_dict() == expected("runs/own")
    for name in ("results.md", "report.html"):
        assert Path("out", name).read_text(encoding="utf-8").count("for newcomers, with live events") == 2
