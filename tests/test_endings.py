"""Delisted products, forgotten people, and lists with a row for each user."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import cli, random_log

from recbole_cdsr import CDSRError, Recommender, build, train, update
from recbole_cdsr.evaluation.batches import EvalDataLoader
from recbole_cdsr.runs.folder import RunFolder

QUICK = {"embedding_size": 8, "epochs": 1, "use_gpu": False, "exclude_seen": False}
BASKET = pd.DataFrame({"domain": list("aaab"), "item_id": ["a1", "a2", "a3", "b1"], "timestamp": pd.Timestamp("2024")})
LOG = pd.concat(
    [random_log(0, users=150, items=15), *(BASKET.assign(user_id=f"fan{n}") for n in range(40))], ignore_index=True
)
ENDS = pd.DataFrame({"domain": "a", "item_id": ["a1", "a2"], "available_until": ["2024-01-25", "2024-03-01"]})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("endings")
    build("shop", log=LOG, data_path=folder)
    return train("ABXILive", "shop", data_path=folder, run_dir=folder / "run", **QUICK)["run_dir"]


def test_a_delisted_product_is_in_no_output(run):
    recommender = Recommender.load(update(run, items=ENDS, epochs=0)["run_dir"])
    outputs = [
        recommender.recommend("a", 99)["item_id"],
        recommender.recommend("a", 99, users=["nobody"])["item_id"],
        recommender.recommend("a", 99, history=LOG[LOG["item_id"] == "a1"], allow=["a1", "a2"])["item_id"],
        recommender.similar(["a1", "a3"], top_k=99)["similar_item_id"],
        recommender.item_vectors()["item_id"],
    ]
    assert [{"a1", "a2"} & set(items) for items in outputs] == [{"a2"}] * len(outputs)
    for at, listed in (("2024-01-24 23:59", {"a1", "a2"}), ("2024-01-25", {"a2"}), ("2024-03-01", set())):
        assert {"a1", "a2"} & set(recommender.recommend("a", 99, users=["u0001"], at=at)["item_id"]) == listed
        assert {"a1", "a2"} & set(recommender.similar("a3", top_k=99, at=at)["similar_item_id"]) == listed
        recommender.export("items.csv", queries=False, at=at)
        assert {"a1", "a2"} & set(pd.read_csv("items.csv")["item_id"]) == listed


@pytest.mark.parametrize("split_dates", [None, ["2024-01-15", "2024-01-22"]])
@pytest.mark.parametrize("mode", ["full", "uni99"])
def test_it_is_no_candidate_in_evaluation_from_then_on(split_dates, mode):
    build("shop", log=LOG, items=ENDS, split_dates=split_dates)
    result = train("Pop", "shop", run_dir="run", exclude_seen=False, eval_args={"mode": mode})
    pipeline = RunFolder("run").load(None, {})
    targets, ended = pipeline.dataset.targets("test"), list(pipeline.catalogue.item_ids).index("a1")
    is_late = targets.times >= pd.Timestamp("2024-01-25").value
    missed = is_late & (targets.items == ended)
    assert ((RunFolder("run").ranks("test") == float("inf")) == missed).all()
    assert result["test"]["a"]["unknown_targets"] == missed.sum() > 0 == result["test"]["a"]["repeated_misses"]
    if mode != "full":
        batch = next(iter(EvalDataLoader(pipeline.config, pipeline.dataset, targets)))
        is_drawn = (batch.candidates.sample == ended - 1).any(1) & (targets.items[batch.indices] != ended)
        assert is_drawn.any() and not is_drawn[is_late[batch.indices]].any()


def test_similar_takes_allow_and_block(run):
    recommender = Recommender.load(run)
    assert set(recommender.similar("a1", allow=["a2", "a3", "b1"], block=["a3"])["similar_item_id"]) == {"a2", "b1"}
    Path("block.txt").write_text("a2\n")
    assert cli("similar", run, "--item", "a1", "--block=block.txt", "--top_k=99", "--output=out.csv") == 0
    assert {"a2", "a3", "b1"} - set(pd.read_csv("out.csv")["similar_item_id"]) == {"a2"}
    with pytest.raises(CDSRError, match="without a user column"):
        recommender.similar("a1", block=pd.DataFrame({"user_id": ["u0001"], "item_id": "a2"}))


def test_each_row_of_a_list_holds_for_its_own_user(run):
    recommender = Recommender(RunFolder(run).load(None, {"eval_batch_size": 7}, serving=True))
    everything = recommender.recommend(top_k=99)
    pairs = everything[["user_id", "item_id"]]
    rows = pd.concat([pairs.query("user_id != 'u0003'").sample(300, random_state=0), pairs[:1].assign(user_id="x")])
    is_listed = pairs.apply(tuple, axis=1).isin(rows.apply(tuple, axis=1))
    for name, kept in (("block", ~is_listed), ("allow", is_listed)):
        found = recommender.recommend(top_k=99, **{name: rows})
        pd.testing.assert_frame_equal(
            found.drop(columns="rank"), everything[kept].drop(columns="rank").reset_index(drop=True)
        )
    assert found.attrs["users_not_allowed"] == pairs["user_id"].nunique() - found["user_id"].nunique() > 0
    visitor = LOG[:3].assign(user_id="x")
    assert recommender.recommend(history=visitor, allow=rows)["item_id"].tolist() == [pairs["item_id"][0]]


def test_users_under_an_unfamiliar_column_name_are_not_taken_for_everyone(run):
    recommender, rows = Recommender.load(run), pd.DataFrame({"shopper": ["u0001", "u0002"], "item_id": ["a1", "a2"]})
    with pytest.raises(CDSRError, match="user_column"):
        recommender.recommend(allow=rows)
    found = recommender.recommend(allow=rows, user_column="shopper")
    assert found[["user_id", "item_id"]].to_numpy().tolist() == rows.to_numpy().tolist()


def test_a_forgotten_person_is_in_no_file_and_does_not_come_back():
    log = LOG.replace({"u0007": "ann@example.org"})
    build("shop", log=log.query("timestamp < '2024-01-22'"))
    train("ABXILive", "shop", run_dir="run", **QUICK)
    log.to_csv("all.csv", index=False)
    Path("leaving.txt").write_text("ann@example.org\n")
    assert cli("update", "run", "--log=all.csv", "--forget_users=leaving.txt", "--run_dir=next") == 0
    again = update("next", log)
    assert again["update"]["counts"]["new events"] == 0
    for folder in (Path("next"), Path(again["run_dir"])):
        tables = RunFolder(folder).tables()
        assert (
            "ann@example.org" not in tables.users and len(tables.events) == (log["user_id"] != "ann@example.org").sum()
        )
        assert not any(b"ann@" in path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert Recommender.load("next").recommend(users=["ann@example.org"]).attrs["unknown_users"] == 1
    alone = update("next", forget_users=["u0001"])
    assert alone["weights_sha256"] == RunFolder("next").result["weights_sha256"]
    assert Recommender.load(alone["run_dir"]).recommend()["user_id"].nunique() == log["user_id"].nunique() - 2


def test_a_history_is_read_as_the_builds_logs_were():
    typed = LOG.assign(event="buy", timestamp=LOG["timestamp"].dt.strftime("%H.%M.%S %d %m %Y"))
    build("shop", log=typed, time_format="%H.%M.%S %d %m %Y", event_column="event")
    recommender = Recommender.load(train("Repeat", "shop")["run_dir"])
    own = typed[typed["user_id"] == "u0001"]
    found = recommender.recommend(history=pd.concat([own, own[:1].assign(event="wish")]), append=True)
    assert found.equals(recommender.recommend(users=["u0001"])) and found.attrs["unknown_types"] == 1
