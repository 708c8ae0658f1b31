"""Events and items that reach a running recommender."""

import pickle
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import random_log

from recbole_cdsr import CDSRError, Recommender, build, train, update
from recbole_cdsr.evaluation.ranks import evaluate_targets
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.serving.events import Events

CUTS = ["2024-01-16", "2024-01-22"]
TEST_FROM, END = pd.Timestamp(CUTS[1]), pd.Timestamp("2024-01-29")
HOUR = pd.Timedelta(hours=1)
QUICK = {"embedding_size": 8, "epochs": 1, "use_gpu": False}


def shop_log():
    """With orders of several lines, new items and users, a type that comes late, and a bot from the test period."""
    log = random_log(0, users=40, events=700, items=30, growing=True)
    log["timestamp"] = log["timestamp"].dt.floor("min")
    further_lines = log[::5].assign(item_id=log["domain"] + "0")
    newcomers = log[log["timestamp"] >= TEST_FROM][::6].assign(user_id=lambda own: "v" + own["user_id"])
    minutes = pd.to_timedelta(np.arange(30), "min")
    bot = pd.DataFrame({"user_id": "u0001", "domain": "a", "item_id": "a1", "timestamp": TEST_FROM + HOUR + minutes})
    log = pd.concat([log, further_lines, newcomers, bot]).sort_values("timestamp", kind="stable", ignore_index=True)
    log["event"] = np.random.default_rng(0).choice(["view", "buy"], len(log))
    log.loc[log.index[-60::7], "event"] = "wish"
    return log.drop_duplicates(ignore_index=True)


LOG = shop_log()
PAST, LIVE = LOG[LOG["timestamp"] < TEST_FROM], LOG[LOG["timestamp"] >= TEST_FROM]
ITEMS = LOG[["domain", "item_id"]].drop_duplicates()
ITEMS["title"] = [f"word{n % 5} brand{n % 7} shop" for n in range(len(ITEMS))]
ITEMS["category"] = [f"kind{n % 4}" for n in range(len(ITEMS))]
IS_OLD = ITEMS["item_id"].isin(PAST["item_id"])


def trained(folder, name, model, log, items, **settings):
    build(name, log=log, items=items, target_events=["buy"], data_path=folder)
    settings |= {"eval_args": {"split": {"TS": CUTS}, "mode": "full"}, "data_path": folder}
    return train(model, name, run_dir=folder / name / model, **settings)["run_dir"]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("whole"), "whole", "ABXILive", LOG, ITEMS, **QUICK)


@pytest.fixture(scope="module")
def past(whole, tmp_path_factory):
    """The same run, which has not been told of the test period."""
    folder = tmp_path_factory.mktemp("past")
    return trained(folder, "past", "ABXILive", pd.concat([PAST, LIVE[:1]]), ITEMS[IS_OLD], **QUICK)


def list_run(model="Trending", log=PAST, settings=None, **options):
    build("shop", log=log.drop(columns="event", errors="ignore"), replace=True, **options)
    return train(model, "shop", **{"eval_args.split": "none", **(settings or {})})["run_dir"]


def events(*rows):
    """Each row is a user, an item, and hours after the end of the log."""
    entries = [(user, item[0], item, END + hours * HOUR) for user, item, hours in rows]
    return pd.DataFrame(entries, columns=["user_id", "domain", "item_id", "timestamp"])


def scores(recommender, **arguments):
    found = recommender.recommend(top_k=1000, **arguments)
    return found.set_index(["user_id", "domain", "item_id"])["score"].sort_index()


def assert_same_scores(first, second, **arguments):
    pd.testing.assert_series_equal(scores(first, **arguments), scores(second, **arguments), atol=2e-4)


def test_a_replay_gives_the_ranks_of_evaluation(whole, past):
    pipeline = RunFolder(whole).load(None, {})
    targets = pipeline.dataset.targets("test")
    expected = pipeline.dataset.describe(targets).assign(timestamp=pd.to_datetime(targets.times))
    expected["rank"] = evaluate_targets(pipeline, targets).ranks
    assert not pipeline.dataset.outliers.counted.all() and not IS_OLD.all()

    recommender = Recommender.load(past, quiet=True)
    unlisted = ITEMS[~IS_OLD]
    for moment, order in LIVE.groupby("timestamp"):
        for target in expected[expected["timestamp"] == moment].itertuples():
            [rows] = recommender.answer([recommender.question(target.user_id, target.domain, 1000, moment)])
            listed = {row["item_id"]: row["score"] for row in rows}
            own = listed.get(target.item_id)
            assert (np.inf if own is None else sum(score >= own for score in listed.values())) == target.rank
        is_due = unlisted["item_id"].isin(order["item_id"])
        recommender.observe(order, unlisted[is_due] if is_due.any() else None)
        unlisted = unlisted[~is_due]


def test_any_order_of_arrival_gives_the_same_scores_and_so_does_a_copy(whole, past):
    recommender, expected = Recommender.load(past), Recommender.load(whole)
    recommender.observe(items=ITEMS[~IS_OLD])
    shuffled = LIVE.sample(frac=1, random_state=0)
    for start in range(0, len(shuffled), 40):
        recommender.observe(shuffled[start : start + 40])
        recommender.recommend(users=["u0002"])
    copy = pickle.loads(pickle.dumps(recommender))
    pd.testing.assert_frame_equal(copy.recommend(), recommender.recommend(), atol=1e-5)
    assert_same_scores(recommender, expected)
    assert_same_scores(recommender, expected, at="2024-01-24")
    assert_same_scores(recommender, expected, history=LIVE[-30:].assign(timestamp=END), append=True)
    for each in (copy, expected):
        each.observe(events(("new", "a99", 1), ("u0002", "b1", -200)).assign(event="buy"))
    assert_same_scores(copy, expected)


def test_new_items_are_known_everywhere(whole, past):
    recommender, expected = Recommender.load(past), Recommender.load(whole)
    recommender.similar("a0")
    assert recommender.observe(LIVE, ITEMS)["new items"] == (~IS_OLD).sum()
    new = ITEMS[~IS_OLD].iloc[0]

    def same(call, keys):
        found, wanted = (call(each).sort_values(keys, ignore_index=True) for each in (recommender, expected))
        assert len(found)
        pd.testing.assert_frame_equal(
            *(each.drop(columns="rank", errors="ignore") for each in (found, wanted)), atol=1e-4
        )

    same(lambda each: each.similar(new.item_id, top_k=99, item_columns=["title"]), "similar_item_id")
    same(lambda each: each.item_vectors(), "item_id")
    same(lambda each: each.query_vectors(), ["user_id", "domain"])
    same(lambda each: each.recommend(allow=[new.item_id], item_columns=["category"]), "user_id")
    assert new.item_id not in set(recommender.recommend(top_k=99, block=[new.item_id])["item_id"])


def test_a_changed_title_counts_as_in_an_update(past):
    changed = ITEMS[:3].assign(title="word1 word2 brand3")
    recommender = Recommender.load(past)
    before = recommender.item_vectors()
    recommender.prepare()
    assert recommender.observe(items=changed)["changed items"] == 3
    cosines = recommender.similar(changed["item_id"].iat[0], top_k=2)
    assert set(cosines.nlargest(2, "score")["similar_item_id"]) == set(changed["item_id"][1:])
    assert not recommender.item_vectors().equals(before)


@pytest.mark.parametrize("duplicates", ["keep", "exact", "first", "last"])
def test_late_and_repeated_events_follow_the_rules_of_update(duplicates):
    run = list_run("Repeat", settings={"follow_data": False, "exclude_seen": False}, duplicates=duplicates)
    log = LOG.drop(columns="event")
    late = PAST[::9].drop(columns="event").assign(timestamp=lambda own: own["timestamp"] - 50 * HOUR)
    logs = [pd.concat([log[400:], log[-20:], late]), log[-50:]]
    result = update(run, logs, epochs=0)
    recommender = Recommender.load(run)
    counts = recommender.observe(logs)
    assert counts == {key: result["update"]["counts"][key] for key in counts}
    assert_same_scores(recommender, Recommender.load(result["run_dir"]))
    assert recommender.observe(logs)["new events"] == 0


@pytest.mark.parametrize("model", ["SASRec", "BPR", "Pop", "ItemKNN", "Trending"])
def test_vacant_ids_change_no_score_and_are_never_listed(model):
    run = list_run(model, settings=QUICK)
    recommender, untouched = Recommender.load(run), Recommender.load(run)
    recommender.prepare()
    assert_same_scores(recommender, untouched)
    many = [f"a{number}x" for number in range(150)]
    for start in range(0, 150, 50):
        counts = recommender.observe(events(*(("new", item, 0) for item in many[start : start + 50])))
        assert (counts["new items"], counts["new users"]) == (50, start == 0)
    found = scores(recommender, users=["u0003", "new"], exclude_seen=False)
    assert set(found["u0003"].index.get_level_values("item_id")) == {*PAST["item_id"], *many}
    assert set(many).isdisjoint(recommender.recommend("a", 999, users=["new"], exclude_seen=True)["item_id"])
    if model != "Trending":
        expected = scores(untouched, users=["u0003"], exclude_seen=False)
        pd.testing.assert_series_equal(found[expected.index], expected, atol=1e-5)


def test_a_number_is_never_taken_for_a_vacant_id():
    recommender = Recommender.load(list_run())
    recommender.prepare()
    numbers = [str(number) for number in range(60)]
    clicks = pd.DataFrame({"user_id": numbers, "item_id": numbers, "domain": "a", "timestamp": END})
    assert recommender.observe(clicks)["new items"] == len(numbers)
    assert set(numbers) <= set(recommender.recommend("a", 999, users=["nobody"])["item_id"])


def test_launches_and_ends_count():
    recommender = Recommender.load(list_run())
    items = {"domain": "a", "item_id": ["a0", "later", "plain"]}
    items |= {"available_from": [None, END + HOUR, None], "available_until": [END, None, None]}
    recommender.observe(items=pd.DataFrame(items))

    def listed(**moment):
        return set(recommender.recommend("a", 99, users=["nobody"], **moment)["item_id"]) & set(items["item_id"])

    assert listed() == {"a0", "plain"}
    recommender.observe(events(("ann", "alater", 0), ("ann", "a1", 0.1)))
    assert listed() == {"plain"}
    assert listed(at=END + HOUR) == {"plain", "later"}


def test_bad_input_changes_nothing():
    recommender = Recommender.load(list_run(items=ITEMS[IS_OLD]))
    before, good = recommender.recommend(), events(("ann", "a77", 0), ("u0002", "b1", 1))
    stored = PAST.drop(columns="event")[-200:]
    backwards = pd.DataFrame({"item_id": ["a77"], "available_from": END, "available_until": END - HOUR})
    faults = {
        "Unknown domain": ([good, good.assign(domain="c")], None),
        "is missing": (good.assign(user_id=["ann", None]), None),
        "small numbers": (good.assign(timestamp=[1, 2]), None),
        "the run has no types": (good.assign(event=["view", "buy"]), None),
        "another time zone": (stored.assign(timestamp=stored["timestamp"] + 2 * HOUR), None),
        "end before its launch": (good, backwards),
    }
    for message, arguments in faults.items():
        with pytest.raises(CDSRError, match=message):
            recommender.observe(*arguments)
    pd.testing.assert_frame_equal(recommender.recommend(), before)


def test_files_are_read_by_the_runs_rules():
    names = {"user_id": "who", "timestamp": "when"}
    log = PAST.assign(timestamp=PAST["timestamp"].dt.strftime("%d.%m.%Y %H:%M")).rename(columns=names)
    options = {"user_column": "who", "time_column": "when", "time_format": "%d.%m.%Y %H:%M", "timezone": "Asia/Tokyo"}
    recommender = Recommender.load(list_run(log=log, **options))
    Path("new.csv").write_text(
        "who;domain;item_id;when;quantity\nann;A;a1;02.03.2024 09:00;1\nbo;a;a1;02.03.2024 09:00;-1\n"
    )
    counts = recommender.observe("new.csv")
    assert (counts["new events"], counts["left out: rows with a negative quantity"]) == (1, 1)
    assert recommender.last_time == pd.Timestamp("2024-03-02").value
    checked = recommender.check_events([{"who": 7, "domain": "A", "item_id": "a1", "when": "02.03.2024 10:00"}], 0)
    assert (checked.events.users[0], checked.events.times[0]) == ("7", pd.Timestamp("2024-03-02 01:00").value)


def test_a_forgotten_user_counts_nowhere():
    settings = {"exclude_seen": False, "follow_data": False}
    run = list_run("Repeat", settings=settings)
    recommender, more = Recommender.load(run), events(("ann", "a1", 0), ("u0002", "a2", 1), ("u0003", "a2", 1))
    recommender.observe(more)
    recommender.recommend()
    assert recommender.forget(["ann", "u0002", "nobody"])["users forgotten"] == 2
    expected = Recommender.load(update(run, more, forget_users=["ann", "u0002"], epochs=0)["run_dir"])
    for each in (recommender, pickle.loads(pickle.dumps(recommender)), expected):
        assert each.observe(more)["left out: events of forgotten users"] == 2
        assert each.observe(events(("ann", "a3", 2)))["new users"] == 1
    assert_same_scores(recommender, expected)
    assert_same_scores(recommender, expected, users=["u0002"])


def test_a_run_of_old_data_takes_todays_events_and_no_stray_ones():
    present = pd.Timestamp("2026-06-01 12:00:30")
    run = list_run("Repeat", settings={"exclude_seen": False})
    plain, clocked = Recommender.load(run), Recommender.load(run, clock=lambda: present.value)
    old_best = plain.recommend("a", 3, users=["nobody"])["item_id"].tolist()
    assert clocked.recommend("a", 3, users=["nobody"])["item_id"].tolist() == old_best
    today = events(("ann", "a7", 0), ("bo", "a8", 0), ("cy", "a9", 0))
    today["timestamp"] = [present - HOUR, present + HOUR / 30, pd.Timestamp("2099-01-01")]
    for recommender in (plain, clocked):
        recommender.observe(today)
        assert recommender.last_time == today["timestamp"][1].value
        own = recommender.recommend("a", 1, users=["ann", "bo", "cy"])
        assert own["item_id"].tolist() == ["a7", "a8", "a9"]


def test_posted_rows_are_checked_as_a_frame_is(past):
    recommender = Recommender.load(past)
    base = {"user_id": 7, "domain": "A", "item_id": " a1 ", "event": "Buy", "event_id": "x"}
    rows = [base, base | {"time": "2024-02-01T01:00+01:00"}, base | {"event": "refund"}, base | {"timestamp": None}]
    defaults = END.value + np.arange(4)
    for given in (rows, [row | {"quantity": 1} for row in rows]):
        found, positions, left_out = recommender.check_events(given, defaults)
        assert positions.tolist() == [0, 1, 3] and left_out == {"events of type refund": 1}
        assert found.times.tolist() == [defaults[0], pd.Timestamp("2024-02-01").value, defaults[3]]
        assert {*zip(found.users, found.domains, found.items, found.types, strict=True)} == {("7", "a", "a1", "buy")}
    for bad in ({"domain": "c"}, {"user_id": None}, {"user_id": 1.5}, {"event": ""}, {"time": "soon"}, {"time": 5}):
        with pytest.raises(CDSRError):
            recommender.check_events([base | bad], END.value)
    assert recommender.recommend(users=["7"]).attrs["unknown_users"] == 1
    assert recommender.add_events(found)["new events"] == 3


def test_what_another_run_has_checked_is_added_as_far_as_it_fits(past):
    recommender = Recommender.load(past)
    users, domains, items, types = np.array([["ann"] * 3, ["a", "c", "A"], ["a1"] * 3, ["buy", "buy", None]], object)
    assert recommender.add_events(Events(users, domains, items, np.full(3, END.value), types))["new events"] == 1
    posts = [
        [{"item_id": "a1", "title": "first", "available_from": "2024-01-10"}],
        [{"item_id": "x", "domain": "B"}],
        [{"item_id": "a1", "Title": "second"}, {"item_id": "a2", "available_from": "2024-03-01"}],
        [{"item_id": "a2", "available_until": "2024-02-01"}],
    ]
    listing = pd.concat([recommender.check_items(rows) for rows in posts])
    counts = recommender.add_items(pd.concat([listing, listing[:1].assign(domain="c")]))
    assert (counts["new items"], counts["changed items"], counts["left out: items that do not fit this run"]) == (
        1,
        1,
        2,
    )
    found = recommender.recommend(users=["nobody"], allow=["a1", "x"], item_columns=["title"])
    assert found["title"].tolist() == ["second", ""]


def test_answers_are_the_rows_of_recommend(past):
    recommender = Recommender.load(past)
    asked = [
        ("u0002", None, 3, None),
        ("nobody", "b", 2, None),
        ("u0002", "a", 5, "2024-01-20"),
        ("u0003", "a", 1, None),
    ]
    answers = recommender.answer([recommender.question(*each) for each in asked])
    for (user, domain, top_k, at), rows in zip(asked, answers, strict=True):
        expected = recommender.recommend(domain, top_k, users=[user], at=at)
        pd.testing.assert_frame_equal(pd.DataFrame(rows), expected, check_dtype=False, atol=1e-4)
    for bad in ((None,), ("a\tb",), ("ann", "c"), ("ann", "a", 0), ("ann", "a", 1, "soon")):
        with pytest.raises(CDSRError):
            recommender.question(*bad)


def test_a_request_beside_observing_sees_all_of_a_call_or_nothing():
    recommender = Recommender.load(list_run("Repeat", settings={"exclude_seen": False}), quiet=True)
    batches = [events(*((f"w{turn}", f"a{turn}x{n}", turn) for n in range(20))) for turn in range(12)]
    writers = [threading.Thread(target=list, args=[map(recommender.observe, batches[half::2])]) for half in (0, 1)]
    for writer in writers:
        writer.start()
    seen = set()
    while any(writer.is_alive() for writer in writers):
        seen.add(recommender.recommend("a", 999, users=["nobody"])["item_id"].str.contains("x").sum() % 20)
        time.sleep(0)
    assert seen == {0}
    assert recommender.recommend("a", 20, users=["w5"])["item_id"].str.startswith("a5x").all()
    assert recommender.observe(batches)["left out: already stored"] == 240
