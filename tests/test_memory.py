import resource
import weakref
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from helpers import setup, tables_of, whole_batch
from reference import OUR_MODELS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from recbole_cdsr import CDSRError, train
from recbole_cdsr.datasets import atomic
from recbole_cdsr.model import kernels
from recbole_cdsr.training import memory
from recbole_cdsr.training.gradients import Gradients


class PeakOfTensors(TorchDispatchMode):
    """The most bytes that tensors other than the model's own held at once."""

    def __init__(self, model):
        super().__init__()
        self.live = {id(own.untyped_storage()): 0 for own in [*model.parameters(), *model.buffers()]}
        self.peak = 0
        for dropout in (part for part in model.modules() if isinstance(part, kernels.Dropout)):
            self.live[id(kernels.dropout._long_mask(dropout.p, torch.float32).untyped_storage())] = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **(keywords or {}))
        for x in tree_leaves((arguments, result)):
            if torch.is_tensor(x) and x.layout == torch.strided and id(storage := x.untyped_storage()) not in self.live:
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage))
                self.peak = max(self.peak, sum(self.live.values()))
        return result


@pytest.mark.parametrize(("items", "rows", "length"), [(30_000, 1, 6), (1000, 24, 30)], ids=["items", "tokens"])
@pytest.mark.parametrize("name", OUR_MODELS)
def test_a_footprint_is_what_the_model_allocates(name, items, rows, length):
    histories = np.random.default_rng(0).integers(1, items, (rows, length + 1)).tolist()
    settings = {"embedding_size": 48} | ({"ensemble_size": 2} if name == "ABXIPlus" else {})
    config, dataset = setup(histories, [items // 2] * 2, name, **settings)
    torch.manual_seed(0)
    model, batch = config.model_class(config, dataset), whole_batch(config, dataset)
    with PeakOfTensors(model) as step, Gradients(model, config.run_settings, config["device"]) as gradients:
        gradients.add(batch, with_items=True)
    config["item_update_step"] = 1  # as in that step
    declared = model.footprint(config, 2)
    weights = items * declared.item_weights + declared.other_weights
    in_step = (
        weights + items * declared.item_scratch + rows * length * (declared.per_token + length * declared.per_pair)
    )
    assert weights == pytest.approx(sum(parameter.numel() for parameter in model.parameters()), rel=0.15)
    assert 4 * in_step == pytest.approx(step.peak, rel=0.25)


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
