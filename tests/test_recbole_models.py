from pathlib import Path

import numpy as np
import pytest
from helpers import random_histories, setup, tables_of, whole_batch

from recbole_cdsr import CDSRError, Recommender, train
from recbole_cdsr.datasets import atomic
from recbole_cdsr.model.registry import MODELS, find_model
from recbole_cdsr.runs.folder import RunFolder

SIZES = [6, 5]
EXAMPLE = Path(__file__).parents[1] / "examples" / "recency_model.py"
OF_USER_IDS = ["Caser", "FOSSIL", "FPMC", "HGN", "HRM", "NPE", "SHAN", "TransRec"]
RECBOLE_SEQUENTIAL = [
    "RecBole-SASRec",
    "RecBole-GRU4Rec",
    "RecBole-BERT4Rec",
    "Caser",
    "CORE",
    "FOSSIL",
    "FPMC",
    "GCSAN",
    "HGN",
    "HRM",
    "LightSANs",
    "NARM",
    "NextItNet",
    "NPE",
    "RepeatNet",
    "SHAN",
    "SINE",
    "SRGNN",
    "STAMP",
    "TransRec",
]


@pytest.mark.parametrize("name", RECBOLE_SEQUENTIAL)
def test_recboles_sequential_models_train_and_recommend(name):
    atomic.write(tables_of(random_histories(0, 12, [15, 15], 9), [15, 15]), Path("dataset_atomic/small"))
    result = train(name, "small", embedding_size=8, epochs=1, MAX_ITEM_LIST_LENGTH=10, use_gpu=False)
    found = Recommender.load(result["run_dir"]).recommend("a", 3, users=["u0"])
    assert RunFolder(result["run_dir"]).load(None, {}).model.takes_new_histories == (name not in OF_USER_IDS)
    assert result["model"] == name and np.isfinite(found["score"]).sum() == 3


def test_recboles_models_get_each_prefix_and_negatives_of_the_targets_domain():
    config, dataset = setup([[1, 7, 2, 8]], SIZES, "FPMC", MAX_ITEM_LIST_LENGTH=2)
    batch = config.model_class.train_loader(config, dataset).collate_fn([0, 1, 2])
    assert batch["item_id_list"].tolist() == [[1, 0], [1, 7], [7, 2]]
    assert batch["item_id"].tolist() == [7, 2, 8]
    assert [item > 6 for item in batch["neg_item_id"].tolist()] == [True, False, True]


def test_pop_counts_every_training_event():
    config, dataset = setup([[1, 2], [1, 7], [1, 2]], SIZES, "Pop")
    scores = config.model_class(config, dataset).full_sort_predict(whole_batch(config, dataset), 0)
    assert (scores[0] * 3).tolist() == [3, 2, 0, 0, 0, 0]


def test_a_model_of_user_ids_refuses_own_domain_history(quick):
    with pytest.raises(CDSRError, match="user vectors"):
        train("BPR", "planted", **quick, history="own_domain")


def test_a_run_of_ones_own_model_never_imports_code_by_itself(quick):
    run_dir = train(find_model(EXAMPLE), "planted", **quick)["run_dir"]
    with pytest.raises(CDSRError, match="Name its file"):
        Recommender.load(run_dir)
    with pytest.raises(CDSRError, match="for Recency, a model of your own"):  # never a built-in one of its name
        train(config_files=f"{run_dir}/config.yaml")
    assert len(Recommender.load(run_dir, model=f"{EXAMPLE}:Recency").recommend(users="u0001")) == 20


@pytest.mark.parametrize(
    ("code", "message"), [("x = 1", "defines 0"), ("x = 1\nimport nothing_here", "line 2"), ("def", "SyntaxError")]
)
def test_a_bad_model_file_is_explained(code, message):
    Path("mine.py").write_text(code)
    with pytest.raises(CDSRError, match=message):
        find_model("mine.py")


def test_a_file_may_hold_a_base_class_and_import_its_neighbour():
    Path("models").mkdir()
    Path("models/neighbouring_layers.py").write_text("from recbole_cdsr import CDSRModel")
    Path("models/mine.py").write_text(
        "from neighbouring_layers import CDSRModel\nclass Base(CDSRModel): pass\nclass Mine(Base): pass"
    )
    assert find_model("models/mine.py").name == "Mine"


def test_each_file_of_recommenders_holds_the_model_of_its_name():
    files = (EXAMPLE.parents[1] / "recbole_cdsr/model/recommenders").glob("[!_]*.py")
    assert {name.replace("-", "").lower() for name in MODELS} == {file.stem.replace("_", "") for file in files}
    assert find_model("RecBole-Pop") is MODELS["Pop"] and find_model("RecBole-SASRec") is not MODELS["SASRec"]


@pytest.mark.parametrize("name", ["Pop", "ItemKNN"])
def test_a_counting_model_has_no_weights_and_reads_no_batch(name, quick, monkeypatch):
    monkeypatch.setattr("recbole_cdsr.data.dataloader.TrainDataLoader.collate_fn", None)
    result = train(name, "planted", **quick)
    assert [(epoch["losses"], epoch["score"] > 0) for epoch in result["history"]] == [({}, True)]
    assert not RunFolder(result["run_dir"]).load(None, {}).model.state_dict()


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        ([[1, 2, 3, 4, 5, 6]], {"mask_ratio": 0.01}, "mask_ratio=0.01 × MAX_ITEM_LIST_LENGTH=50"),
        ([[1, 2, 3, 4, 5, 6]], {"MAX_ITEM_LIST_LENGTH": 4}, "is below 1"),
        ([[1, 2, 3, 4], [5, 6, 7, 8]], {}, "no history has a second"),
        ([[*range(1, 12), 1, 2, 3]], {}, "has them all"),
    ],
)
def test_recboles_masking_is_refused_where_it_cannot_work(rows, settings, cause):
    atomic.write(tables_of(rows, SIZES), Path("dataset_atomic/tiny"))
    with pytest.raises(CDSRError, match=cause):
        train("RecBole-BERT4Rec", "tiny", **settings)
    assert not Path("runs").exists()


def test_recboles_masking_passes_over_a_batch_with_nothing_masked():
    atomic.write(tables_of([[1, 2, 3, 4, 5, 6, 7]], SIZES), Path("dataset_atomic/tiny"))
    result = train("RecBole-BERT4Rec", "tiny", embedding_size=8, epochs=2, train_batch_size=1)
    assert all(0 < epoch["losses"]["loss"] < 10 for epoch in result["history"])
