"""What was derived from the data follows it, and what the user chose stays."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import random_log
from test_runs import interrupt_at
from test_text import new_items_come_in_the_users_topic, shop

from recbole_cdsr import Recommender, build, refit, train, update
from recbole_cdsr.runs.choices import chosen_settings
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.training.trainer import CDSRTrainer

QUICK = {"embedding_size": 8, "epochs": 1, "use_gpu": False}
STORED = Path(__file__).with_name("stored")


def groceries(users=60, visits=20):
    """Each person shops every nine days for half a year, mostly among a few favourites. So a week has no repeats."""
    random, rows = np.random.default_rng(0), []
    for user in range(users):
        favourites = random.choice(150, 5, replace=False)
        for visit in range(visits):
            time = pd.Timestamp("2024-01-01") + pd.Timedelta(days=9 * visit + 6 * user / users)
            items = {*random.choice(favourites, 2), random.integers(150)}
            rows += [(f"u{user}", f"i{item}", time + pd.Timedelta(minutes=n)) for n, item in enumerate(sorted(items))]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])


LOG = groceries()
WEEK, PAST, LAST = (
    LOG.query(days) for days in ("timestamp < '2024-01-08'", "timestamp < '2024-06-01'", "timestamp >= '2024-06-01'")
)


def accuracy(run):
    return update(run, LAST, epochs=0)["update"]["drift"]["model"]["shop"]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("week")
    build("shop", log=WEEK, data_path=folder)
    return train("ABXILive", "shop", data_path=folder, run_dir=folder / "run", **QUICK)["run_dir"]


def test_a_small_start_ends_like_a_fresh_build_and_says_what_changed(first):
    assert RunFolder(first).seen_rule is True and "repeats" not in RunFolder(first).signal_state.signals
    february = update(first, LOG.query("timestamp < '2024-03-01'"))
    changes = " ".join(february["update"]["changes"])
    assert "Seen items are now candidates in shop" in changes and "'repeats' is now on" in changes
    assert "Half-lives are now" in changes and changes[:30] in Path(february["run_dir"], "train.log").read_text()
    grown = update(february["run_dir"], PAST)["run_dir"]
    build("shop", log=PAST)
    fresh = train("ABXILive", "shop", **QUICK)["run_dir"]
    assert RunFolder(grown).signal_state.is_like(RunFolder(fresh).signal_state)
    assert accuracy(grown) > 0.95 * accuracy(fresh) > 0.2
    night = update(grown, LAST.query("timestamp < '2024-06-03'"))
    assert not night["update"]["changes"] and RunFolder(night["run_dir"]).settings["exclude_seen"] is None


def test_a_night_that_tips_the_rule_fits_the_new_signal_on_earlier_targets():
    log = groceries(users=300, visits=2)
    build("shop", log=log.query("timestamp < '2024-01-08'"))
    first = train("Trending", "shop", blend=True, eval_args={"split": "none"})
    night = update(first["run_dir"], log.query("timestamp < '2024-01-11'"))
    assert first["protocol"]["exclude_seen"] is True
    assert night["protocol"]["exclude_seen"] is False
    assert night["update"]["blend_fitted_on"] > night["update"]["drift"]["targets"]


@pytest.mark.parametrize("choice", [{"exclude_seen": True}, {"follow_data": False}])
def test_a_choice_stays_until_a_refit_hands_it_to_the_data(choice):
    build("shop", log=WEEK)
    grown = update(train("Trending", "shop", blend=True, **choice)["run_dir"], PAST)
    assert "Seen items stay excluded" in Path(grown["run_dir"], "train.log").read_text()
    kept = refit(grown["run_dir"])
    assert grown["protocol"]["exclude_seen"] is True is kept["protocol"]["exclude_seen"]
    freed = refit(kept["run_dir"], follow_data=True, **dict.fromkeys(choice.keys() - {"follow_data"}))
    assert "Seen items are now candidates" in freed["refit"]["changes"][0]
    assert RunFolder(freed["run_dir"]).signal_state.ranker.is_fitted
    assert accuracy(freed["run_dir"]) > 0.2 > 0.05 > accuracy(grown["run_dir"])


def test_a_log_that_gains_a_calendar_gains_its_signals():
    daily = random_log(0).assign(timestamp=lambda log: log["timestamp"].dt.floor("D"))
    build("shop", log=daily.query("timestamp < '2024-01-04'"))
    assert not train("ABXILive", "shop", run_dir="run", exclude_seen=True, **QUICK)["knows_request_time"]
    assert update("run", daily)["blend"]["signals"] == ["model", "trend", "neighbours"]


def test_titles_that_come_later_are_taken_up():
    log, items = shop()
    build("shop", log=log)
    train("ABXILive", "shop", run_dir="run", **QUICK)
    result = update("run", items=items, run_dir="next")
    assert "The signal 'text' is now on." in result["update"]["changes"]
    assert new_items_come_in_the_users_topic("next") > 0.8


def test_in_an_older_folder_a_value_counts_as_derived_if_its_data_gives_it():
    derived, chosen = (RunFolder(STORED / "updates-version-4" / name) for name in ("derived", "chosen"))
    assert (derived.settings["exclude_seen"], chosen.settings["exclude_seen"]) == (True, {"a": True, "b": False})
    assert chosen_settings(derived, None)["exclude_seen"] is None
    assert chosen_settings(chosen, None)["exclude_seen"] == {"b": False}
    assert RunFolder(refit(chosen.path)["run_dir"]).settings["exclude_seen"] == {"b": False}
    repeats = random_log(1, users=10, events=200, items=5)
    result = update(derived.path, repeats.assign(timestamp=repeats["timestamp"] + pd.Timedelta(days=28)))
    assert result["protocol"]["exclude_seen"] is False and result["protocol"]["version"] == 2
    assert RunFolder(result["run_dir"]).settings["bound_users"]


@pytest.mark.parametrize("model", ["ABXILive", "SASRec"])
def test_an_update_without_epochs_stores_what_the_weights_have_seen(model):
    log = random_log(0, growing=True)
    early = log.query("timestamp < '2024-01-20'")
    build("shop", log=early)
    trained = update(train(model, "shop", **QUICK)["run_dir"], early)["run_dir"]
    twice = update(update(trained, log.query("timestamp < '2024-01-24'"), epochs=0)["run_dir"], log, epochs=0)
    pipeline = RunFolder(twice["run_dir"]).load(None, {}, serving=True)
    assert set(pipeline.catalogue.item_ids[pipeline.trained_on.items]) == set(early["item_id"]) != set(log["item_id"])
    assert pipeline.trained_on.until == early["timestamp"].max().value
    requests = pipeline.requests(pipeline.dataset.sequences, 0)
    scores = pipeline.network.standard_scores(requests).of_sample(torch.arange(requests.width).repeat(len(requests), 1))
    assert (scores.any(0).numpy() == pipeline.trained_on.items[pipeline.catalogue.span(0)]).all()
    assert RunFolder(update(twice["run_dir"], log)["run_dir"]).load(None, {}).trained_on.items[1:].all()


@pytest.mark.parametrize("killed_in", [(CDSRTrainer, "_run_epoch"), (RunFolder, "_save_tables")], ids=lambda at: at[1])
def test_a_killed_refit_of_an_updated_run_resumes_without_its_data_set(killed_in):
    build("shop", log=WEEK)
    grown = update(train("SASRec", "shop", blend=True, **QUICK)["run_dir"], LOG.query("timestamp < '2024-02-01'"))
    shutil.rmtree("dataset_atomic")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, *killed_in, 1)
        refit(grown["run_dir"], run_dir="final")
    resumed, whole = train(run_dir="final"), refit(grown["run_dir"])
    assert [resumed[key] == whole[key] for key in ("weights_sha256", "signals_sha256")] == [True, True]


def test_lists_of_a_moment_that_the_run_has_trained_beyond_say_so(caplog):
    log = random_log(0)
    build("shop", log=log, split_dates=["2024-01-15", "2024-01-22"])
    recommender = Recommender.load(train("SASRec", "shop", **QUICK)["run_dir"])
    assert not recommender.recommend(at="2024-01-15").attrs["trained_on_later_events"] and "future" not in caplog.text
    later = len(log.query("'2024-01-10' <= timestamp < '2024-01-15'"))
    assert recommender.recommend(at="2024-01-10").attrs["trained_on_later_events"] == later
    assert "knows the future" in caplog.text
    trending = Recommender.load(train("Trending", "shop")["run_dir"])
    assert not trending.recommend(at="2024-01-10").attrs["trained_on_later_events"]
