from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, events_of, random_log

from recbole_cdsr import CDSRError, build, compare, inspect, train
from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.named import open_dataset
from recbole_cdsr.testing import log_of

LOG = random_log(0, users=120, events=1200)


def built(name, log=LOG, **options):
    build(name, log=log, **{"cold_start": "b", "cold_share": 0.4} | options)
    return open_dataset(name, Path("dataset_atomic"))


def with_roles(tables):
    return log_of(tables, "ns").assign(role=np.array(atomic.SPLITS)[tables.events["split"]])


def targets_of(tables):
    return with_roles(tables).query("role != 'train'").set_index("user_id")


@pytest.mark.parametrize("domains", ["b", "a,b"])
def test_a_cold_user_keeps_the_other_domains_past_and_one_target(domains):
    tables = built("cold", cold_start=domains)
    found, targets = with_roles(tables), targets_of(tables)
    for user, own in LOG.groupby("user_id"):
        expected = own
        if user in targets.index:
            in_domain = own["domain"] == targets.at[user, "domain"]
            last = own.index[in_domain][-1]
            expected = own[(own.index == last) | (~in_domain & (own.index < last))]
            assert len(expected) > 1
        assert found["item_id"][found["user_id"] == user].tolist() == expected["item_id"].tolist()
    counts = targets.groupby(["domain", "role"]).size()
    assert targets.index.is_unique and len(counts) == 2 * len(domains.split(","))
    assert counts.between(11, 37).all()  # a fifth of the 120 users, give or take three standard deviations
    assert set(targets_of(built("other", cold_start=domains, cold_seed=1)).index) != set(targets.index)


def test_changing_the_hidden_events_changes_no_data_weight_or_rank():
    first = built("first")
    last_times = pd.to_datetime(LOG["user_id"].map(targets_of(first)["timestamp"]))
    is_hidden = (LOG["domain"] == "b") & (LOG["timestamp"] < last_times)
    hidden = LOG[is_hidden]
    others = [
        hidden[::2].assign(item_id="b1"),
        hidden.assign(item_id="only-hidden", timestamp=hidden["timestamp"] - pd.Timedelta(days=1)),
    ]
    second = built("second", pd.concat([*others, LOG[~is_hidden]]))
    assert len(hidden) > 100 and first.fingerprint() == second.fingerprint()
    settings = {"embedding_size": 8, "epochs": 1, "use_gpu": False}
    results = [train("CA-CDSR", name, **settings) for name in ("first", "second")]
    assert all(results[0][key] == results[1][key] for key in ("weights_sha256", "ranks_sha256"))
    assert results[0]["test"]["a"]["targets"] == results[0]["test"]["b"]["without_history"] == 0


def test_views_are_hidden_and_the_targets_own_order_is_no_history():
    rows = [("a", "view", 1), ("b", "view", 2), ("b", "buy", 3), ("a", "buy", 4), ("b", "buy", 4), ("b", "view", 5)]
    log = pd.DataFrame(
        [(f"u{user}", f"{domain}{time}", domain, event, time) for user in range(20) for domain, event, time in rows],
        columns=["user_id", "item_id", "domain", "event", "timestamp"],
    )
    tables = built("cold", log, target_events="buy")
    kept = [item for user, _, item, _ in events_of(tables) if user == targets_of(tables).index[0]]
    assert kept == ["a1", "b4"]


def test_a_copy_keeps_its_protocol_its_listed_items_and_their_vectors(capsys):
    items = pd.DataFrame({"item_id": ["new"], "domain": "films", "title": "New"})
    build("listed", dataset="demo", items=items, item_vectors=items.drop(columns="title").assign(v0=3.0, v1=4.0))
    assert cli("build", "cold", "--dataset=listed", "--cold_start=Films", "--cold_share=0.9") == 0
    tables = open_dataset("cold", Path("dataset_atomic"))
    assert tables.manifest["settings"] == {"MAX_ITEM_LIST_LENGTH": 30, "eval_args": {"split": "given"}}
    assert tables.items["item_id"][tables.vectors.any(1)].tolist() == ["new"] and len(tables.items) < 601
    assert "left out: cold start" in capsys.readouterr().out and "90% of users" in inspect("cold")["description"]


def test_the_table_says_that_its_users_are_cold():
    built("cold")
    train(model="Pop", dataset="cold", run_dir="run")
    assert compare(runs="run", run_dir="out")["tables"][0].title == "cold, full ranking, for cold-start users"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cold_start": "c"}, "Unknown domain 'c'"),
        ({"cold_share": 1}, "cold_share"),
        ({"cold_share": 1e-4}, "Too few users"),
        ({"cold_start": "a,b", "cold_share": 0.6}, "cold_share=0.5 or less"),
        ({"split_dates": "2024-01-20,2024-01-25"}, "has one already"),
        ({"log": LOG[LOG["domain"] == "b"]}, "second domain"),
    ],
)
def test_what_cannot_be_a_cold_start_is_refused(options, message):
    with pytest.raises(CDSRError, match=message):
        built("cold", **options)
