import random
import resource
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from helpers import setup, tables_of, whole_batch

from recbole_cdsr import CDSRError, train
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.datasets import atomic
from recbole_cdsr.model.ensemble import Ensemble
from recbole_cdsr.model.footprint import Footprint
from recbole_cdsr.model.recommenders.sasrec import SASRec
from recbole_cdsr.training import memory
from recbole_cdsr.training.allocations import Allocations
from recbole_cdsr.training.footprints import footprint_of, generous_footprint, measured_footprint
from recbole_cdsr.training.gradients import Gradients

LENGTH = 30
ONE_OF_EACH_KIND = ["ABXIPlus", "CA-CDSR", "SASRec", "PiNet", "Tri-CDR", "MGCL", "MIFN", "CoNet"]


def wide(model, items, rows=1, length=LENGTH, **settings):
    histories = np.random.default_rng(0).integers(1, items, (rows, length + 1)).tolist()
    return setup(histories, [items // 2] * 2, model, **{"embedding_size": 48} | settings)


def real_sizes(config, dataset):
    """The number of weights, and the most numbers that a step holds beside them."""
    torch.manual_seed(0)
    model, batch = config.model_class(config, dataset), whole_batch(config, dataset)
    model.start_epoch(config["epochs"] - 1, config["epochs"])
    with Gradients(model, config.run_settings, config["device"]) as gradients, Allocations() as step:
        gradients.add(batch, with_items=True)
    return sum(parameter.numel() for parameter in model.parameters()), step.peak / 4


def predicted_sizes(footprint, items, rows, length):
    weights = items * footprint.item_weights + footprint.other_weights
    for_batch = rows * length * (footprint.per_token + length * footprint.per_pair)
    return weights, weights + items * footprint.item_scratch + for_batch


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_small_steps_predict_a_large_catalogue_and_a_large_batch(name):
    settings = {"item_update_step": 1} | ({"ensemble_size": 2} if name == "ABXIPlus" else {})
    config, dataset = wide(name, 1000, **settings)
    measured = footprint_of(
        config.model_class, config, 2, lambda model: measured_footprint(model, config, dataset, LENGTH, 1e9)
    )
    generous = footprint_of(config.model_class, config, 2, lambda _: generous_footprint(config))
    for shape in [(30_000, 1, 6), (1000, 48, LENGTH)]:
        weights, step = real_sizes(*wide(name, *shape, **settings))
        predicted_weights, predicted_step = predicted_sizes(measured, *shape)
        assert predicted_weights == pytest.approx(weights, rel=0.15)
        assert predicted_step == pytest.approx(step, rel=0.25)
        assert predicted_sizes(generous, *shape)[1] > 1.5 * step


def test_a_class_written_for_recbole_is_measured_too():
    config, dataset = wide("NeuMF", 1000)
    assert measured_footprint(config.model_class, config, dataset, 1, 1e9).item_weights == 2 * 48


def test_a_model_that_reads_text_is_measured_with_text():
    def scratch(use_text):
        config, plain = wide("SASRec", 1000, use_text=use_text)
        tables = replace(plain.tables, items=plain.tables.items.assign(text="red shoe"))
        return measured_footprint(SASRec, config, CDSRDataset(config, tables), LENGTH, 1e9).item_scratch

    assert scratch(use_text=True) >= scratch(use_text=False) + 48  # the sum of the two parts is a further table


def test_measuring_leaves_the_generators_alone():
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    estimator, before = memory.Estimator(*wide("CA-CDSR", 1000)), states()
    assert estimator.likely(1e9).total < estimator.at_most().total
    assert states() == before


def test_a_run_that_clearly_fits_is_not_measured(monkeypatch):
    monkeypatch.setattr(memory, "room", lambda: (10**9, "here"))
    monkeypatch.setattr(memory, "measured_footprint", lambda *_: pytest.fail("it was measured"))
    memory.refuse_unless_it_fits(*wide("ABXIPlus", 1000))


class Declared(SASRec):
    @classmethod
    def footprint(cls, config, n_domains):
        return Footprint(item_weights=100_000)


class ThreeDeclared(Ensemble):
    Member = Declared


class Choosy(SASRec):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.favourite = dataset.token2id(dataset.iid_field, "i7")  # which only the real data has


DEFAULTS = {"temperature": 1, "train_neg_sample_args": {"sample_num": 8}}


@pytest.mark.parametrize(("model", "gigabytes"), [(Declared, "2.4"), (ThreeDeclared, "7.2")])
def test_a_models_own_footprint_counts(model, gigabytes, monkeypatch):
    """Training keeps six copies of each weight."""
    monkeypatch.setattr(memory, "room", lambda: (10**9, "here"))
    with pytest.raises(CDSRError, match=f"{gigabytes} for weights"):
        memory.refuse_unless_it_fits(*wide(model, 1000, **DEFAULTS))


def test_a_model_that_needs_the_real_data_counts_as_one_item_table():
    config, dataset = wide(Choosy, 1000, **DEFAULTS)
    assert measured_footprint(Choosy, config, dataset, LENGTH, 1e9) == Footprint(item_weights=48)


def test_a_model_too_wide_to_measure_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "room", lambda: (10**8, "here"))
    with pytest.raises(CDSRError, match=r"even for a small trial.* Lower embedding_size"):
        memory.refuse_unless_it_fits(*wide("ABXI", 1000, embedding_size=8192))


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def write(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    return write


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/job/step\n",
            {
                "job/step/memory.max": "max\n",
                "job/step/memory.stat": "anon 1\n",
                "job/memory.max": "900\n",
                "job/memory.stat": "anon 200\nfile 650\n",
            },
        ),
        (
            "5:cpu:/\n4:memory:/unseen\n0::/\n",
            {"memory/memory.limit_in_bytes": "900\n", "memory/memory.stat": "total_cache 650\ntotal_rss 200\n"},
        ),
    ],
)
def test_room_under_a_cgroup_does_not_count_its_file_cache(cgroups, own, files):
    cgroups(own, files)
    assert memory.room()[0] == 700


def test_a_run_is_refused_only_if_it_cannot_fit(cgroups):
    atomic.write(tables_of([[1, 2, 5001, 3, 5002]], [5000, 5000]), Path("dataset_atomic/wide"))
    cgroups("0::/\n", {"memory.max": "1000000000", "memory.stat": "anon 500000000"})
    with pytest.raises(CDSRError, match=r"0\.5 GB are free under .* cgroup\. Lower ensemble_size.* or embedding_size"):
        train("ABXIPlus", "wide", ensemble_size=64, use_gpu=False)
    assert not Path("runs").exists()
    assert train("ABXIPlus", "wide", ensemble_size=1, epochs=1, use_gpu=False)["best_epoch"] == 1


@pytest.mark.skipif(not psutil.LINUX, reason="other systems do not enforce the limit")
def test_a_batch_too_large_for_the_process_names_the_batch_size(quick):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, limits[1]))
    try:
        with pytest.raises(CDSRError, match=r"ulimit -v\)\. Lower train_batch_size"):
            train(
                "SASRec",
                "planted",
                **quick,
                train_batch_size=256,
                train_neg_sample_args={"sample_num": 16_384, "shared_by": 1},
            )
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
