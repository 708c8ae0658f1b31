"""Every event is history, and only those of the target types are targets or count as seen."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import random_log, scores_of, whole_batch
from hypothesis import given
from hypothesis import strategies as st

from recbole_cdsr import CDSRConfig, CDSRError, Recommender, build, create_dataset, train
from recbole_cdsr.data.dataloader import windows as windows_of
from recbole_cdsr.data.sequences import Sequences, offsets_of
from recbole_cdsr.datasets.atomic import TRAIN
from recbole_cdsr.runs.folder import RunFolder

TYPES = {"event_column": "event", "target_events": ["buy"]}
CUTS = ["2024-01-15", "2024-01-22"]
QUICK = {"embedding_size": 8, "epochs": 1, "use_gpu": False}


def funnel(users=150):
    """People view items, put a few in the cart, and buy each of those an hour later."""
    views = random_log(0, users=users, events=users * 16, items=60).drop_duplicates(["user_id", "item_id"])
    carts = views.sample(frac=0.3, random_state=0)
    later = [carts.assign(timestamp=carts["timestamp"] + pd.Timedelta(minutes=minutes)) for minutes in (1, 60)]
    return pd.concat(
        [log.assign(event=name) for log, name in zip([views, *later], ["view", "cart", "buy"], strict=True)]
    )


def opened(model="ABXI", **settings):
    config = CDSRConfig(model, "shop", config_dict=QUICK | settings)
    return config, create_dataset(config)


def test_the_last_two_purchases_are_held_out_with_all_from_their_moment_on():
    rows = [("view", 1), ("buy", 2), ("view", 3), ("view", 4), ("buy", 4), ("view", 5), ("buy", 6), ("view", 7)]
    log = pd.DataFrame(rows, columns=["event", "timestamp"]).assign(user_id="u", item_id=list("abcdefgh"))
    build("shop", log=pd.concat([log, log[:4].assign(user_id="once")]), **TYPES)
    dataset = opened()[1]

    def named(sequences):
        return "".join(dataset.catalogue.item_ids[sequences.items])

    user = np.array([list(dataset.tables.users).index("u")])
    assert named(dataset.train.take(user)) == "abc" and named(dataset.train.take(1 - user)) == "abcd"
    for split, item, history in (("valid", "e", "abc"), ("test", "g", "abcdef")):
        targets = dataset.targets(split)
        assert (
            dataset.describe(targets)["item_id"].tolist() == [item]
            and named(targets.histories(np.arange(1))) == history
        )


@given(st.lists(st.lists(st.booleans(), max_size=14), min_size=1, max_size=4), st.integers(1, 5))
def test_windows_end_at_targets_and_hold_each_once(rows, limit):
    marks, offsets = np.array([mark for row in rows for mark in row], bool), offsets_of([len(row) for row in rows])
    sequences = Sequences(
        np.ones(len(marks), int), np.zeros(len(marks), int), offsets, np.arange(len(rows)), marks, marks
    )
    windows = list(zip(*windows_of(sequences, limit), strict=True))
    assert all(marks[end] and start == max(end - limit, offsets[row]) < end for row, start, end in windows)
    held = sorted(event for _, start, end in windows for event in range(start + 1, end + 1) if marks[event])
    assert held == [event for event in np.flatnonzero(marks) if event not in offsets]


@pytest.mark.parametrize("split_dates", [None, CUTS])
def test_only_purchases_are_targets(split_dates):
    log = funnel(40)
    build("shop", log=log, split_dates=split_dates, **TYPES)
    config, dataset = opened()
    bought = {(row.user_id, row.item_id) for row in log.query("event == 'buy'").itertuples()}
    batch, trained = whole_batch(config, dataset), dataset.sequences.keep(dataset.roles == TRAIN).of_target_types()
    for row, time, target in zip(batch.packing.rows, batch.times, batch.targets, strict=True):
        own = trained.take(np.array([batch.users[row] - 1]))
        assert own.items[own.times > int(time)][0] == target
    for split in ("valid", "test"):
        found = dataset.describe(dataset.targets(split))
        assert set(zip(found["user_id"], found["item_id"], strict=True)) <= bought and len(found) > 20
    config, dataset = opened("RecBole-GRU4Rec")
    loader = config.model_class.train_loader(config, dataset)
    assert len(loader.events) == len(trained.items) and dataset.train.is_target[loader.events].all()


def test_what_is_in_the_cart_is_recommended_and_what_was_bought_is_not():
    build("shop", log=funnel(), **TYPES)
    result = train("ABXILive", "shop", run_dir="run", **QUICK)
    assert result["protocol"]["exclude_seen"] is True and min(own["mrr"] for own in result["test"].values()) > 0.8
    steps = "view a3, view a1, cart a1, buy a1, view a4, view a2, Cart a2"
    history = pd.DataFrame([step.split() for step in steps.split(",")], columns=["event", "item_id"])
    history = history.assign(user_id="new", domain="a", timestamp=pd.date_range("2024-01-29", periods=7, freq="10min"))
    found = Recommender.load("run").recommend("a", 100, history=history)["item_id"].tolist()
    assert found[0] == "a2" and "a1" not in found and {"a3", "a4"} < set(found)
    with pytest.raises(CDSRError, match="event"):
        Recommender.load("run").recommend(history=history.drop(columns="event"))


def test_the_blend_learns_the_steps_of_a_routine_that_validation_never_shows():
    """Leave-one-out makes each validation target a cart, and each test target the purchase that follows."""
    log = funnel()
    carts = log[log["event"] == "cart"]
    log = pd.concat(
        [log[log["event"] != "buy"], carts.assign(event="buy", timestamp=carts["timestamp"] + pd.Timedelta("1s"))]
    )
    build("shop", log=log, event_column="event", target_events=["buy", "cart"])
    assert min(own["mrr"] for own in train("ABXILive", "shop", **QUICK)["test"].values()) > 0.8


@pytest.mark.parametrize("model", ["ABXI", "SASRec", "GRU4Rec", "BERT4Rec", "C2DSR", "CA-CDSR", "PiNet", "Tri-CDR"])
def test_the_type_is_an_input(model):
    log = funnel(20)
    build("shop", log=log, **TYPES)
    recommender = Recommender.load(train(model, "shop", **QUICK)["run_dir"])
    viewed, carted = (recommender.query_vectors(history=log[:5].assign(event=name)) for name in ("view", "cart"))
    assert not viewed.equals(carted)


def test_a_type_that_comes_later_changes_no_score():
    log, scores = funnel(30), []
    for added in ([], [log[:1].assign(event="a wish", timestamp=pd.Timestamp("2024-02-09"))]):
        build("shop", log=pd.concat([log, *added]), split_dates=CUTS, replace=True, **TYPES)
        pipeline = RunFolder(train("ABXILive", "shop", **QUICK)["run_dir"]).load(None, {})
        targets = pipeline.dataset.targets("test")
        scores.append(scores_of(pipeline, targets.histories(np.arange(9)), 0, True, targets.times[:9])[0])
    torch.testing.assert_close(*scores)
