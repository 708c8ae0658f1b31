"""Items' text, new products and similar items."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, tables_of

from recbole_cdsr import CDSRError, Recommender, build, evaluate, train
from recbole_cdsr.data.sentence_model import SentenceModel
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.runs.folder import RunFolder

TOPICS = ["coffee", "tea", "pasta", "baking", "grill", "sushi"]
CUTS = ["2024-01-15", "2024-01-22"]
QUICK = {"embedding_size": 16, "epochs": 6, "learning_rate": 0.02, "use_gpu": False}


def encoded(texts, trained=None, encoder=None):
    tables = tables_of([[1]], [len(texts)])
    tables = replace(tables, items=tables.items.assign(text=texts))
    return ItemText.fitted(tables, encoder, np.arange(len(texts)) < (trained or len(texts)))


def vectors_of(text, title):
    return text.encoder.vectors(text.encoder.tfidf().transform([title]))[0]


def shop():
    """Each user keeps to one topic, which titles name. Items 10 and 11 of each topic have no event."""
    random = np.random.default_rng(0)
    items = pd.DataFrame(
        [
            (domain, f"{domain}-{topic}-{n}", f"{topic} {domain} no{n % 5}")
            for domain in "ab"
            for topic in TOPICS
            for n in range(12)
        ],
        columns=["domain", "item_id", "title"],
    )
    rows = [
        (f"u{user}", "ab"[n % 2], f"{'ab'[n % 2]}-{TOPICS[user % 6]}-{n // 2}", random.integers(28 * 86_400))
        for user in range(200)
        for n in random.permutation(20)[:8]
    ]
    log = pd.DataFrame(rows, columns=["user_id", "domain", "item_id", "timestamp"])
    return log.assign(timestamp=pd.Timestamp("2024-01-01") + pd.to_timedelta(log["timestamp"], "s")), items


@pytest.mark.parametrize(
    "texts",
    [
        ["Dark roast coffee beans", "COFFEE beans, light roast", "Steel frying pan", "Pan with lid"],
        ["云南咖啡豆", "咖啡豆礼盒", "不锈钢炒锅", "铸铁炒锅"],
        ["कॉफ़ी बीज", "ताज़ा कॉफ़ी", "लोहे की कड़ाही", "बड़ी कड़ाही"],
        ["<b class='x'>Café</b> noir", "CAF&Eacute;\nvert", "<b class='x'>Poêle</b> noire", "Poêle\tverte"],
    ],
)
def test_like_texts_are_near_in_any_script(texts):
    vectors = encoded([*texts, "", "???"]).vectors[1:]
    assert (vectors[:4] @ vectors[:4].T - 2 * np.eye(4)).argmax(1).tolist() == [1, 0, 3, 2] and not vectors[4:].any()


@pytest.mark.parametrize("texts", [["one"], ["same", "same"], ["?", "!"]])
def test_texts_that_tell_nothing_apart_give_finite_vectors(texts):
    assert np.isfinite(encoded(texts).vectors).all()


def test_the_encoder_is_fitted_on_trained_items_and_encodes_a_new_title_once_stored():
    titles = shop()[1]["title"].tolist()
    alone, with_later = encoded(titles), encoded([*titles, "tea sushi novelty"], trained=len(titles))
    assert (alone.vectors == with_later.vectors[:-1]).all() and "novelty" not in with_later.encoder.terms
    stored = ItemText.deserialised(alone.serialised())
    assert (stored.vectors == alone.vectors).all() and not (stored.rare_words != with_later.rare_words[:-1]).nnz
    np.testing.assert_allclose(vectors_of(stored, "tea sushi novelty"), with_later.vectors[-1], atol=1e-3)


@pytest.mark.skipif(
    not os.environ.get("RECBOLE_CDSR_TEST_SENTENCE_MODEL"), reason="it needs the text extra and a model"
)
def test_a_sentence_model_knows_synonyms():
    texts = ["espresso", "coffee", "skillet", "frying pan", "violin", "guitar"]
    text = encoded(texts, encoder=os.environ["RECBOLE_CDSR_TEST_SENTENCE_MODEL"])
    assert (text.vectors[1:] @ text.vectors[1:].T - 2 * np.eye(6)).argmax(1).tolist() == [1, 0, 3, 2, 5, 4]
    stored = ItemText.deserialised(text.serialised()).encoder
    (new,) = stored.vectors(SentenceModel(stored.name, "cpu").features(["cappuccino"]))
    assert (new @ text.vectors.T).argmax() in (1, 2)


def new_items_come_in_the_users_topic(run):
    new = [f"a-{topic}-{n}" for topic in TOPICS for n in (10, 11)]
    found = Recommender.load(run).recommend("a", 1, users=[f"u{n}" for n in range(60)], allow=new)
    return np.mean([f"-{TOPICS[n % 6]}-" in item for n, item in enumerate(found["item_id"])])


@pytest.mark.parametrize(("model", "split_dates"), [("ABXILive", CUTS), ("SASRec", None), ("ABXI", CUTS)])
def test_an_item_with_a_title_and_no_event_gets_a_sensible_place(model, split_dates):
    log, items = shop()
    build("shop", log=log, items=items, split_dates=split_dates)
    result = train(model, "shop", run_dir="run", **QUICK | ({} if model == "ABXILive" else {"use_text": True}))
    shutil.rmtree("dataset_atomic")
    assert new_items_come_in_the_users_topic("run") > 0.8 and evaluate("run")["test"] == result["test"]


def test_the_papers_models_use_text_only_when_asked():
    log, items = shop()
    build("plain", log=log, split_dates=CUTS)
    build("shop", log=log, items=items, split_dates=CUTS)
    plain, listed = (train("ABXI", name, run_dir=name, **QUICK | {"epochs": 1}) for name in ("plain", "shop"))
    assert plain["weights_sha256"] == listed["weights_sha256"] and plain["test"] == listed["test"]
    assert Recommender.load("shop").recommend("a", 99, users=["u0"])["item_id"][-12:].str.contains("-1[01]$").all()
    for model, name, message in (
        ("ABXI", "plain", "no item with a training event has any"),
        ("Pop", "shop", "takes no text"),
    ):
        with pytest.raises(CDSRError, match=message):
            train(model, name, use_text=True)


@pytest.mark.parametrize("model", ["ABXIPlus", "GRU4Rec", "BERT4Rec", "C2DSR", "CA-CDSR", "PiNet", "Tri-CDR"])
def test_each_of_our_models_learns_from_text(model):
    log, items = shop()
    build("shop", log=log[:200], items=items, split_dates=CUTS)
    build("other", log=log[:200], items=items.assign(title=items["title"][::-1].array), split_dates=CUTS)
    one, other = (train(model, name, use_text=True, **QUICK | {"epochs": 1}) for name in ("shop", "other"))
    assert one["weights_sha256"] != other["weights_sha256"] and evaluate(one["run_dir"])["test"] == one["test"]


def test_own_vectors_stand_for_text():
    log, items = shop()
    topics = pd.get_dummies(items["title"].str.split().str[0], dtype=float).set_axis(
        [f"v{n}" for n in range(6)], axis=1
    )
    build("shop", log=log, items=items[["domain", "item_id"]], item_vectors=items[["domain", "item_id"]].join(topics))
    assert train("Trending", "shop", blend=["text"], run_dir="run")["text_encoder"] == "vectors"
    assert new_items_come_in_the_users_topic("run") == 1


def test_a_listed_item_exists_from_its_launch_and_the_catalogue_cannot_tell_the_future():
    log, items = shop()
    launches = {"a-tea-10": "2024-01-25", "a-tea-11": "2024-03-01"}
    firsts = pd.DataFrame({"user_id": "u1", "domain": "a", "item_id": ["a-tea-10", "a-coffee-10"]})
    log = pd.concat([log, firsts.assign(timestamp=pd.to_datetime(["2024-01-25", "2024-01-26"]))])
    build("shop", log=log, items=items.assign(available_from=items["item_id"].map(launches)), split_dates=CUTS)
    result = train("ABXILive", "shop", run_dir="run", **QUICK | {"epochs": 1})
    ranks = pd.read_csv("run/ranks.csv").set_index("item_id")["rank"]
    assert (
        np.isfinite(ranks["a-tea-10"])
        and np.isinf(ranks["a-coffee-10"])
        and result["test"]["a"]["unknown_targets"] == 1
    )

    def new_at(at):
        found = Recommender.load("run").recommend("a", 99, users=["u0"], at=at)["item_id"]
        return set(found[found.str.contains("(?:tea|coffee)-1[01]$")].str[2:])

    assert new_at("2024-01-24") == set() and new_at("2024-01-25") == {"tea-10"}
    assert (
        new_at(None)
        == {"tea-10", "coffee-10", "coffee-11"}
        == new_at("2024-03-01") - {"tea-11"}
        != new_at("2024-03-01")
    )
    fewer = items[~items["item_id"].str.endswith("-11")]
    build("fewer", log=log, items=fewer.assign(available_from=fewer["item_id"].map(launches)), split_dates=CUTS)
    assert train("ABXILive", "fewer", **QUICK | {"epochs": 1})["ranks_sha256"] == result["ranks_sha256"]


@pytest.fixture(scope="module")
def titled_run(tmp_path_factory):
    (log, items), folder = shop(), tmp_path_factory.mktemp("titled")
    build("shop", log=log, items=items.assign(Score="=1+1\n<b>"), data_path=folder)
    return train("ABXILive", "shop", data_path=folder, run_dir=folder / "run", **QUICK)["run_dir"]


def test_similar_items_share_a_topic_within_and_across_domains(titled_run):
    found = Recommender.load(titled_run).similar(["a-tea-3", "b-grill-11"], top_k=5)
    assert list(found) == ["item_id", "item_domain", "domain", "rank", "similar_item_id", "score"]
    assert set(found["item_id"] + " in " + found["domain"]) >= {"a-tea-3 in a", "a-tea-3 in b", "b-grill-11 in b"}
    assert (found["item_id"].str.split("-").str[1] == found["similar_item_id"].str.split("-").str[1]).all()
    assert (found["item_id"] != found["similar_item_id"]).all() and (
        found["similar_item_id"].str[0] == found["domain"]
    ).all()
    with pytest.raises(CDSRError, match="no item 'a-tea-3' in b"):
        Recommender.load(titled_run).similar("a-tea-3", item_domain="b")


def test_similar_items_follow_events_where_there_is_no_text():
    log = shop()[0]
    build("shop", log=log.assign(item_id=log["item_id"].str[2:]))
    recommender = Recommender.load(train("Pop", "shop")["run_dir"])
    assert set(recommender.similar("tea-3", "a", "b", 5)["similar_item_id"].str[:3]) == {"tea"}
    with pytest.raises(CDSRError, match="Several domains"):
        recommender.similar("tea-3")


@pytest.mark.parametrize("command", [["similar", "--item", "a-tea-3"], ["recommend", "--users", "u1"]])
def test_catalogue_columns_stay_text(titled_run, command, capsys):
    words = [command[0], titled_run, *command[1:], "--output=top.csv"]
    assert cli(*words, "--item_columns=TITLE,score") == 0
    found = pd.read_csv("top.csv")
    assert (
        found["title"][0].startswith("tea a")
        and set(found.iloc[:, -1]) == {"'=1+1\n<b>"}
        and found["score"].dtype == float
    )
    assert cli(*words, "--item_columns=titel") == 1 and "title" in capsys.readouterr().err


def test_stored_text_is_checked(titled_run):
    Path(shutil.copytree(titled_run, "copy"), "text.safetensors").write_bytes(b"")
    with pytest.raises(CDSRError, match=r"text\.safetensors is damaged"):
        RunFolder("copy").load(None, {})


def test_a_column_beside_numbered_ones_is_no_part_of_a_vector():
    log, items = shop()
    with pytest.raises(CDSRError, match="'price'"):
        build("shop", log=log, item_vectors=items.drop(columns="title").assign(v0=1, v1=2, price=3))
