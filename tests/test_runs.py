import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
import torch
from helpers import cli, flags, setup, tables_of

from recbole_cdsr import CDSRError, Recommender, refit, storage, train
from recbole_cdsr.datasets import atomic
from recbole_cdsr.runs.curves import learning_curves
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.training import trainer as trainer_module
from recbole_cdsr.training.optimisation import WeightAverage, build_adam, learning_rate_at
from recbole_cdsr.training.trainer import CDSRTrainer


def outcome(result):
    epochs = [{key: value for key, value in epoch.items() if key != "seconds"} for epoch in result["history"]]
    return result["weights_sha256"], result["best_epoch"], result["test"], epochs


def interrupt_at(patch, owner, name, call):
    original, calls = getattr(owner, name), []

    def counted(*arguments, **keywords):
        calls.append(1)
        if len(calls) == call:
            raise KeyboardInterrupt
        return original(*arguments, **keywords)

    patch.setattr(owner, name, counted)


def test_a_run_writes_its_folder_and_nothing_else(quick, capsys):
    assert cli("train", "--model", "SASRec", "--dataset=planted", *flags(quick)) == 0
    (folder,) = Path("runs").iterdir()
    assert [path.name for path in Path().iterdir()] == ["runs"]
    names = {path.name for path in folder.iterdir()} - {".lock"}
    assert names == {
        "config.yaml",
        "run.json",
        "train.log",
        "tensorboard",
        "data",
        "weights.safetensors",
        "result.json",
        "ranks.csv",
        "curves.svg",
    }
    result, ranks = json.loads((folder / "result.json").read_text()), pd.read_csv(folder / "ranks.csv")
    assert list(ranks) == ["split", "user_id", "domain", "item_id", "rank"] and len(result["epoch_seconds"]) == 2
    for (split, domain), own in ranks.groupby(["split", "domain"]):
        assert result[split][domain]["mrr"] == pytest.approx((1 / own["rank"]).mean())
        assert result[split][domain]["targets"] == len(own)
    assert f"{result['test']['films']['mrr']:.4f}" in capsys.readouterr().out


def test_the_curves_name_each_domain_and_do_without_validation(run):
    assert "films" in "".join(ElementTree.parse(run / "curves.svg").getroot().itertext())
    refitted = RunFolder(run).result | {"history": [{"epoch": 1, "losses": {"loss": 1.0}}], "best_epoch": 1}
    assert "Training loss" in (picture := learning_curves(refitted, "MRR")) and "Validation" not in picture


def test_the_seed_decides_the_result_and_config_yaml_repeats_it(run, quick):
    assert outcome(train(config_files=run / "config.yaml")) == outcome(RunFolder(run).result)
    assert outcome(train("ABXI", "planted", seed=1, **quick)) != outcome(RunFolder(run).result)


def test_a_finished_run_and_other_files_are_never_overwritten(run, quick):
    with pytest.raises(CDSRError, match="never overwritten"):
        train("ABXI", "planted", run_dir=run, **quick)
    Path("notes.txt").write_text("mine")
    with pytest.raises(CDSRError, match="not a run folder"):
        train("ABXI", "planted", run_dir=".", **quick)


def test_two_processes_cannot_share_a_run(quick):
    with storage.exclusive(Path("busy")), pytest.raises(CDSRError, match="in use"):
        train("ABXI", "planted", run_dir="busy", **quick)


def test_a_run_interrupted_at_any_write_resumes_to_the_same_weights():
    atomic.write(tables_of([[1, 4, 2, 5, 3], [2, 5, 1, 6, 4], [3, 6, 4, 1, 2]], [3, 3]), Path("dataset_atomic/tiny"))
    settings = {
        "embedding_size": 8,
        "epochs": 4,
        "lr_schedule": "plateau",
        "lr_patience": 1,
        "lr_decay": 0.5,
        "use_gpu": False,
    }
    expected = outcome(train("SASRec", "tiny", **settings))
    for write in range(1, 14):  # five files at the start, four checkpoints, and four files at the end
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt_at(patch, Path, "replace", write)
            train("SASRec", "tiny", run_dir=f"run{write}", **settings)
        assert outcome(train("SASRec", "tiny", run_dir=f"run{write}", **settings)) == expected


def test_a_killed_process_resumes_from_its_folder_alone(quick, monkeypatch):
    settings = quick | {"epochs": 4}
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    script = Path(__file__).parents[1] / "run_recbole_cdsr.py"
    with subprocess.Popen(
        [sys.executable, script, "--model=ABXI", "--dataset=planted", "--run_dir=cut", *flags(settings)]
    ) as process:
        while process.poll() is None and not Path("cut/checkpoint.pt").exists():
            time.sleep(0.002)
        process.kill()
    assert outcome(train(run_dir="cut")) == outcome(train("ABXI", "planted", **settings))
    assert "Resuming after epoch" in Path("cut/train.log").read_text()


def test_resuming_refuses_other_data_other_settings_and_a_damaged_checkpoint():
    rows, settings = [[1, 4, 2, 5, 3]], {"embedding_size": 8, "epochs": 3, "run_dir": "cut"}
    atomic.write(tables_of(rows, [3, 3]), Path("dataset_atomic/tiny"))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, CDSRTrainer, "_train_epoch", 2)
        train("ABXI", "tiny", **settings)
    with pytest.raises(CDSRError, match="epochs was 3 and is now 5"):
        train("ABXI", "tiny", **settings | {"epochs": 5})
    with pytest.raises(CDSRError, match="has not finished"):
        Recommender.load("cut")
    Path("cut/checkpoint.pt").write_bytes(b"damaged")
    with pytest.raises(CDSRError, match=r"checkpoint\.pt is damaged"):
        train("ABXI", "tiny", **settings)
    atomic.write(tables_of(rows, [3, 4]), Path("dataset_atomic/tiny"), replace=True)
    with pytest.raises(CDSRError, match="has changed since"):
        train("ABXI", "tiny", **settings)


def test_early_stopping_keeps_the_first_best_epoch_and_a_tie_is_no_gain(quick, monkeypatch):
    def run_with(scores, **settings):
        scripted = iter(scores)
        monkeypatch.setattr(trainer_module, "mean_over_domains", lambda *_: next(scripted))
        own = {"epochs": 9, "eval_step": 1, "stopping_step": 2, "train_batch_size": 150}
        return train("ABXI", "planted", **quick | own | settings)

    stopped, short = run_with([0.1, 0.10001, 0.10001, 0.05]), run_with([0.1, 0.2], stop_epoch=2)
    assert (len(stopped["history"]), stopped["best_epoch"]) == (4, 2)
    assert stopped["weights_sha256"] == short["weights_sha256"]


def test_rate_schedules():
    def rates(plateaus=0, **settings):
        config, _ = setup([[1, 2]], [1, 1], learning_rate=1, epochs=4, lr_decay=0.5, **settings)
        return [learning_rate_at(config.run_settings, step, 2, plateaus) for step in range(8)]

    assert rates(warmup_epochs=5) == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]
    assert rates(warmup_epochs=0, lr_schedule="exponential")[::2] == [1, 0.5, 0.25, 0.125]
    assert rates(2, warmup_epochs=0, lr_schedule="plateau") == [0.25] * 8


@pytest.mark.parametrize(("learner", "expected"), [("AdamW", 0.8), ("adam", 0.9)])
def test_weight_decay_is_decoupled_only_in_adamw(learner, expected):
    config, _ = setup([[1, 2]], [1, 1], learner=learner, learning_rate=0.1, weight_decay=2)
    layer = torch.nn.LayerNorm(1)
    layer.weight.grad = torch.zeros(1)
    build_adam(layer.parameters(), config.run_settings).step()
    assert layer.weight.item() == pytest.approx(expected)


def test_the_weight_average_is_lent_and_taken_back():
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(layer.weight)
    average = WeightAverage(layer, 0.75)
    torch.nn.init.ones_(layer.weight)
    average.update(step=100, spans={})
    with average.applied():
        assert layer.weight.item() == 0.25
    assert layer.weight.item() == 1


def test_a_diverging_run_says_so(quick):
    with pytest.raises(CDSRError, match="learning_rate"):
        train("ABXI", "planted", **quick | {"learning_rate": 1e30})


@pytest.mark.parametrize("model", ["ABXI", "CA-CDSR"])
def test_a_papers_recipe_shrinks_to_any_width_and_one_epoch(model, quick):
    result = train(model, "planted", f"{model}-paper", **quick | {"embedding_size": 2, "epochs": 1})
    assert result["best_epoch"] == 1 and result["test"]["books"]["mrr"] > 0


def test_refit_trains_on_everything_and_reports_no_metrics(run):
    shutil.copytree(run, "source")
    result = refit("source", run_dir="all")
    assert (result["valid"], result["test"]) == ({}, {})
    assert len(result["history"]) == RunFolder(run).result["best_epoch"]
    dataset = RunFolder("all").load(None, {}).dataset
    assert len(dataset.train.items) == len(dataset.tables.events)
    assert len(Recommender.load("all").recommend(users=["u0001"])) == 20
    assert cli("evaluate", "all") == 1
