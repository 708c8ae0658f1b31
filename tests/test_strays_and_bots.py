"""No single row or user steers a run."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import random_log
from hypothesis import given, settings
from hypothesis import strategies as st

from recbole_cdsr import Recommender, build, train, update
from recbole_cdsr.data import outliers
from recbole_cdsr.data.sequences import Sequences, offsets_of
from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.strays import last_time_of
from recbole_cdsr.experiments.backtest.schedule import schedule_of
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.serving.histories import HistoryFinder
from recbole_cdsr.serving.live import LiveRun

DAY = 86_400 * 10**9
START = pd.Timestamp("2024-01-01").value
QUICK = {"embedding_size": 8, "epochs": 1, "use_gpu": False}
LOG = random_log(0, users=150, events=2500, items=60)
OLD, NIGHT = LOG[LOG["timestamp"] < "2024-01-27"], LOG[LOG["timestamp"] >= "2024-01-27"]
LAUNCH = pd.DataFrame({"domain": "a", "item_id": ["unlaunched"], "available_from": "2024-02-10"})


def sequences_of(users, times, items=None):
    order = np.lexsort([times, users])
    items = np.ones(len(users), dtype=int) if items is None else np.asarray(items)
    counts = np.unique(users, return_counts=True)[1]
    return Sequences(items[order], np.asarray(times)[order], offsets_of(counts), np.arange(len(counts)))


def end_of(sequences):
    return last_time_of(sequences.times, sequences.rows, manifest={})


def with_tail(days, users):
    """A busy year with a long holiday, and then events so many days after its end."""
    random = np.random.default_rng(0)
    times = START + random.integers(365 * DAY, size=20_000)
    times = times[(times < START + 100 * DAY) | (times > START + 112 * DAY)]
    tail = times.max() + (np.array(days) * DAY).astype(int)
    return sequences_of(np.append(random.integers(500, size=len(times)), users), np.append(times, tail)), times.max()


@pytest.mark.parametrize(
    ("days", "users"),
    [
        ([30], [1]),
        ([3], [1]),
        ([30, 400, 5000], [1, 2, 3]),
        (np.linspace(30, 31, 15), range(15)),
        (np.linspace(30, 31, 3000), [7] * 3000),
        (3650 + np.arange(400) / 4, range(400)),
        ([27_000] * 400, range(400)),
    ],
    ids=["one", "soon", "scattered", "a few people", "one wrong clock", "a wrong year each night", "one far date"],
)
def test_strays_do_not_move_the_end_of_a_log(days, users):
    sequences, end = with_tail(days, list(users))
    assert end_of(sequences) == end


@pytest.mark.parametrize(
    ("days", "users"), [([1], [1]), *((np.linspace(day, day + 1, 55), range(55)) for day in (12, 900))]
)
def test_a_quiet_day_and_a_night_after_a_pause_do(days, users):
    sequences, _ = with_tail(days, list(users))
    assert end_of(sequences) == sequences.times.max()


@pytest.mark.parametrize("resolution", [1, DAY])
def test_a_start_of_two_days_has_strays_too(resolution):
    times = (START + np.arange(140) * DAY // 70) // resolution * resolution
    monthly = START + np.arange(1, 9) * 30 * DAY
    assert end_of(sequences_of(np.arange(148), np.append(times, monthly))) == times.max()


def test_a_sparse_log_and_counters_have_no_strays():
    monthly = START + np.arange(20) * 30 * DAY
    for times in (monthly, np.array([1, 2, 3, 4, 5, 6, 10**7]) * 10**9):
        assert end_of(sequences_of(np.arange(len(times)), times)) == times.max()


@pytest.mark.parametrize(("model", "date"), [("ABXILive", "2024-02-28"), ("SASRec", "2037-01-01")])
def test_a_stray_date_moves_no_moment_launch_or_age(model, date, caplog):
    stray = OLD[:1].assign(timestamp=pd.Timestamp(date))
    build("shop", log=pd.concat([OLD, stray]), items=LAUNCH)
    first = train(model, "shop", **QUICK)["run_dir"]
    assert "1 event is dated long after all others" in caplog.text
    for run, log in ((first, OLD), (update(first, NIGHT)["run_dir"], LOG)):
        pipeline = RunFolder(run).load(None, {}, serving=True)
        assert 0 < pipeline.now - log["timestamp"].max().value < DAY and pipeline.trained_on.until < pipeline.now
        recommender = Recommender.load(run)
        for whose in ({}, {"history": OLD[1:2], "append": True}):
            assert "unlaunched" not in set(recommender.recommend("a", 999, **whose)["item_id"])
    assert "unlaunched" in set(recommender.recommend("a", 999, users=["u0001"], at="2024-02-10")["item_id"])


def test_a_stray_event_is_the_latest_of_its_own_history_and_not_in_its_future():
    stray = OLD[:1].assign(timestamp=pd.Timestamp("2024-03-01"))
    build("shop", log=pd.concat([OLD, stray]))
    pipeline = RunFolder(train("Trending", "shop")["run_dir"]).load(None, {}, serving=True)
    finder = HistoryFinder(LiveRun(pipeline))
    for found in (finder.stored(stray["user_id"], None), finder.new(stray, {}, None, append=True)):
        history = found.batch(slice(0, 1))
        assert history.times[-1] == OLD["timestamp"].max().value < found.times[0] == pipeline.now
        assert pipeline.catalogue.item_ids[history.items[-1]] == stray["item_id"].item()


def test_a_stray_date_adds_no_periods_to_a_backtest():
    build("shop", log=pd.concat([LOG, LOG[:1].assign(timestamp=pd.Timestamp("2037-01-01"))]))
    assert len(schedule_of(atomic.read(Path("dataset_atomic/shop")), "2024-01-15", "7d", None, 0).ranked) == 2


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_outliers_are_those_of_a_plain_loop(seed):
    random = np.random.default_rng(seed)
    users = np.append(random.integers(25, size=120), [25] * 30)
    times = START + random.integers(random.integers(1, 12) * DAY, size=len(users))
    items = np.append(random.integers(1, 30, size=120), random.integers(1, random.integers(2, 30), size=30))
    sequences, cut = sequences_of(users, times, items), START + random.integers(12 * DAY)
    events = list(zip(sequences.rows, sequences.items, sequences.times // DAY, sequences.times < cut, strict=True))
    limits = {"_IN_ALL": (20, 2), "_IN_A_DAY": (6, 2), "_FOR_AN_ITEM": (5, 2), "_FOR_AN_ITEM_IN_A_DAY": (3, 1)}

    past = []
    for (floor, factor), by_item, by_day in zip(limits.values(), (0, 0, 1, 1), (0, 1, 0, 1), strict=True):
        so_far, most, counts = Counter(), Counter(), []
        for user, item, day, trains in events:
            so_far[user, item * by_item, day * by_day] += 1
            counts.append(so_far[user, item * by_item, day * by_day])
            most[user] = max(most[user], counts[-1] * trains)
        busy = sorted(count for count in most.values() if count)
        limit = max(floor, factor * busy[int(0.95 * (len(busy) - 1))]) if busy else floor
        past.append([count > limit for count in counts])
    excess = np.any(past, axis=0)
    flagged = {user for (user, *_, trains), is_excess in zip(events, excess, strict=True) if is_excess and trains}
    had, expected = set(), []
    for place, (user, item, *_) in enumerate(events):
        flagged |= {user} if excess[place] else set()
        expected.append(user not in flagged or not ((user, item) in had or past[0][place] or past[1][place]))
        had.add((user, item))

    with pytest.MonkeyPatch.context() as patch:
        for name, limit in limits.items():
            patch.setattr(outliers, name, outliers.Limit(*limit))
        assert outliers.find_outliers(sequences, sequences.times < cut).counted.tolist() == expected


def bot(items):
    times = pd.Timestamp("2024-01-27") + pd.to_timedelta(np.arange(3000) * 57, "s")
    return pd.DataFrame({"user_id": "bot", "domain": "a", "item_id": np.resize(items, 3000), "timestamp": times})


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Items with low numbers are the popular ones. It gives the run, and its update on the clean night."""
    folder, random = tmp_path_factory.mktemp("bots"), np.random.default_rng(0)
    log = LOG.assign(item_id=LOG["domain"] + (random.random(len(LOG)) ** 3 * 60).astype(int).astype(str))
    night = log[log["timestamp"] >= "2024-01-27"]
    build("shop", log=log.drop(night.index), data_path=folder)
    run = train("ABXILive", "shop", data_path=folder, run_dir=folder / "run", **QUICK)["run_dir"]
    return run, night, update(run, night, run_dir=folder / "clean")


@pytest.mark.parametrize("items", [["a59"], ["a57", "a58", "a59"], [f"a{n}" for n in range(30, 60)]], ids=len)
def test_a_bot_steers_no_list_epoch_or_drift_figure_and_is_named(source, items, caplog):
    run, night, clean = source
    result = update(run, pd.concat([night, bot(items)]))
    assert (
        result["update"]["outliers"] == {"bot": 3000 - len(items)} and f"{3000 - len(items):,} of 'bot'" in caplog.text
    )
    assert result["update"]["drift"]["targets"] == clean["update"]["drift"]["targets"]
    assert result["update"]["drift"]["model"] == pytest.approx(clean["update"]["drift"]["model"], rel=0.1)
    datasets = [RunFolder(each["run_dir"]).load(None, {}).dataset for each in (clean, result)]
    assert len(datasets[1].train.items) == len(datasets[0].train.items) + len(items)
    before, after = (
        Recommender.load(each["run_dir"]).recommend("a", users=night["user_id"])["item_id"].isin(items).mean()
        for each in (clean, result)
    )
    assert after < before + 0.05


def test_a_bot_has_no_say_in_validation_and_the_bound_can_be_turned_off():
    build("shop", log=pd.concat([LOG, bot(["a59"])]), split_dates=["2024-01-27", "2024-01-28 23:40"])
    bounded, unbounded = (train("Pop", "shop", bound_users=choice)["valid"]["a"]["targets"] for choice in (True, False))
    assert unbounded - bounded == 2990
