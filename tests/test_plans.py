"""Which settings reach each run of a comparison. Nothing here trains."""

import shutil
from pathlib import Path

import pytest
from recbole_style import Last

from recbole_cdsr import CDSRError
from recbole_cdsr.config import configurator
from recbole_cdsr.config.properties import shipped
from recbole_cdsr.config.settings import validated
from recbole_cdsr.experiments.comparison.folder import ComparisonFolder
from recbole_cdsr.experiments.comparison.plan import Experiment, planned_runs, read_files
from recbole_cdsr.storage import read_json

BOTH = {"ABXI": {"model": "ABXI"}, "SASRec": {"model": "SASRec"}}


def settings_of(variants, files=(), overrides=None, dataset="demo", **experiment):
    """Of each variant, as planned in the folder `comparison`, which then records them."""
    folder, described = (
        ComparisonFolder(Path("comparison")),
        validated(Experiment, {"variants": variants, "datasets": dataset, **experiment}),
    )
    plan = planned_runs(described, overrides or {}, read_files(files), folder.stored_settings)
    with folder.held(plan):
        return {run.variant: run.config.settings for run in plan}


@pytest.fixture
def defaults():
    found = settings_of(BOTH)
    shutil.rmtree("comparison")
    return found


@pytest.mark.parametrize("recipe", ["ABXI-paper", "mine.yaml"])
def test_a_recipe_goes_to_its_model_alone(recipe, defaults):
    Path("mine.yaml").write_text("model: ABXI\nembedding_size: 256\nlearning_rate: 0.5\nseed: 9")
    found = settings_of(BOTH, recipe)
    assert found["SASRec"] == defaults["SASRec"] and (found["ABXI"]["embedding_size"], found["ABXI"]["seed"]) == (
        256,
        0,
    )
    with pytest.raises(CDSRError, match="recipe for ABXI, which is not in this comparison"):
        settings_of({"Pop": {"model": "Pop"}}, recipe)


def test_a_recipes_protocol_and_a_file_without_a_model_go_to_all():
    Path("all.yaml").write_text("epochs: 7\nalignment_weight: 0.25")
    found = settings_of(
        {"CA": {"model": "CA-CDSR"}, "Pop": {"model": "Pop"}}, ["CA-CDSR-paper", "all.yaml"], dataset="food_kitchen"
    )
    assert {(own["eval_args"]["mode"], own["MAX_ITEM_LIST_LENGTH"], own["epochs"]) for own in found.values()} == {
        ("full", 30, 7)
    }
    assert found["CA"]["alignment_weight"] == 0.25
    with pytest.raises(CDSRError, match="Did you mean 'learning_rate'"):
        settings_of(BOTH, overrides={"learning_rat": 1})


def test_a_class_written_for_recbole_gets_the_shared_settings_that_it_reads():
    class Fresh(Last):
        pass

    variants = {"own": {"model": Fresh}, "SASRec": {"model": "SASRec"}}
    found = settings_of(variants, overrides={"width": 8, "n_layers": 3})
    assert [(own.get("width"), own.get("n_layers")) for own in found.values()] == [(8, None), (None, 3)]
    with pytest.raises(CDSRError, match="Did you mean 'penalty'"):
        settings_of(variants, overrides={"width": 8, "penalti": 3})


def test_a_variant_names_its_own_files():
    Path("best.yaml").write_text("model: SASRec\ndataset: other\nepochs: 5\nn_layers: 3\nn_heads: 4")
    variants = {
        "a": {"model": "ABXIPlus", "config_files": "ABXI-64"},
        "b": {"config_files": ["best.yaml"], "n_heads": 1},
    }
    found = settings_of(variants, overrides={"epochs": 2}, settings={"n_layers": 2})
    assert [found["a"][key] for key in ("embedding_size", "epochs", "n_layers")] == [64, 2, 2]
    assert [found["b"][key] for key in ("n_layers", "n_heads", "epochs")] == [3, 1, 2]


def test_a_changed_default_reaches_only_variants_that_are_new(monkeypatch):
    before, shipped = settings_of(BOTH, overrides={"epochs": 3}), configurator.shipped
    monkeypatch.setattr(configurator, "shipped", lambda *parts: shipped(*parts) | {"ema_decay": 0.5})
    after = settings_of(BOTH | {"new": {"model": "ABXI"}}, transfer=True)
    assert after["ABXI"] == before["ABXI"] and after["new"]["ema_decay"] == 0.5
    assert after["SASRec (own domain)"] == before["SASRec"] | {"history": "own_domain"}


def test_a_setting_taken_out_of_a_variant_does_not_live_on(defaults):
    settings_of({"ABXI": {"model": "ABXI", "domain_rank": 0}})
    assert settings_of(BOTH) == defaults


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_comparison_keeps_its_protocol_and_its_runs_settings(version):
    shutil.copytree(Path(__file__).with_name("stored") / f"version-{version}", ".", dirs_exist_ok=True)
    for _ in range(2):  # from its runs, and then from what it has recorded
        found = settings_of({"ABXIPlus": {"model": "ABXIPlus"}, "new": {"model": "Pop"}}, dataset="sample")
        assert (found["ABXIPlus"]["embedding_size"], found["ABXIPlus"]["protocol"], found["new"]["protocol"]) == (
            4,
            1,
            1,
        )
    assert read_json(Path("comparison/comparison.json"))["format_version"] == version


def test_the_quick_recipe_repeats_the_width_that_a_preset_would_replace():
    recipe, model = shipped("recipe", "ABXIPlus-quick.yaml"), shipped("model", "ABXIPlus.yaml")
    assert recipe["embedding_size"] == model["embedding_size"]


def test_each_value_of_a_vary_is_a_row():
    variants = {
        "ABXI": {"model": "ABXI", "n_heads": 1, "vary": {"domain_rank": [0, "proj"]}},
        "n={}": {"model": "SASRec", "vary": {"train_neg_sample_args.sample_num": {"few": 4, "many": 64}}},
    }
    found = settings_of(variants, overrides={"domain_rank": 8})
    assert list(found) == ["ABXI domain_rank=0", "ABXI domain_rank=proj", "n=few", "n=many"]
    assert [(own["domain_rank"], own["n_heads"]) for own in list(found.values())[:2]] == [(0, 1), ("proj", 1)]
    assert found["n=many"]["train_neg_sample_args"]["sample_num"] == 64
    experiment = Experiment(variants=variants, datasets="demo", optional="n={}")
    assert [curve.name for curve in experiment.curves] == ["ABXI", "n"]
    assert [experiment.can_do_without(name) for name in found] == [False, False, True, True]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ("n_heads", "must vary one setting"),
        ({"n_heads": [1, 2], "n_layers": [1, 2]}, "must vary one setting"),
        ({"n_heads": 2}, "two or more values"),
        ({"n_heads": [1, 2, 1]}, "twice"),
        ({"n_heads": [1, 4]}, "name 'ABXI n_heads=4'"),
        ({"seed": [1, 2]}, "cannot vary seed"),
        ({"n_head": [1, 2]}, "Did you mean 'n_heads'"),
    ],
)
def test_a_bad_vary_is_refused(vary, message):
    with pytest.raises(CDSRError, match=message):
        settings_of({"ABXI": {"model": "ABXI", "vary": vary}, "ABXI n_heads=4": {"model": "ABXI"}})


@pytest.mark.parametrize(
    ("name", "row"), [("ABXI-ranks", "r_i=proj"), ("CA-CDSR-lambdas", "λ2=0.3"), ("CA-CDSR-spectrum", "Top 1-5 × 0.25")]
)
def test_the_papers_figures_keep_the_row_names_under_which_stored_comparisons_resume(name, row):
    experiment = Experiment(**shipped("experiment", f"{name}.yaml"))
    assert row in experiment.variants and len(experiment.curves) == 2
