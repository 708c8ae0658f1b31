import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import cli

from recbole_cdsr import CDSRError
from recbole_cdsr.config.configurator import layered, user_settings
from recbole_cdsr.config.properties import PROPERTIES
from recbole_cdsr.config.settings import validated
from recbole_cdsr.experiments.comparison.plan import Experiment, planned_runs
from recbole_cdsr.experiments.tuning.space import Space
from recbole_cdsr.model.recommenders.abxi import ABXI, ABXISettings
from recbole_cdsr.model.recommenders.abxilive import ABXILive
from recbole_cdsr.model.registry import find_model
from recbole_cdsr.runs.configuration import CDSRConfig
from recbole_cdsr.storage import read_yaml


def test_layers_win_in_order():
    Path("mine.yaml").write_text("epochs: 7\nlearning_rate: 1e-2\neval_args: {seed: 4}\n")
    config = CDSRConfig(ABXI, "demo", None, user_settings("mine.yaml", {"epochs": "9"}))
    assert config["learner"] == "adamw"  # defaults
    assert config["n_heads"] == 2  # model
    assert config["MAX_ITEM_LIST_LENGTH"] == 30  # data set
    assert config["embedding_size"] == 32  # preset
    assert (config["learning_rate"], config["epochs"]) == (0.01, 9)


def test_a_subclass_starts_from_its_models_defaults():
    class OwnSettings(ABXISettings):
        temperature: float = 2.0

    class Mine(ABXI):
        Settings = OwnSettings

        @classmethod
        def defaults(cls):
            return {"epochs": 3}

    class MineLive(ABXILive):
        pass

    expected = CDSRConfig(ABXI, "ml-100k").settings | {"temperature": 2.0, "epochs": 3}
    assert CDSRConfig(Mine, "ml-100k").settings == expected
    assert CDSRConfig(MineLive, "ml-100k").settings == CDSRConfig(ABXILive, "ml-100k").settings


def test_a_partial_group_keeps_its_other_keys():
    eval_args = CDSRConfig(ABXI, "food_kitchen", None, {"eval_args": {"seed": 3}})["eval_args"]
    assert (eval_args["mode"], eval_args["split"], eval_args["seed"]) == ("uni999", "leave_one_out", 3)


def test_recboles_spelling_of_leave_one_out():
    given = {"eval_args": {"split": {"LS": "valid_and_test"}, "order": "TO", "group_by": "user", "mode": "uni100"}}
    assert CDSRConfig(ABXI, "demo", None, given)["eval_args"]["split"] == "leave_one_out"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--learning_rat=1", "Did you mean 'learning_rate'"),
        ("--eval_args.mod=full", "Did you mean 'eval_args.mode'"),
        ("--config_files=CA-CDSR-paper", "ABXI 'graph_layers'. It is for other models, such as ABXIPlus."),
        ("--model=ABXY", "Did you mean 'ABXI'"),
        ("--model=ca-cdsr", "Did you mean 'CA-CDSR'"),
        ("--dataset=food_kitchn", "Did you mean 'food_kitchen'"),
        ("--dataset=../demo", "cannot name a data set"),
        ("--dropout_prob=1.5", "dropout_prob='1.5'"),
        ("--learning_rate=nan", "learning_rate"),
        ("--epochs=0", "epochs"),
        ("--domain_rank=prj", "It can also be 'proj'."),
        ("--epochs=2024-1-5", "epochs"),
        ("--embedding_size=33", "must divide"),
        ("--embedding_size=100000000", "embedding_size"),
        ("--alignment=timestmp", "Did you mean 'timestamp'"),
        ("--eval_args.mode=pop100", "uni999"),
        ("--metrics=NDGC", "Did you mean 'NDCG'"),
        ("--valid_metric=NDCG@7", "must be among"),
        ("--config_files=missing.yaml", "missing.yaml"),
        ("--topk=[1,", "Cannot read --topk"),
        ("--epochs", "needs a value"),
        ("--model=FDSA", "needs item features"),
        ("--model=LightGCN", "not sequential"),
    ],
)
def test_bad_input_is_refused_before_any_work(option, message, capsys):
    assert cli("train", "--model=ABXI", "--dataset=demo", option) == 1
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_the_process_is_left_alone(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setattr(sys, "argv", ["worker", "--epochs=99"])
    assert CDSRConfig(ABXI, "demo", None, {"epochs": 2})["epochs"] == 2
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3"


def test_the_gpu_is_used_when_there_is_one(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert [CDSRConfig(ABXI, "demo", None, given)["device"].type for given in ({}, {"use_gpu": False})] == [
        "cuda",
        "cpu",
    ]


def test_yaml_runs_no_code():
    Path("bad.yaml").write_text("epochs: !!python/object/apply:os.mkdir [made]")
    with pytest.raises(CDSRError, match="not valid YAML"):
        user_settings("bad.yaml", {})
    assert not Path("made").exists()


def shipped(pattern):
    return pytest.mark.parametrize("file", sorted(PROPERTIES.glob(pattern)), ids=lambda file: file.stem)


def test_numpy_values_are_stored_as_plain_ones():
    given = {"topk": np.array([1, 3]), "seed": np.uint32(3), "learning_rate": np.float32(0.5), "use_gpu": np.False_}
    stored = CDSRConfig("ABXI", "demo", None, given).settings
    assert repr([stored[key] for key in given]) == "[[1, 3], 3, 0.5, False]"


def model_of(file):
    name = re.sub(r"-(paper|quick|[\d.]+)$", "", file.stem)
    return find_model("ABXI" if name == "default" else name)


@shipped("recipe/*.yaml")
def test_shipped_recipes_are_valid(file):
    config = CDSRConfig(model_of(file), "food_kitchen", None, user_settings(file.stem, {}))
    assert config["epochs"] == read_yaml(file)["epochs"]


@shipped("space/*.yaml")
def test_shipped_spaces_are_valid(file):
    configs = [
        CDSRConfig(model_of(file), "food_kitchen", None, layered(corner)) for corner in Space(read_yaml(file)).corners()
    ]
    assert len(configs) > 1


@shipped("experiment/*.yaml")
def test_shipped_experiments_are_valid(file):
    experiment = validated(Experiment, read_yaml(file) | {"datasets": "food_kitchen", "seeds": 0})
    assert [run.variant for run in planned_runs(experiment, {})][: len(experiment.variants)] == list(
        experiment.variants
    )


def test_no_model_or_preset_touches_the_protocol():
    files = [*PROPERTIES.glob("model/*.yaml"), *PROPERTIES.glob("preset/*/*.yaml")]
    assert files and not any({"eval_args", "exclude_seen", "MAX_ITEM_LIST_LENGTH"} & read_yaml(f).keys() for f in files)


@pytest.mark.parametrize("dataset", ["food_kitchen", "beauty_electronics", "movie_book"])
def test_abxi_weighs_targets_alike_and_its_papers_recipe_weighs_users_alike(dataset):
    assert CDSRConfig("ABXI", dataset)["loss_average"] == "target"
    assert CDSRConfig("ABXI", dataset, "ABXI-paper")["loss_average"] == "user"


def test_no_preset_changes_the_quick_recipe():
    def settings(dataset):
        found = CDSRConfig("ABXIPlus", dataset, "ABXIPlus-quick").settings
        return {key: found[key] for key in user_settings(PROPERTIES / "model/ABXIPlus.yaml", {})}

    assert settings("beauty_electronics") == settings("food_kitchen")
