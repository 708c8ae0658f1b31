"""Lists that stand for a period, their probabilities, and audiences."""

from math import log2
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, random_log
from hypothesis import given
from hypothesis import strategies as st
from test_signals import World

from recbole_cdsr import CDSRError, Recommender, backtest, build, compare, evaluate, refit, train, tune, update
from recbole_cdsr.evaluation.metrics import per_list
from recbole_cdsr.ranking.horizon import PERIODS_BACK, activity_of
from recbole_cdsr.runs.folder import RunFolder

START, WEEK = pd.Timestamp("2024-01-01"), pd.Timedelta(days=7)
TEST_FROM = START + 11 * WEEK
SIGNALS = {"blend": ["trend", "repeats"], "horizon": "7d"}


def groceries():
    """In each week, an even user comes with a chance of 0.8 and an odd one of 0.2. A visit has each of the user's
    three favourites in a with a chance of 0.7, and any one item of b. Only users from 100 on never buy in b.
    """
    random, rows = np.random.default_rng(0), []
    for user in range(160):
        favourites = random.choice(30, 3, replace=False)
        for week in np.flatnonzero(random.random(12) < (0.2 if user % 2 else 0.8)):
            time = START + (week + random.random()) * WEEK
            items = [f"a{item}" for item in favourites[random.random(3) < 0.7]]
            items += [f"b{random.integers(20)}"] * (user < 100)
            rows += [(f"u{user}", item[0], item, time.floor("s")) for item in items]
    rows.append(("u0", "a", "a0", START + 12 * WEEK))
    return pd.DataFrame(rows, columns=["user_id", "domain", "item_id", "timestamp"])


LOG = groceries()
PAST, TEST = LOG[LOG["timestamp"] < TEST_FROM], LOG[LOG["timestamp"].between(TEST_FROM, TEST_FROM + WEEK, "left")]


@pytest.fixture(scope="module")
def weekly(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weekly")
    build("shop", log=LOG, data_path=folder)
    settings = {"horizon": "7d", "embedding_size": 8, "epochs": 1, "use_gpu": False}
    return train("ABXILive", "shop", data_path=folder, run_dir=folder / "run", **settings)


@pytest.fixture(scope="module")
def recommender(weekly):
    return Recommender.load(weekly["run_dir"])


def plain_metrics(listed, taken, k):
    places = [place for place, item in enumerate(listed[:k], 1) if item in taken]
    ideal = min(len(taken), k)
    return {
        "precision": len(places) / k,
        "recall": len(places) / len(taken),
        "ndcg": sum(1 / log2(1 + place) for place in places) / sum(1 / log2(2 + place) for place in range(ideal)),
        "map": sum(hits / place for hits, place in enumerate(places, 1)) / ideal,
        "hit": bool(places),
    }


@given(st.lists(st.sets(st.integers(1, 12), min_size=1), min_size=1), st.integers(1, 8))
def test_the_metrics_of_lists_are_the_plain_ones(taken, k):
    ranks = np.array([rank for own in taken for rank in own], dtype=float)
    lists = np.repeat(np.arange(len(taken)), [len(own) for own in taken])
    expected = pd.DataFrame([plain_metrics(range(1, 13), own, k) for own in taken], dtype=float)
    for name in expected:
        np.testing.assert_allclose(per_list(f"{name}@{k}", ranks, lists), expected[name])
    assert per_list("MRR", ranks, lists).tolist() == [1 / min(own) for own in taken]


@given(st.integers(0, 10**6))
def test_a_users_activity_is_that_of_a_plain_loop(seed):
    world = World(seed)
    found = activity_of(world.requests, 56)
    for row, now in enumerate(world.requests.times):
        history = world.requests.histories.take(np.array([row]))
        ages, in_domain = now - history.times, np.isin(history.items, world.items)
        for periods in PERIODS_BACK:
            assert found[f"events_in_{periods}_periods"][row] == np.log1p((ages <= periods * 56).sum())
            for name, own in (("visits", ages), ("own_visits", ages[in_domain])):
                latest_of_visits = {age // 2: age for age in own}.values()
                assert found[f"{name}_in_{periods}_periods"][row] == np.log1p(
                    sum(age <= periods * 56 for age in latest_of_visits)
                )
        ends = [found[f"periods_since_{end}_event"][row] for end in ("first", "last")]
        assert ends == pytest.approx(np.log1p(ages[[0, -1]] / 56) if len(ages) else [0, 0])


def test_the_figures_are_those_of_the_lists_that_recommend_gives_at_the_periods_start(weekly, recommender):
    lists = recommender.recommend(users=LOG["user_id"].unique(), at=TEST_FROM)
    listed = lists.groupby(["domain", "user_id"])["item_id"].agg(list)
    for domain, own in TEST.groupby("domain"):
        taken = own.groupby("user_id")["item_id"].agg(set)
        expected = pd.DataFrame(
            [plain_metrics(listed[domain, user], items, 10) for user, items in taken.items()]
        ).mean()
        figures = weekly["test"][domain]
        for name in ("precision", "recall", "ndcg", "map"):
            assert figures[f"{name}@10"] == pytest.approx(expected[name])
        assert figures["lists"] == len(taken) and 0 < figures["itemcoverage@10"] <= 1

    of_known_users = lists[lists["source"] == "model"]
    totals = weekly["probabilities"]["all"]
    assert totals["expected"] == pytest.approx(of_known_users["score"].sum(), rel=1e-4)
    assert totals["observed"] == len(of_known_users.merge(TEST.drop_duplicates(["user_id", "item_id"])))
    repeats = TEST.merge(PAST[["user_id", "item_id"]].drop_duplicates()).drop_duplicates(["user_id", "item_id"])
    assert weekly["repeats"]["targets"] == len(repeats) == weekly["baselines"]["repeats"]["targets"]
    assert weekly["first_time"]["targets"] + len(repeats) == weekly["baselines"]["targets"]


def test_a_score_is_a_probability_that_includes_whether_the_user_comes(weekly, recommender):
    for band in ("all", "top_tenth"):
        totals = weekly["probabilities"][band]
        assert totals["expected"] == pytest.approx(totals["observed"], rel=0.25)
    lists = recommender.recommend("a", 3)
    by_parity = lists.groupby(lists["user_id"].str[1:].astype(int) % 2)["score"].mean()
    assert by_parity.tolist() == pytest.approx([0.8 * 0.7, 0.2 * 0.7], abs=0.1)
    scores = recommender.recommend(top_k=1000, users=["u1", "nobody"])["score"]
    assert scores.between(0, 1).all() and len(scores) == 100


def test_a_quiet_last_period_does_not_set_the_level_of_the_probabilities():
    in_last_period = LOG["timestamp"].between(TEST_FROM - WEEK, TEST_FROM)
    stays_away = LOG["user_id"].str[1:].astype(int) % 4 < 2
    build("shop", log=LOG[~(in_last_period & stays_away)])
    totals = train("Trending", "shop", **SIGNALS)["probabilities"]["all"]
    # That period's level would be a half. The absent users' own lower activity still counts.
    assert 0.65 < totals["expected"] / totals["observed"] < 1.1


def test_no_test_event_changes_the_fit():
    later = LOG["timestamp"] >= TEST_FROM
    dates, states = [str(TEST_FROM - WEEK), str(TEST_FROM)], []
    for log in (LOG, LOG.assign(item_id=LOG["item_id"].mask(later, LOG["domain"] + "1"))):
        build("shop", log=log, split_dates=dates, replace=True)
        states.append(train("Trending", "shop", **SIGNALS)["signals_sha256"])
    assert states[0] == states[1]


def test_an_items_audience_is_the_users_with_the_highest_scores_for_it(recommender):
    scores = recommender.recommend("a", 1000).query("item_id == 'a3'").set_index("user_id")["score"]
    buyers = set(LOG.query("item_id == 'a3'")["user_id"])
    is_buyer = scores.index.isin(buyers)
    for seen, wanted in ((None, scores), ("only", scores[is_buyer]), ("never", scores[~is_buyer])):
        found = recommender.audience("a3", top_k=7, seen=seen)
        assert found["user_id"].tolist() == wanted.nlargest(7).index.tolist()
        np.testing.assert_allclose(found["score"], wanted.nlargest(7), rtol=1e-4)


def test_a_domains_audience_has_the_chance_of_anything_there_and_the_likeliest_item(weekly, recommender):
    found = recommender.audience(domain="b", top_k=1000)
    numbers = found["user_id"].str[1:].astype(int)
    means = found["score"].groupby(np.where(numbers < 100, numbers % 2, 2)).mean()
    assert means.tolist() == pytest.approx([0.8, 0.2, 0], abs=0.15)
    best = recommender.recommend("b", 1).set_index("user_id")["item_id"]
    assert found["item_id"].tolist() == best[found["user_id"]].tolist()
    assert cli("audience", weekly["run_dir"], "--domain=b", "--seen=never", "--top_k=999", "--output=people.csv") == 0
    newcomers = pd.read_csv("people.csv")
    assert list(newcomers) == ["user_id", "rank", "score", "domain", "item_id"]
    assert set(newcomers["user_id"]) == set(LOG["user_id"]) - set(LOG.query("domain == 'b'")["user_id"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either"),
        ({"item": "a1", "domain": "a"}, "either"),
        ({"item": "zz"}, "no item 'zz'"),
        ({"domain": "c"}, "domain 'c'"),
        ({"domain": "a", "seen": "always"}, "seen"),
        ({"domain": "a", "top_k": 0}, "top_k"),
    ],
)
def test_a_bad_audience_is_refused(recommender, arguments, message):
    with pytest.raises(CDSRError, match=message):
        recommender.audience(**arguments)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": 7}, "not the length of a period"),
        ({"horizon": "30d"}, "3 past periods"),
        ({"horizon": "7d", "eval_args.mode": "uni10"}, "no sampled"),
        ({"horizon": "7d", "eval_args.split": "leave_one_out"}, "split in time"),
        ({"horizon": "7d", "eval_args.split": {"TS": ["2024-03-10", "2024-03-12"]}}, "whole period for validation"),
    ],
)
def test_a_horizon_says_what_it_lacks(weekly, settings, message):
    with pytest.raises(CDSRError, match=message):
        train("ABXILive", "shop", data_path=Path(weekly["run_dir"]).parent, **settings)


def test_without_a_calendar_or_a_horizon_there_are_no_probabilities():
    build("counted", log=random_log(0).assign(timestamp=lambda log: log.groupby("user_id").cumcount()))
    with pytest.raises(CDSRError, match="needs a calendar"):
        train("ABXILive", "counted", horizon="1d")
    with pytest.raises(CDSRError, match="run with a horizon"):
        Recommender.load(train("Pop", "counted")["run_dir"]).audience(domain="a")


def test_a_stored_run_scores_as_it_did(weekly):
    again = evaluate(weekly["run_dir"])
    assert (again["test"], again["probabilities"]) == (weekly["test"], weekly["probabilities"])
    with pytest.raises(CDSRError, match="no sampled"):
        evaluate(weekly["run_dir"], eval_args={"mode": "uni10"})


def test_an_update_scores_the_lists_that_were_sent_and_a_refit_keeps_probabilities():
    build("shop", log=PAST)
    first = train("Trending", "shop", eval_args={"split": "none"}, **SIGNALS)["run_dir"]
    listed = (
        Recommender.load(first).recommend("a", users=LOG["user_id"].unique()).groupby("user_id")["item_id"].agg(list)
    )
    updated = update(first, TEST)
    taken = TEST.query("domain == 'a'").groupby("user_id")["item_id"].agg(set)
    expected = np.mean([plain_metrics(listed[user], items, 10)["ndcg"] for user, items in taken.items()])
    assert updated["update"]["drift"]["model"]["a"] == pytest.approx(expected, abs=0.01)
    scores = Recommender.load(refit(updated["run_dir"])["run_dir"]).recommend("a", 3, users=["u0", "u2", "u4", "u6"])
    assert scores["score"].mean() == pytest.approx(0.8 * 0.7, abs=0.15)


def test_a_comparison_has_each_runs_figures_and_draws_the_probabilities(weekly):
    folder = Path(weekly["run_dir"]).parent
    repeat = train("Repeat", "shop", data_path=folder, horizon="1w", run_dir="repeat")
    results = compare(runs=[weekly["run_dir"], "repeat"], run_dir="report")["results"].set_index(
        ["model", "domain", "metric"]
    )
    for name, run in (("ABXILive", weekly), ("Repeat", repeat)):
        assert results["mean"][name, "a", "NDCG@10"] == pytest.approx(run["test"]["a"]["ndcg@10"])
    assert repeat["test"]["a"]["ndcg@10"] == pytest.approx(weekly["baselines"]["lists"]["Repeat"]["a"])
    assert "Expected against observed" in Path("report/report.html").read_text()
    assert "lists that stand for 7 days" in Path("report/results.md").read_text()


def test_a_backtest_scores_each_periods_lists(weekly, without_ray, without_page):
    options = {"data_path": Path(weekly["run_dir"]).parent, "horizon": "7d", "start": TEST_FROM - WEEK}
    found = backtest("Repeat", "shop", end=TEST_FROM + WEEK, run_dir="backtest", columns="NDCG@10", **options)
    last = found["periods"].query("model == 'Repeat' and domain == 'a' and metric == 'NDCG@10'").iloc[-1]
    assert last["targets"] == weekly["test"]["a"]["lists"]
    assert last["mean"] == pytest.approx(weekly["baselines"]["lists"]["Repeat"]["a"], abs=0.03)
    with pytest.raises(CDSRError, match="each period is that long"):
        backtest("Repeat", "shop", every="1d", **options)


def test_a_sweep_chooses_by_the_validation_periods_lists(weekly, without_ray):
    options = {"data_path": Path(weekly["run_dir"]).parent, "horizon": "7d"}
    sweep = tune("Pop", "shop", {"blend": [False, ["repeats"]]}, run_dir="sweep", **options)
    assert sweep["best"] == {"blend": ["repeats"]} and RunFolder("sweep/best").settings["valid_metric"] == "NDCG@10"
    assert sweep["trials"]["valid_score"][0] == pytest.approx(
        np.mean([*sweep["result"]["blend"]["cross_validated"].values()])
    )
