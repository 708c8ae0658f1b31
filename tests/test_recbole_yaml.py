"""A RecBole user's YAML file."""

import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from helpers import cli

from recbole_cdsr import CDSRConfig, CDSRError, create_dataset, evaluate, train
from recbole_cdsr.config.properties import recbole_yaml
from recbole_cdsr.storage import read_yaml

USUAL = """
gpu_id: '0'
seed: 2020
state: INFO
checkpoint_dir: saved
log_wandb: False
worker: 4
load_col:
  inter: [user_id, item_id, rating, timestamp]
user_inter_num_interval: "[2,inf)"
item_inter_num_interval: ~
rm_dup_inter: first
MAX_ITEM_LIST_LENGTH: 5
epochs: 1
train_batch_size: 2048
learner: RMSprop
learning_rate: 1e-3
neg_sampling: ~
train_neg_sample_args: ~
loss_type: CE
hidden_size: 16
inner_size: 8
layer_norm_eps: 1e-12
eval_args: {split: {'LS': 'valid_and_test'}, order: TO, group_by: none, mode: {valid: uni20, test: uni20}}
metrics: ["Recall", "Precision", "MAP", "GAUC", "ItemCoverage"]
topk: 10
valid_metric: MAP@10
"""


def test_an_ordinary_file_trains_and_its_run_reloads(data_path, capsys):
    Path("usual.yaml").write_text(USUAL)
    words = ["--model=RecBole-SASRec", "--dataset=planted", f"--data_path={data_path}", "--config_files=usual.yaml"]
    assert cli("train", *words, "--run_dir=run") == 0
    assert "ItemCoverage@10" in capsys.readouterr().out
    assert sorted(path.name for path in Path().iterdir()) == ["run", "usual.yaml"]
    assert read_yaml("run/config.yaml")["hidden_size"] == 16 and evaluate("run")["protocol"]["mode"] == "uni20"


@pytest.mark.parametrize("model", ["SASRec", "BERT4Rec", "GRU4Rec", "NeuMF", "SHAN", "SINE", "ItemKNN"])
def test_recboles_own_files_are_accepted_whole(model):
    parts = ["overall.yaml"], ["dataset", "sample.yaml"], ["model", f"{model}.yaml"]
    given = {key: value for part in parts for key, value in recbole_yaml(*part).items()}
    given |= recbole_yaml("quick_start_config", "sequential.yaml")
    assert CDSRConfig(f"RecBole-{model}", "demo", None, given)["epochs"] == 300


def test_every_key_that_cannot_be_used_is_refused_at_once_with_its_cure(data_path):
    given = {
        "user_inter_num_interval": "[5,7];(100,inf)",
        "item_inter_num_interval": "5",
        "val_interval": {"rating": "[3,inf)"},
        "eval_args": {"split": {"RS": [8, 1, 1]}, "order": "RO", "mode": "pop100"},
        "train_neg_sample_args": {"distribution": "popularity", "sample_num": 1},
        "metrics": ["AUC"],
        "enable_amp": True,
        "hidden_size": 8,
        "gpu_idd": 0,
    }
    with pytest.raises(CDSRError, match="11 settings") as refusal:
        CDSRConfig("SASRec", "planted", None, given | {"data_path": data_path})
    cures = ["--min_user_events", "in quotes", "--min_rating", "use leave_one_out", "use TO", "uni999", "uniformly"]
    cures += ["of labels", "precision=bfloat16", "RecBole-SASRec", "Did you mean 'gpu_id'"]
    assert [cure for cure in cures if cure not in str(refusal.value)] == []


def test_a_batch_size_that_was_meant_as_targets_is_refused_with_that_cause(quick, caplog):
    def dataset(model="SASRec", **settings):
        return create_dataset(CDSRConfig(model, "planted", None, quick | settings))

    with pytest.raises(CDSRError, match="counts sequences here, where RecBole counts targets"):
        dataset(train_batch_size=2048, epochs=300)
    dataset("RecBole-SASRec", train_batch_size=2048), dataset(train_batch_size=2048, epochs=500)
    assert not caplog.text
    dataset(train_batch_size=256)
    assert "leaves 2 steps" in caplog.text


@pytest.mark.parametrize(("given", "device"), [(1, "cuda:1"), ("1,0", "cuda:1"), ("", "cpu"), (2, None)])
def test_gpu_id_counts_the_visible_gpus_and_is_not_stored(given, device, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    if device is None:
        with pytest.raises(CDSRError, match="2 GPUs are visible"):
            CDSRConfig("ABXI", "demo", None, {"gpu_id": given})
    else:
        config = CDSRConfig("ABXI", "demo", None, {"gpu_id": given})
        assert str(config["device"]) == device and "gpu_id" not in config.settings


def test_wandb_gets_one_run_with_each_epoch_and_the_test_metrics(quick, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(CDSRError, match="pip install wandb"):
        train("SASRec", "planted", **quick, log_wandb=True)
    wandb, run = MagicMock(run=None), MagicMock(summary={})
    wandb.init.side_effect = lambda **_: setattr(wandb, "run", run) or run
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    result = train("SASRec", "planted", **quick, log_wandb=True, wandb_project="mine", run_dir="run")
    assert [(call.kwargs["project"], call.kwargs["dir"]) for call in wandb.init.call_args_list] == [
        ("mine", Path("run"))
    ]
    scores = [call.args[0].get("valid/score") for call in wandb.log.call_args_list]
    assert scores[1::2] == [epoch["score"] for epoch in result["history"]]
    assert run.summary["test/books/mrr"] == result["test"]["books"]["mrr"] and run.__exit__.call_count == 1


def test_an_atomic_folder_is_read_under_its_own_field_names():
    rows = [f"s{user},t{(user + step) % 9},{step}" for user in range(6) for step in range(5)]
    Path("dataset/plays").mkdir(parents=True)
    Path("dataset/plays/plays.inter").write_text("\n".join(["who:token,what:token,tick:float", *rows]))
    names = {"USER_ID_FIELD": "who", "ITEM_ID_FIELD": "what", "TIME_FIELD": "tick", "field_separator": ","}
    given = {"data_path": "dataset/", "user_inter_num_interval": "[5,inf)", "epochs": 1, **names}
    assert train("STAMP", "plays", **given)["test"]["plays"]["targets"] == 6
    dataset = create_dataset(CDSRConfig("STAMP", "plays", None, given))
    assert dataset.id2token("what", dataset.token2id("what", ["t3", "t0"])).tolist() == ["t3", "t0"]
    assert sum(dataset.item_counter.values()) == dataset.inter_num == 18 and "The number of users" in str(dataset)
