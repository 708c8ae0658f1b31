"""What earlier releases stored must still open, whole. The samples in stored/ are never rewritten."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from recbole_cdsr import Recommender, compare, evaluate, inspect, tune
from recbole_cdsr.data import atomic
from recbole_cdsr.runs.folder import RunFolder

STORED = Path(__file__).with_name("stored")
RUNS = sorted(path.parent for path in STORED.rglob("run.json"))


@pytest.fixture(params=sorted(STORED.iterdir()), ids=lambda path: path.name)
def version(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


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
