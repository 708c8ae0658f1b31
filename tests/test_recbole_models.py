from pathlib import Path

import numpy as np
import pytest
from helpers import random_histories, setup, tables_of, whole_batch

from recbole_cdsr import CDSRError, Recommender, train
from recbole_cdsr.data.examples import ExampleDataLoader
from recbole_cdsr.datasets import atomic
from recbole_cdsr.model.registry import find_model

SIZES = [6, 5]
EXAMPLE = Path(__file__).parents[1] / "examples" / "recency_model.py"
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
    assert result["model"] == name and np.isfinite(found["score"]).sum() == 3


def test_recboles_models_get_each_prefix_and_negatives_of_the_targets_domain():
    config, dataset = setup([[1, 7, 2, 8]], SIZES, "FPMC", MAX_ITEM_LIST_LENGTH=2)
    batch = ExampleDataLoader(config, dataset).collate_fn([0, 1, 2])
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
    assert len(Recommender.load(run_dir, model=f"{EXAMPLE}:Recency").recommend(users="u0001")) == 20


@pytest.mark.parametrize(
    ("code", "message"), [("x = 1", "defines 0"), ("x = 1\nimport nothing_here", "line 2"), ("def", "SyntaxError")]
)
def test_a_bad_model_file_is_explained(code, message):
    Path("mine.py").write_text(code)
    with pytest.raises(CDSRError, match=message):
        find_model("mine.py")
