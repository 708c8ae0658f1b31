import gc
import json
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from in_process import in_this_process

from recbole_cdsr import train
from recbole_cdsr.datasets import atomic
from recbole_cdsr.experiments.cluster import ClusterOptions, ray_session
from recbole_cdsr.runs.curves import learning_curves
from recbole_cdsr.testing import planted_data

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
pytest.register_assert_rewrite("helpers")
torch.set_num_threads(1)  # the models here are too small to gain from more

DRAWING = "recbole_cdsr.training.run.learning_curves"


def pytest_collection_finish():
    """The libraries' millions of objects stay to the end, so the garbage collector need not walk them again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working folder, and a mirror that keeps it off the network."""
    torch.set_anomaly_enabled(False)  # tests that import RecBole's models turn it on, which slows all the others
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECBOLE_CDSR_MIRROR", str(tmp_path / "no-mirror"))


@pytest.fixture(scope="session", autouse=True)
def no_curves():
    """Drawing is half the time of a tiny run. The fixture `run` still draws its curves."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DRAWING, lambda *_: "<svg/>")
        patch.setattr("recbole_cdsr.experiments.report.files.chart_pdf", lambda _: b"")
        yield


@pytest.fixture
def without_page(monkeypatch):
    """A report's charts take longer than its runs."""
    monkeypatch.setattr("recbole_cdsr.experiments.report.files.html_report", lambda *_: "")


@pytest.fixture
def without_ray():
    with in_this_process():
        yield


@pytest.fixture(scope="module")
def local_ray(request):
    """It lists the module's RAY_RESOURCES, or one CPU, since starting another worker takes longer than these runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps(getattr(request.module, "RAY_RESOURCES", {"CPU": 1})))
        with ray_session(ClusterOptions(), use_gpu=False):
            yield


@pytest.fixture
def real_data():
    if not (folder := os.environ.get("RECBOLE_CDSR_TEST_DATA")):
        pytest.skip("RECBOLE_CDSR_TEST_DATA does not name a folder of real data")
    return Path(folder)


@pytest.fixture(scope="session")
def data_path(tmp_path_factory):
    """A folder with the data set `planted`."""
    path = tmp_path_factory.mktemp("data")
    atomic.write(planted_data(), path / "planted")
    return path


@pytest.fixture(scope="session")
def quick(data_path):
    """Settings for a run of a second or so."""
    return {"data_path": data_path, "embedding_size": 16, "epochs": 2, "learning_rate": 0.01, "use_gpu": False}


@pytest.fixture(scope="session")
def run(quick, tmp_path_factory):
    """A finished ABXI run, which tests must not change."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DRAWING, learning_curves)
        return Path(train("ABXI", "planted", run_dir=tmp_path_factory.mktemp("runs") / "run", **quick)["run_dir"])
