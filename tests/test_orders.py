"""An order does not predict itself."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_cdsr import CDSRError, Recommender, build, compare, evaluate, refit, train, update
from recbole_cdsr.data.splits import SplitEvents, SplitRules
from recbole_cdsr.datasets.atomic import SPLITS, Tables
from recbole_cdsr.runs.folder import RunFolder

CUTS = ["2024-01-18", "2024-01-24"]
KITS, LINES = 30, 5
CHANCE = np.mean(1 / np.arange(1, KITS * LINES + 1))
QUICK = {"embedding_size": 8, "epochs": 1, "ensemble_size": 1, "use_gpu": False, "exclude_seen": False}


def orders(users=120):
    """Each order is one whole kit, drawn at random. So its lines tell each other, and nothing else tells them."""
    random = np.random.default_rng(0)
    rows = [
        (f"u{user:03}", f"kit{kit}-{line}", pd.Timestamp("2024-01-01") + pd.Timedelta(seconds=int(second)))
        for user in range(users)
        for kit, second in zip(random.integers(KITS, size=5), random.integers(28 * 86_400, size=5), strict=True)
        for line in range(LINES)
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])


def mrr(result):
    return result["test"]["shop"]["mrr"]


@pytest.fixture(scope="module")
def in_time(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    build("shop", log=orders(), split_dates=CUTS, data_path=folder)
    return {
        name: train("ABXILive", "shop", data_path=folder, run_dir=folder / name, **QUICK, **settings)
        for name, settings in (("new", {}), ("old", {"protocol": 2}), ("cart", {"cart_completion": True}))
    }


def test_orders_that_nothing_tells_score_at_chance_in_time(in_time):
    assert mrr(in_time["new"]) == pytest.approx(CHANCE, abs=0.02)
    assert mrr(in_time["old"]) == mrr(in_time["cart"]) > 5 * CHANCE


def test_they_do_under_leave_one_out_too():
    build("shop", log=orders())
    result = train("ABXILive", "shop", **QUICK)
    assert result["test"]["shop"]["targets"] == 120 * LINES
    assert mrr(result) == pytest.approx(CHANCE, abs=0.025)


def test_a_stored_run_keeps_its_protocol_through_updates_and_can_be_rescored(in_time):
    old = in_time["old"]["run_dir"]
    assert mrr(evaluate(old)) == mrr(in_time["old"])
    assert mrr(evaluate(old, protocol=3)) < 2 * CHANCE
    assert mrr(evaluate(old, protocol=3, cart_completion=True)) == mrr(in_time["old"])
    later = orders(20).assign(timestamp=lambda log: log["timestamp"] + pd.Timedelta(days=28))
    updates = {name: update(in_time[name]["run_dir"], later, epochs=0) for name in ("old", "new")}
    assert [result["protocol"]["version"] for result in updates.values()] == [2, 3]
    drifts = {name: result["update"]["drift"]["model"]["shop"] for name, result in updates.items()}
    assert drifts["old"] > 2 * drifts["new"]


def test_leave_one_out_cannot_be_rescored_since_the_model_has_trained_on_the_order():
    build("shop", log=orders(10))
    with pytest.raises(CDSRError, match="hold out different lines"):
        evaluate(train("Pop", "shop", protocol=2)["run_dir"], protocol=3)


def test_a_real_order_keeps_its_figures_and_shares_a_table_with_older_runs():
    build("shop", log=orders(40), ties="file")
    old = train("Trending", "shop", blend=True, protocol=2, run_dir="runs/old")
    assert train("Trending", "shop", blend=True, run_dir="runs/new")["test"] == old["test"]
    assert compare(runs="runs", columns="MRR")["results"]["model"].nunique() == 2


def test_runs_whose_requests_differ_share_no_table(in_time):
    for other, message in (("old", "protocol 2"), ("cart", "cart_completion")):
        with pytest.raises(CDSRError, match=message):
            compare(runs=[in_time["new"]["run_dir"], in_time[other]["run_dir"]])


def test_a_cart_can_still_be_completed(in_time):
    at = pd.Timestamp("2024-01-29")
    cart = pd.DataFrame({"user_id": "visitor", "item_id": ["kit7-0", "kit7-1"], "timestamp": at})
    found = Recommender.load(in_time["cart"]["run_dir"]).recommend(history=cart, at=at, top_k=3, exclude_seen=True)
    assert set(found["item_id"]) == {"kit7-2", "kit7-3", "kit7-4"}


def test_recommending_at_an_orders_time_gives_the_rank_of_each_line(in_time):
    run = in_time["new"]["run_dir"]
    times = RunFolder(run).load(None, {}).dataset.targets("test").times
    targets = pd.read_csv(f"{run}/ranks.csv").query("split == 'test'").assign(at=pd.to_datetime(times))
    recommender = Recommender.load(run)
    for row in targets[:60:3].itertuples():
        scores = recommender.recommend(top_k=999, users=[row.user_id], at=row.at).set_index("item_id")["score"]
        assert (scores >= scores[row.item_id]).sum() == row.rank


def test_a_log_with_one_time_says_why_nothing_is_held_out(caplog):
    build("shop", log=orders(5).assign(timestamp=1_700_000_000))
    train("Pop", "shop")
    assert "ties='file'" in caplog.text


def test_lines_whose_times_differ_by_a_moment_are_pointed_out(caplog):
    log = orders(5)
    for name, step in (("tied", 0), ("apart", 3)):
        build(name, log=log.assign(timestamp=log["timestamp"] + pd.to_timedelta(log.index % LINES * step, "ms")))
        train("Pop", name)
        assert ("less than a second" in caplog.text) == (name == "apart")


events_of_a_user = st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=1, max_size=9).map(sorted)


@given(st.lists(events_of_a_user, min_size=1, max_size=4))
def test_leave_one_out_holds_out_two_whole_moments_and_a_history_is_strictly_earlier(users):
    rows = [(user, 0, time, is_buy) for user, own in enumerate(users) for time, is_buy in own]
    events = pd.DataFrame(rows, columns=["user", "item", "time", "event"]).astype({"event": np.int8})
    manifest = {"ties": {"order": "hash"}, "event_types": ["ask", "buy"], "target_events": ["buy"]}
    items = pd.DataFrame({"domain": [0], "item_id": ["i"]})
    tables = Tables(["a"], pd.Index([f"u{user}" for user in range(len(users))]), items, events, manifest)
    split = SplitEvents(tables, "leave_one_out", SplitRules(bound_users=False))

    expected = []
    for own in users:
        moments = sorted({time for time, is_buy in own if is_buy})[-2:]
        is_held_out = len(moments) == 2 and own[0][0] < moments[0]
        for time, is_buy in own:
            if not is_held_out or time < moments[0]:
                expected.append("train")
            else:
                expected.append(["valid", "test"][moments.index(time)] if is_buy else "context")
    assert [SPLITS[role] for role in split.roles] == expected

    targets = split.targets("test")
    earlier = [sum(time < now for time, _ in users[row]) for row, now in zip(targets.rows, targets.times, strict=True)]
    assert targets.histories(np.arange(len(targets))).lengths.tolist() == earlier


def test_a_refit_to_protocol_3_fits_the_blend_again_only_where_the_requests_differ():
    for ties, stays in (("hash", False), ("file", True)):
        build(ties, log=orders(), ties=ties)
        old = train("Trending", ties, blend=True, protocol=2, exclude_seen=False, follow_data=False)
        new = refit(old["run_dir"], protocol=3)
        assert (new["signals_sha256"] == old["signals_sha256"]) == stays
        assert not [change for change in new["refit"]["changes"] if "now on" in change]


def test_the_rest_of_an_order_that_was_trained_on_is_no_target_of_an_update():
    log = orders(30)
    last = log[log["timestamp"] == log["timestamp"].max()]
    build("shop", log=log.drop(last.index[1:]))
    result = update(update(train("Pop", "shop")["run_dir"], last[:1])["run_dir"], last)["update"]
    assert result["counts"]["new events"] == LINES - 1 and "drift" not in result
