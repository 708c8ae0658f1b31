"""What earlier releases stored must still open, whole. The samples in stored/ are never rewritten."""

import shutil
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from test_runs import interrupt_at

from recbole_cdsr import Recommender, VectorModel, compare, evaluate, inspect, train, tune, update
from recbole_cdsr.config.properties import PROPERTIES
from recbole_cdsr.datasets import atomic
from recbole_cdsr.model.registry import find_model
from recbole_cdsr.runs.folder import RunFolder, differences
from recbole_cdsr.runs.weights import deserialised
from recbole_cdsr.storage import read_json, read_yaml

STORED = Path(__file__).with_name("stored")
VERSIONS = sorted(STORED.glob("version-*"))
RUNS = sorted(path.parent for path in STORED.glob("version-*/**/result.json"))


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def version(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return int(request.param.name.removeprefix("version-"))


def test_data_set(version):
    assert inspect("sample")["total"]["events"] == 48
    assert (
        atomic.read(Path("dataset_atomic/sample")).fingerprint() == RunFolder("sweep/best").manifest["data_fingerprint"]
    )


@pytest.mark.parametrize("run", RUNS, ids=lambda path: path.parent.name)
def test_run_folder(run):
    evaluate(run, output="again", use_gpu=False)
    pd.testing.assert_frame_equal(pd.read_csv("again/ranks.csv"), pd.read_csv(run / "ranks.csv"))
    assert len(Recommender.load(run).recommend(top_k=1)) == 12


def test_sweep(version):
    sweep = tune("SASRec", "sample", {"n_layers": [1, 2]}, "settings.yaml", run_dir="sweep")
    assert sweep["trials"]["status"].tolist() == ["finished", "finished"]


def test_comparison(version):
    saved = pd.read_csv("comparison/results.csv")
    assert compare(runs="comparison", run_dir="comparison")["results"]["mean"].sum() == pytest.approx(
        saved["mean"].sum()
    )


MEMBERS = {1: 1, 2: 6, 3: 6, 4: 6, 5: 6}  # ABXIPlus's default when each version was current


@pytest.mark.parametrize("command", [{}, {"model": "ABXIPlus", "dataset": "sample", "config_files": "settings.yaml"}])
def test_an_interrupted_run_goes_on_as_it_began(version, command):
    result = train(run_dir="interrupted", epochs=2, **command)
    assert len(result["history"]) == 2 and RunFolder("interrupted").settings["ensemble_size"] == MEMBERS[version]
    items = {1: 16, 2: 16, 3: 15, 4: 15, 5: 13}[version]  # since 3, those with a training event
    assert Recommender.load("interrupted").item_vectors().shape == (items, 2 + 4 * MEMBERS[version])


# The checkpoints of versions 1 and 2 are rewritten under new names. All later ones resume as the newest does.
@pytest.mark.parametrize("version", [*VERSIONS[:2], VERSIONS[-1]], ids=lambda path: path.name, indirect=True)
def test_resuming_an_old_run_survives_a_kill_at_any_write(version):
    shutil.copytree("interrupted", "whole")
    expected, write = train(run_dir="whole")["weights_sha256"], 0
    while not RunFolder("interrupted").finished:  # each attempt gets one write further
        with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
            interrupt_at(patch, Path, "replace", write := write + 1)
            train(run_dir="interrupted")
    assert write > 5 and RunFolder("interrupted").result["weights_sha256"] == expected
    assert evaluate("interrupted")["test"] == RunFolder("whole").result["test"]


def test_a_users_model_keeps_its_names_even_if_it_is_named_as_one_of_ours():
    class SASRec(VectorModel):
        pass

    old = (STORED / "version-2/sweep/best/weights.safetensors").read_bytes()
    assert "item_embedding.weight" in deserialised(old, SASRec)
    assert "item_encoder.ids.weight" in deserialised(old, find_model("SASRec"))


def test_an_interrupted_sweep_goes_on_as_it_began(version, without_ray):
    sweep = tune("ABXIPlus", "sample", {"lookahead": [1, 2]}, "settings.yaml", run_dir="interrupted-sweep")
    assert sweep["trials"]["status"].tolist() == ["finished", "finished"]
    result = train(config_files="interrupted-sweep/best.yaml")
    if version >= 4:  # an older sample's finished trial drew other dropout masks from its seed
        assert result["test"] == sweep["result"]["test"]
    again = RunFolder(result["run_dir"]).settings
    assert not differences(again, RunFolder("interrupted-sweep/best").settings)
    assert again["ensemble_size"] == MEMBERS[version]
    assert again["train_neg_sample_args"]["shared_by"] == (1 if version < 4 else 64)


def test_a_comparison_takes_a_further_seed_with_the_settings_of_the_first(version, without_ray, without_page):
    compare("ABXIPlus", "sample", [0, 1], config_files="settings.yaml", run_dir="comparison")
    assert read_yaml("comparison/runs/sample/ABXIPlus/seed-1/config.yaml")["ensemble_size"] == MEMBERS[version]
    assert read_json(Path("comparison/comparison.json"))["format_version"] == version
    assert compare(runs="comparison/runs/sample/ABXIPlus")["results"]["seeds"].tolist() == [2] * 6


def test_the_recipe_of_release_0_1_repeats_a_run_of_version_1():
    old = RunFolder(STORED / "version-1/comparison/runs/sample/ABXIPlus/seed-0")
    files, data_path = ["ABXIPlus-0.1", old.settings_file], STORED / "version-1/dataset_atomic"
    again = RunFolder(train(config_files=files, data_path=data_path)["run_dir"]).settings
    own = find_model("ABXIPlus").Settings.model_fields.keys() | read_yaml(PROPERTIES / "model/ABXIPlus.yaml").keys()
    assert {key: again[key] for key in own} == {key: old.settings[key] for key in own}


def test_a_run_with_a_bot_a_delisted_item_and_a_forgotten_user_scores_as_it_did_and_updates():
    shutil.copytree(STORED / "updates-version-5", ".", dirs_exist_ok=True)
    for domain, figures in evaluate("trained")["test"].items():
        assert figures == pytest.approx(RunFolder("trained").result["test"][domain])
    found = Recommender.load("updated").recommend(users=["u0001", "u0002", "u0007"], top_k=20)
    pd.testing.assert_frame_equal(found, pd.read_csv("updated.csv"), check_dtype=False, atol=1e-3)
    forgotten = pd.DataFrame({"user_id": ["u0007"], "domain": "a", "item_id": "a2", "timestamp": "2024-01-05"})
    result = update("updated", forgotten)
    assert result["update"]["counts"]["new events"] == 0 and len(result["history"]) == 2


def test_a_run_with_signals_and_text_scores_as_it_did_and_updates():
    shutil.copytree(STORED / "signals-version-3", ".", dirs_exist_ok=True)
    for domain, figures in evaluate("trained")["test"].items():
        assert figures == pytest.approx(RunFolder("trained").result["test"][domain])
    found = Recommender.load("updated").recommend(users=["u0001", "u0002", "new"], top_k=4)
    pd.testing.assert_frame_equal(found, pd.read_csv("updated.csv"), check_dtype=False, atol=1e-3)
    item = pd.DataFrame({"domain": "a", "item_id": ["new"], "title": "kind1"})
    assert len(update("updated", items=item)["history"]) == 2


def test_the_next_fit_of_a_blend_of_weights_gives_a_ranker_with_a_shortlist():
    old = RunFolder(STORED / "updates-version-5/trained")
    event = pd.DataFrame({"user_id": ["u0001"], "domain": "a", "item_id": "a2", "timestamp": "2024-01-29"})
    updated = RunFolder(update(old.path, event, epochs=0)["run_dir"])
    assert old.signal_state.ranker.shortlist is None
    assert updated.signal_state.ranker.shortlist and updated.signal_state.ranker.is_fitted


@pytest.mark.parametrize("name", ["next", "weekly"])
def test_a_ranker_scores_as_it_did(name):
    folder = STORED / "rankers-version-6"
    for domain, figures in evaluate(folder / name)["test"].items():
        assert figures == pytest.approx(RunFolder(folder / name).result["test"][domain])
    recommender = Recommender.load(folder / name)
    found = {name: recommender.recommend(users=["u0001", "u0002", "new"], top_k=4)}
    if name == "weekly":
        found["audience"] = recommender.audience(domain="a", top_k=5)
    for file, frame in found.items():
        pd.testing.assert_frame_equal(frame, pd.read_csv(folder / f"{file}.csv"), check_dtype=False, atol=1e-3)
