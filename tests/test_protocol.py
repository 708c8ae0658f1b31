"""Which items are candidates, and in which order those come that a run knows nothing of."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import LOO, on_test, random_histories, random_log, setup
from hypothesis import given
from hypothesis import strategies as st

from recbole_cdsr import Recommender, build, evaluate, refit, train
from recbole_cdsr.data import dataset as dataset_module
from recbole_cdsr.evaluation.batches import EvalDataLoader
from recbole_cdsr.runs.folder import RunFolder

SIZES = [60, 60]
DISTINCT = random_histories(0, 100, SIZES)
CUTS = ["2024-01-15", "2024-01-22"]
QUICK = {"embedding_size": 8, "epochs": 1, "use_gpu": False}


def rule(rows, **settings):
    return setup(rows, SIZES, **settings)[1].exclude_seen


def test_an_accident_does_not_make_seen_items_candidates():
    assert rule(DISTINCT) == rule([*DISTINCT, [1, 2, 1]]) == rule([[1, 2, 1, 61]]) == [True, True]
    assert rule([*random_histories(0, 4000, SIZES), [1, 2] * 5000]) == [True, True]  # a bot


def test_rows_that_were_logged_twice_are_not_repeats():
    log = random_log(0).drop_duplicates(["user_id", "item_id"])
    build("twice", log=pd.concat([log, log]))
    assert train("Pop", "twice")["protocol"]["exclude_seen"] is True


def test_each_domain_follows_its_own_repeats_unless_told():
    rows = [[*row, 61, 62, 61] for row in DISTINCT]
    assert rule(rows) == [True, False]
    assert rule(rows, exclude_seen={"A": False}) == [False, False]
    assert rule(rows, exclude_seen=True) == [True, True]


def test_the_rule_is_printed_stored_and_derived_again_only_for_a_new_run(monkeypatch):
    log = random_log(0)
    build("shop", log=log[(log["domain"] == "b") | ~log.duplicated(["user_id", "item_id"])])
    result = train("SASRec", "shop", run_dir="run", **QUICK)
    assert result["protocol"]["exclude_seen"] == {"a": True, "b": False}
    assert "excluded in a (0.0% repeats in training), and candidates in b" in Path("run/train.log").read_text()
    monkeypatch.setattr(dataset_module, "REPEAT_THRESHOLD", 1)
    assert evaluate("run")["test"] == result["test"]
    changed = evaluate("run", exclude_seen={"A": False})
    assert changed["protocol"]["exclude_seen"] is False and changed["test"]["b"] == result["test"]["b"]
    assert changed["test"]["a"]["mrr"] < result["test"]["a"]["mrr"]
    assert refit("run")["protocol"]["exclude_seen"] is True
    assert refit("run", follow_data=False)["protocol"]["exclude_seen"] == {"a": True, "b": False}
    found = Recommender.load("run").recommend(top_k=1000).merge(log, on=["user_id", "domain", "item_id"])
    assert set(found["domain"]) == {"b"}


@pytest.mark.parametrize(("protocol", "ranks"), [(2, [1, 4]), (1, [3, 2])])
def test_untrained_items_come_last(protocol, ranks):
    assert on_test([[6, 6, 2], [6, 6, 3], [2]], [4, 2], [1, 5, 7, 9, 0, 0], trained=[], protocol=protocol)[0] == ranks


def test_untrained_items_end_a_list_and_are_not_exported():
    log = random_log(1)
    log.loc[log.groupby("user_id").tail(1).index[:9], ["domain", "item_id"]] = [["a", f"new{n}"] for n in range(9)]
    build("shop", log=log)
    recommender = Recommender.load(train("SASRec", "shop", **QUICK)["run_dir"])
    found = recommender.recommend("a", 1000, exclude_seen=False)
    assert found.groupby("user_id").tail(9)["item_id"].str.startswith("new").all()
    assert not recommender.item_vectors()["item_id"].str.startswith("new").any()


@pytest.fixture
def growing():
    log = random_log(2, growing=True)
    build("shop", log=log, split_dates=CUTS)
    return log


def test_an_item_is_a_candidate_only_after_its_first_event(growing):
    result = train("SASRec", "shop", run_dir="run", exclude_seen=False, **QUICK)
    firsts = growing.groupby(["domain", "item_id"])["timestamp"].min()
    targets = growing[growing["timestamp"] >= CUTS[1]]
    ranks = pd.read_csv("run/ranks.csv").query("split == 'test'")["rank"].to_numpy()
    known = np.array([firsts[row.domain, row.item_id] < row.timestamp for row in targets.itertuples()])
    candidates = np.array([(firsts[row.domain] < row.timestamp).sum() for row in targets.itertuples()])
    assert (np.isfinite(ranks) == known).all() and (ranks <= candidates)[known].all()
    assert sum(domain["unknown_targets"] for domain in result["test"].values()) == (~known).sum() > 0
    assert not any(domain["repeated_misses"] for domain in result["test"].values())


def test_sampled_negatives_are_the_unseen_items_of_the_past(growing):
    pipeline = RunFolder(train("Pop", "shop", **{"eval_args.mode": "uni999"})["run_dir"]).load(None, {})
    dataset, targets = pipeline.dataset, pipeline.dataset.targets("test")
    for batch in EvalDataLoader(pipeline.config, dataset, targets):
        span = dataset.catalogue.span(batch.domain)
        for index, negatives in zip(batch.indices, batch.candidates.sample + span.start, strict=True):
            past = set(dataset.sequences.items[dataset.sequences.times < targets.times[index]])
            expected = (past & set(range(span.start, span.stop))) - set(targets.histories(np.array([index])).items)
            assert set(negatives) - {targets.items[index]} == expected - {targets.items[index]}


@pytest.mark.parametrize("model", ["CA-CDSR", "BPR"])
def test_users_and_items_yet_to_come_change_no_weight(growing, model):
    later = growing.tail(5).assign(user_id="0 first", item_id=list("01234"), timestamp=pd.Timestamp("2024-03-01"))
    build("more", log=pd.concat([growing, later]), split_dates=CUTS)
    assert len({train(model, name, **QUICK)["weights_sha256"] for name in ("shop", "more")}) == 1


def test_a_domain_that_opens_after_the_cut_is_ranked(growing):
    build("late", log=growing[(growing["domain"] == "a") | (growing["timestamp"] > CUTS[0])], split_dates=CUTS)
    assert train("CA-CDSR", "late", **QUICK)["test"]["b"]["mrr"] > 0


def test_a_stored_run_keeps_its_protocol_and_can_be_scored_under_the_new_one():
    run = shutil.copytree(Path(__file__).with_name("stored") / "version-2/sweep/best", "old")
    kept, new = evaluate(run), evaluate(run, protocol=2)
    assert (kept["protocol"]["version"], new["protocol"]["version"]) == (1, 2)
    assert [domain["mrr"] for domain in kept["test"].values()] == [
        domain["mrr"] for domain in RunFolder(run).result["test"].values()
    ]


@given(st.lists(st.lists(st.integers(1, 9), min_size=3, max_size=40), min_size=1, max_size=3), st.integers(1, 4))
def test_a_shortened_history_has_all_that_scoring_needs(rows, reach):
    _, dataset = setup(rows, [5, 4], **LOO)
    targets, catalogue = dataset.targets("test"), dataset.catalogue
    short = targets.histories(np.arange(len(rows)), reach)
    for index, row in enumerate(rows):
        domain = catalogue.item_domains[row[-1]]
        kept, own = short.take(np.array([index])), [item for item in row[:-1] if catalogue.item_domains[item] == domain]
        assert kept.latest(reach).items.tolist() == row[:-1][-reach:]
        assert kept.in_domain(catalogue, domain).latest(reach).items.tolist() == own[-reach:]
        assert set(kept.in_domain(catalogue, domain).items) == set(own)
        assert len(kept.items) <= 2 * reach + 5


def test_the_example_of_a_shortened_history_is_true():
    _, dataset = setup([[1, 2, 1, 1, 3, 2, 1, 4, 5, 1]], [2, 3], **LOO)
    assert dataset.targets("test").histories(np.arange(1), reach=2).items.tolist() == [1, 2, 2, 1, 4, 5]


def test_one_user_who_makes_most_targets_is_named_and_costs_no_square(caplog):
    times = pd.Timestamp(CUTS[1]) + pd.to_timedelta(np.arange(3000), "s")
    bot = pd.DataFrame(
        {"user_id": "bot", "domain": "a", "item_id": [f"a{n % 20}" for n in range(3000)], "timestamp": times}
    )
    build("shop", log=pd.concat([random_log(2), bot]), split_dates=CUTS)
    pipeline = RunFolder(train("Pop", "shop")["run_dir"]).load(None, {})
    assert "The user 'bot' makes 3,000 of" in caplog.text
    batches = EvalDataLoader(pipeline.config, pipeline.dataset, pipeline.dataset.targets("test"))
    assert max(batch.histories.lengths.max() for batch in batches) < 600
