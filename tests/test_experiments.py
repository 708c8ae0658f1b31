"""Sweeps, comparisons and a backtest, on one real local Ray. Each sweep on it has to start a worker of its own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import ray
import torch
from helpers import cli, flags, random_log
from in_process import in_this_process
from recbole_style import Last

from recbole_cdsr import CDSRError, Recommender, backtest, build, compare, train, tune
from recbole_cdsr.config import configurator
from recbole_cdsr.experiments.cluster import ClusterOptions, ray_session
from recbole_cdsr.experiments.tuning import trials
from recbole_cdsr.experiments.tuning.folder import SweepFolder
from recbole_cdsr.experiments.tuning.space import Space
from recbole_cdsr.model.recommenders.sasrec import SASRec
from recbole_cdsr.model.registry import find_model
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.storage import read_yaml

EXAMPLE = Path(__file__).parents[1] / "examples" / "recency_model.py"
ONE_WORKER = {"max_concurrent_trials": 1}  # starting a worker takes longer than these trials
RAY_RESOURCES = {"CPU": 1, "GPU": 1}  # whether or not torch can use a GPU
pytestmark = pytest.mark.usefixtures("local_ray")


@pytest.fixture
def change_defaults(monkeypatch):
    """As a later release might."""
    shipped = configurator.shipped

    def changed(*parts):
        return shipped(*parts) | ({"ema_decay": 0.5} if parts[0] == "model" else {})

    return lambda: monkeypatch.setattr(configurator, "shipped", changed)


def test_a_gpu_is_asked_for_only_if_torch_can_use_it():
    with ray_session(ClusterOptions(), use_gpu=True) as resources:
        assert ray.cluster_resources()["GPU"] == 1 and resources["GPU"] == torch.cuda.is_available()


@pytest.mark.parametrize("has_token", [True, False])
def test_the_local_ray_answers_only_a_process_with_its_token(has_token):
    code = "import sys, ray._raylet as r; r.GcsClient(address=sys.argv[1]).internal_kv_keys(b'', None, timeout=20)"
    outsider = {key: value for key, value in os.environ.items() if key != "RAY_AUTH_TOKEN"}
    environment = os.environ | {"RAY_AUTH_MODE": "token"} if has_token else outsider | {"RAY_AUTH_MODE": "disabled"}
    command = [sys.executable, "-c", code, ray.get_runtime_context().gcs_address]
    answer = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (answer.returncode == 0, "AuthenticationError" in answer.stderr) == (has_token, not has_token)


def test_a_grid_of_12_points_with_a_relative_data_path_and_ones_own_model(quick, capsys):
    shutil.copytree(quick["data_path"], "data")
    Path("space.yaml").write_text(
        "learning_rate: [1e-4, 1e-3, 3e-2]\ndecay: [0.1, 0.5]\ndropout_prob: {choice: [0, 0.3]}\n"
    )
    settings = ["--data_path=data", "--epochs=2", "--embedding_size=8", "--use_gpu=false", *flags(ONE_WORKER)]
    assert cli("tune", "--model", EXAMPLE, "--dataset=planted", "--space=space.yaml", "--run_dir=sweep", *settings) == 0
    table, best = pd.read_csv("sweep/trials.csv"), RunFolder("sweep/best").result
    assert len(table) == len(table[["learning_rate", "decay", "dropout_prob"]].drop_duplicates()) == 12
    assert "Trials, best first" in capsys.readouterr().out
    assert not any("test" in path.read_text() for path in Path("sweep/trials").glob("*.json"))
    again = train(config_files="sweep/best.yaml")
    assert read_yaml("sweep/best.yaml")["epochs"] == 2
    assert again["test"] == best["test"]
    assert np.mean([domain["mrr"] for domain in again["valid"].values()]) == pytest.approx(table["valid_score"].max())
    assert len(Recommender.load("sweep/best", EXAMPLE).recommend(users="u0001")) == 20


def test_a_random_search_plans_the_same_points_when_it_resumes():
    space = Space({"weight_decay": {"loguniform": ["1e-3", 1]}, "n_layers": {"randint": [1, 2]}, "n_heads": [1, 2]})
    assert json.loads(json.dumps(space.sample(9, 0))) == space.sample(9, 0) != space.sample(9, 1)


def test_an_interrupted_sweep_runs_only_what_is_missing(quick, monkeypatch, change_defaults):
    """Optuna's. test_stored.py resumes sweeps whose points are planned."""
    quick = quick | ONE_WORKER
    space = {
        "weight_decay": {"loguniform": ["1e-3", 1]},
        "n_layers": {"randint": [1, 2]},
        "adam_betas": [[0.9, 0.9], [0.8, 0.9]],
    }
    arguments = {"space": space, "search": "optuna", "num_samples": 4, "run_dir": "sweep", **quick, "epochs": 1}
    add = SweepFolder.add
    with in_this_process(), monkeypatch.context() as patch:  # as if the process had died with two trials recorded
        patch.setattr(SweepFolder, "add", lambda self, *trial: len(self.trials) < 2 and add(self, *trial))
        with pytest.raises(CDSRError, match="after 2 of 4"):
            tune("SASRec", "planted", **arguments)
    before = {path: path.read_text() for path in Path("sweep/trials").glob("*.json")}
    change_defaults()
    generator = np.random.get_state()
    resumed = tune("SASRec", "planted", run_dir="sweep", data_path=quick["data_path"], use_gpu=False, **ONE_WORKER)
    np.testing.assert_equal(np.random.get_state(), generator)
    assert resumed["trials"]["weight_decay"].nunique() == 4
    assert RunFolder("sweep/best").settings["ema_decay"] == read_yaml("sweep/best.yaml")["ema_decay"] == 0.99
    assert len(before) == 2 and all(path.read_text() == text for path, text in before.items())
    monkeypatch.setattr(trials.tune, "Tuner", None)
    assert len(tune("SASRec", "planted", **arguments)["trials"]) == 4
    with pytest.raises(CDSRError, match="trials was 4 and is now 5"):
        tune("SASRec", "planted", **arguments | {"num_samples": 5})


def test_a_sweep_in_which_all_trials_fail_exits_with_the_cause(quick, capsys, without_ray):
    Path("space.yaml").write_text("dropout_prob: {uniform: [0, 0.5]}")
    settings = flags(quick | {"learning_rate": 1e30, "num_samples": 1})
    assert cli("tune", "--model=SASRec", "--dataset=planted", "--space=space.yaml", *settings) == 1
    assert "No trial finished. The first failure: The training loss" in capsys.readouterr().err


def test_a_dead_worker_is_replaced_asha_stops_weak_trials_and_a_failed_one_does_not_end_the_sweep(quick, tmp_path):
    marker = str(tmp_path / "died")

    class DiesOnce(SASRec):
        @classmethod
        def defaults(cls):
            return {"temperature": 1, "train_neg_sample_args": {"sample_num": 4}}

        def calculate_loss(self, batch):
            assert torch.get_num_threads() == 1  # for its share of half a CPU
            if not os.path.exists(marker):
                Path(marker).touch()
                os._exit(1)
            return super().calculate_loss(batch)

    DiesOnce.name = "SASRec"
    space = {"n_layers": np.arange(1, 2), "dropout_prob": [np.float32(0.5)], "adam_betas": [np.array([0.5, 0.75])]}
    space["learning_rate"] = [0.02, 1e30, 1e-6]
    settings = {key: value for key, value in quick.items() if key != "learning_rate"} | {"epochs": np.int64(3)}
    sweep = tune(DiesOnce, "planted", space, cpus_per_trial=0.5, run_dir="sweep", **ONE_WORKER, **settings)
    table = sweep["trials"]
    assert table[["status", "epochs_run"]].to_numpy().tolist() == [["finished", 3], ["stopped", 1], ["failed", 0]]
    assert "learning_rate" in table["error"][2] and os.path.exists(marker)
    assert sweep["best"] == {"n_layers": 1, "dropout_prob": 0.5, "adam_betas": [0.5, 0.75], "learning_rate": 0.02}
    with pytest.raises(CDSRError, match="model of your own"):  # and not the built-in one of that name
        train(config_files="sweep/best.yaml")


def test_a_module_that_workers_lack_is_named(quick, monkeypatch):
    Path("lib").mkdir()
    Path("lib/only_here.py").write_text("def halved(loss): return loss / 2")
    monkeypatch.syspath_prepend("lib")
    from only_here import halved

    class NeedsIt(SASRec):
        name = "SASRec"  # for its defaults

        def calculate_loss(self, batch):
            return halved(super().calculate_loss(batch))

    with pytest.raises(CDSRError, match="worker cannot import 'only_here'"):
        tune(NeedsIt, "planted", {"n_layers": [1]}, **quick)
    with pytest.raises(CDSRError, match="worker cannot import 'only_here'"):
        compare([NeedsIt], "planted", **quick)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"space": {"dropout_prb": [0.1]}}, "Did you mean 'dropout_prob'"),
        ({"space": {"dropout_prob": {"uniform": [0, 2]}}}, "dropout_prob"),
        ({"space": {"n_layers": {"uniform": [1, 3]}}}, "n_layers"),
        ({"space": {"temperature": {"loguniform": [0, 1]}}}, "above 0"),
        ({"space": {"temperature": {"normal": [0, 1]}}}, "kind of range"),
        ({"space": {"n_heads": [1, 3]}}, "must divide"),
        ({"space": {"eval_args.mode": ["full", "uni9"]}}, "cannot be searched"),
        ({"space": {"temperature": {"uniform": [1, 2]}}, "search": "grid"}, "needs a list"),
        ({"space": {"n_heads": [1]}, "cpus_per_trial": 4096}, "No node has"),
        ({"num_samples": 10**6}, "num_samples"),
    ],
)
def test_a_bad_sweep_fails_before_the_first_trial(arguments, message, quick):
    with pytest.raises(CDSRError, match=message):
        tune("ABXI", "planted", **quick, **arguments)
    assert not list(Path().rglob("trials/*"))


def test_a_recbole_class_may_have_a_setting_only_in_the_space(data_path, monkeypatch):
    monkeypatch.setattr(trials.tune, "Tuner", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):  # every check has passed
        tune(Last, "planted", {"width": [4, 8]}, data_path=data_path, use_gpu=False)
    with pytest.raises(CDSRError, match="Did you mean 'penalty'"):
        tune(Last, "planted", {"width": [4, 8], "penalti": [1]}, data_path=data_path)


def test_two_models_and_three_seeds_average_to_the_table_and_resume(quick, change_defaults, without_page):
    arguments = [
        "compare",
        f"--models=Pop,{EXAMPLE}",
        "--dataset=planted",
        "--seeds=0,1,2",
        "--run_dir=out",
        *flags(quick),
    ]
    assert cli(*arguments) == 0
    table = pd.read_csv("out/results.csv").query("metric == 'MRR'")
    assert len(list(Path("out").rglob("result.json"))) == 6 and len(table) == 4
    for row in table.itertuples():
        files = Path("out/runs/planted", row.model).glob("*/ranks.csv")
        by_seed = [
            (1 / pd.read_csv(file).query(f"split == 'test' and domain == '{row.domain}'")["rank"]).mean()
            for file in files
        ]
        assert (row.mean, row.std) == pytest.approx((np.mean(by_seed), np.std(by_seed, ddof=1)))
        assert (row.place, row.p_value < 0.05) == ((2, True) if row.model == "Pop" else (1, False))

    kept = {path: path.stat().st_mtime_ns for path in Path("out").rglob("seed-[01]/result.json")}
    shutil.rmtree("out/runs/planted/Recency/seed-2")
    change_defaults()
    assert cli(*arguments) == 0
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    assert pd.read_csv("out/results.csv").query("metric == 'MRR'")["mean"].tolist() == table["mean"].tolist()
    assert cli(*arguments, "--epochs=3") == cli(*arguments, "--epochs=3", "--seeds=7") == 1


def test_variants_modes_and_the_transfer_question(quick):
    experiment = {"variants": {"plain": {"model": find_model(EXAMPLE)}, "same": {"model": str(EXAMPLE), "decay": 0.5}}}
    found = compare(
        experiment=experiment,
        dataset="planted",
        seeds=np.arange(3),
        transfer=True,
        modes="full,uni20",
        run_dir="out",
        **quick | {"epochs": 6},
    )
    assert len(list(Path("out").rglob("result.json"))) == 6  # equal variants share a run
    gains = found["transfer"].query("model == 'plain' and mode == 'full'")
    assert len(gains.query("0 < gain and low < gain < high")) == 2
    means = found["results"].query("metric == 'MRR'").groupby("mode")["mean"].mean()
    assert means["uni20"] > means["full"]
    assert "Does the other domain help?" in Path("out/report.html").read_text()


def test_a_backtest_on_ray_tells_its_progress_and_ranks_as_one_process_does(caplog, without_page):
    caplog.set_level("INFO")
    build("shop", log=random_log(0))
    arguments = {"start": "2024-01-15", "embedding_size": 8, "epochs": 1, "use_gpu": False}
    found = backtest("SASRec", "shop", **arguments)["periods"]
    told = [message.partition(", from")[0] for message in caplog.messages if "seed 0: ranked" in message]
    assert sorted(told) == [
        f"{model}, seed 0: ranked and learned period {period}/2"
        for model in ("SASRec", "Trending")
        for period in (1, 2)
    ]
    with in_this_process():
        pd.testing.assert_frame_equal(backtest("SASRec", "shop", **arguments)["periods"], found)


def test_a_failed_run_keeps_the_others(quick):
    experiment = {"variants": {"good": {"model": "Pop"}, "bad": {"model": "SASRec", "learning_rate": 1e30}}}
    with pytest.raises(CDSRError, match=r"(?s)1 of 2 runs failed.*training loss"):
        compare(experiment=experiment, dataset="planted", run_dir="out", **quick)
    assert json.loads(Path("out/runs/planted/good/seed-0/result.json").read_text())["test"]


def test_variants_under_different_protocols_are_refused_before_training(quick):
    experiment = {"variants": {"a": {"model": "Pop"}, "b": {"model": "Pop", "eval_args.mode": "uni9"}}}
    with pytest.raises(CDSRError, match="different protocols"):
        compare(experiment=experiment, dataset="planted", **quick)
    assert not list(Path().iterdir())
