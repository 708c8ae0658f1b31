"""A class written for RecBole, in our commands."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import cli, flags
from recbole.model.sequential_recommender import NARM
from recbole_style import Last, PairsOnly, Personal, Scaled, Tallied, Timed

from recbole_cdsr import CDSRConfig, CDSRError, Recommender, create_dataset, evaluate, train
from recbole_cdsr.model.registry import find_model, portable
from recbole_cdsr.storage import read_yaml

FILE = Path(__file__).with_name("recbole_style.py")


@pytest.fixture
def brief(data_path):
    return {"data_path": data_path, "epochs": 2, "learning_rate": 0.03, "MAX_ITEM_LIST_LENGTH": 5, "use_gpu": False}


def mrr(result):
    return np.mean([domain["mrr"] for domain in result["test"].values()])


@pytest.mark.parametrize(
    ("model", "settings", "takes_new_histories"),
    [
        (Last, {"width": 16, "loss_type": "CE", "train_neg_sample_args": None, "penalty": 0.01}, True),
        (Last, {"width": 16, "loss_type": "BPR", "ITEM_ID_FIELD": "song", "NEG_PREFIX": "not_"}, True),
        (PairsOnly, {"width": 16, "train_neg_sample_args": {"sample_num": 2}}, True),
        (Personal, {"width": 16, "loss_type": "CE"}, False),
        (Timed, {"width": 16}, True),
        (Scaled, {"hidden_size": 16, "n_layers": 1, "scale": 2, "hidden_dropout_prob": 0, "epochs": 3}, True),
    ],
)
def test_it_learns_reloads_and_recommends(model, settings, takes_new_histories, brief):
    result = train(model, "planted", **brief | settings)
    assert mrr(result) > 0.1  # twice chance
    recommender = Recommender.load(result["run_dir"], model)
    assert evaluate(result["run_dir"], model=model)["test"] == result["test"]
    item = recommender.recommend("books", 1, users=["u0001"])["item_id"]
    history = pd.DataFrame({"user_id": "new", "item_id": item, "domain": "books", "timestamp": 1})
    if takes_new_histories:
        assert len(recommender.recommend("films", 3, history=history)) == 3
    else:
        with pytest.raises(CDSRError, match="cannot take new histories"):
            recommender.recommend(history=history)


def test_settings_on_the_command_line_get_their_types_and_are_stored(brief):
    own = ["--width=8", "--penalty=1e-3", "--use_dropout=false", "--rate=0.5", "--run_dir=run"]
    assert cli("train", f"--model={FILE}:Last", "--dataset=planted", *own, *flags(brief | {"epochs": 1})) == 0
    stored = read_yaml("run/config.yaml")
    assert [stored[key] for key in ("width", "penalty", "use_dropout", "rate")] == [8, 0.001, False, 0.5]
    assert "loss2" in Path("run/train.log").read_text()
    assert cli("recommend", "run", f"--model={FILE}:Last", "--output=lists.csv") == 0


def test_a_key_that_nothing_reads_is_a_typo(brief):
    with pytest.raises(CDSRError, match=r"(?s)2 settings.*Did you mean 'penalty'.*n_heads"):
        CDSRConfig(Last, "planted", None, brief | {"width": 8, "penalti": 1, "n_heads": 2})
    with pytest.raises(CDSRError, match=r"line \d+: TypeError(?s:.*)have no value: .*width. It had not read: widht"):
        train(Last, "planted", **brief, widht=8)
    with pytest.raises(CDSRError, match="not a Tensor"):
        CDSRConfig(Last, "planted", None, brief | {"width": 8, "penalty": torch.ones(1)})
    assert not Path("runs").exists()


class Gate(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.sizes = [config[key] for key in ("gate_width", "gate_depth")]


class Optional(Last):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.gate = Gate(config) if config["fusion"] == "gate" else None
        self.shift = config["_".join(["item", "shift"])]


def test_a_key_of_a_part_that_is_switched_off_or_one_that_is_computed_is_no_typo(brief):
    own = {"width": 8, "fusion": "sum", "gate_width": 4, "item_shift": 1}
    assert CDSRConfig(Optional, "planted", None, brief | own).own_settings == own
    with pytest.raises(CDSRError, match="Did you mean 'gate_depth'"):
        CDSRConfig(Optional, "planted", None, brief | own | {"gate_dept": 2})


def test_a_class_that_needs_the_real_data_is_observed_on_it_and_keeps_its_other_parameters(brief):
    with pytest.raises(CDSRError, match="Did you mean 'step'"):
        train(Tallied, "planted", **brief, step=1, stepp=2)
    result = train(Tallied, "planted", **brief, step=1)
    assert evaluate(result["run_dir"], model=Tallied)["test"] == result["test"]
    assert mrr(result) == pytest.approx(mrr(train("Pop", "planted", **brief)))


def test_a_subclass_starts_from_its_parents_defaults(brief):
    config = CDSRConfig(Scaled, "planted", None, brief | {"scale": 1, "embedding_size": 8})
    assert [config[key] for key in ("hidden_size", "n_heads", "layer_norm_eps")] == [8, 2, 1e-12]
    assert find_model(NARM) is find_model("NARM")


def test_a_missing_field_or_method_is_named(brief):
    class Rated(Last):
        def forward(self, interaction):
            return interaction["rating_list"]

    class Mute(Last):
        full_sort_predict = Last.predict

    for model, cause in ((Rated, "'rating_list'.*no features"), (Mute, "predict or full_sort_predict")):
        with pytest.raises(CDSRError, match=cause):
            train(model, "planted", **brief, width=8)
    with pytest.raises(CDSRError, match="derives from CDSRModel"):
        find_model(dict)


def test_observing_leaves_the_generators_alone(brief):
    class Fresh(Last):
        pass

    torch.manual_seed(1)
    state = torch.get_rng_state()
    create_dataset(CDSRConfig(Fresh, "planted", None, brief | {"width": 8}))
    assert torch.equal(torch.get_rng_state(), state)


def test_it_travels_as_the_users_own_class(brief):
    config = CDSRConfig(Last, "planted", None, brief | {"width": 8})
    again = pickle.loads(pickle.dumps(config))
    assert portable(again.model_class) is Last and again.settings == config.settings
