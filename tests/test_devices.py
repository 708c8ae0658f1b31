"""The path that a GPU takes, on torch's `meta` device, which has shapes and no values."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from helpers import random_histories, random_model, setup, whole_batch
from reference import OUR_MODELS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from recbole_cdsr.data.dataloader import TrainDataLoader
from recbole_cdsr.training.gradients import Gradients
from recbole_cdsr.training.trainer import CDSRTrainer

META, SIZES = torch.device("meta"), [900, 700]


class Watch(TorchDispatchMode):
    """Counts the calls in which a host would wait for its GPU. One whose size depends on values fails on `meta`."""

    def __init__(self):
        super().__init__()
        self.waits, self.largest, self.sent = [], 0, 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        keywords, given = keywords or {}, [x for x in tree_leaves(arguments) if torch.is_tensor(x)]
        on_device, on_host = any(x.is_meta for x in given), [x for x in given if x.is_cpu and x.dim()]
        target = keywords.get("device")
        if on_device and (operation is torch.ops.aten._local_scalar_dense.default or target == torch.device("cpu")):
            self.waits.append(operation)
            return torch.zeros(given[0].shape) if target else 0.0
        if on_host and (on_device or target == META):
            self.sent += sum(x.numel() for x in on_host)
            self.waits += [] if keywords.get("non_blocking") else [operation]
        result = operation(*arguments, **keywords)
        self.largest = max([self.largest, *(x.numel() for x in tree_leaves(result) if torch.is_tensor(x))])
        return result


def watched_step(name, **settings):
    config, dataset = setup(random_histories(0, 60, SIZES, 30), SIZES, name, embedding_size=64, **settings)
    config["device"] = META
    trainer, loader = CDSRTrainer(config, config.model_class(config, dataset)), TrainDataLoader(config, dataset)
    with patch("torch.optim.optimizer._get_fused_kernels_supported_devices", return_value=["meta"]):
        for epoch in range(2):  # the first sends what stays on the device
            batch = loader.collate_fn(list(range(loader.sample_size)))
            with Watch() as watch:
                trainer._train_epoch([batch], epoch)
    return watch, len(batch.items)


@pytest.mark.parametrize("shared_by", [1, 64])
@pytest.mark.parametrize(
    ("name", "settings"), [("ABXI", {"alignment": "timestamp"}), ("ABXIPlus", {"ensemble_size": 2})]
)
def test_a_step_waits_once_and_keeps_its_negatives_small_and_on_the_device(name, settings, shared_by):
    count = 600
    watch, tokens = watched_step(name, train_neg_sample_args={"sample_num": count, "shared_by": shared_by}, **settings)
    assert len(watch.waits) == 1
    assert watch.largest < tokens * count * 64 / 2
    assert watch.sent < tokens * count / 8


def test_the_watch_sees_each_kind_of_wait():
    x = torch.ones(3, device=META)
    with Watch() as watch:
        x.tolist(), x.sum().item(), torch.ones(3).to(META), x[torch.tensor([0, 1])]
    assert len(watch.waits) == 4


def test_the_device_sampler_draws_every_unseen_item_evenly_and_no_other():
    rows = [[1, 2, 5, 7], [1, 2, 3, 4, 8], [6, 3]]
    config, dataset = setup(rows, [4, 4])
    sampler = whole_batch(config, dataset).sampler
    torch.manual_seed(0)
    for user, row in enumerate(rows, 1):
        drawn = sampler.sample_on_device(torch.tensor([user, user]), torch.tensor([0, 1]), 2000)
        for own, items in zip(drawn, ({1, 2, 3, 4}, {5, 6, 7, 8}), strict=True):
            found, counts = own.unique(return_counts=True)
            assert set(found.tolist()) == (items - set(row) or {0}) and counts.min() > 0.85 * counts.max()


@pytest.mark.parametrize("name", OUR_MODELS)
def test_bfloat16_gives_nearly_the_same_gradients(name):
    found = []
    for precision in ("float32", "bfloat16"):
        config, dataset = setup(random_histories(0, 8, [30, 20]), [30, 20], name, precision=precision)
        model = random_model(config, dataset, torch.float32, 0.05)
        torch.manual_seed(0)
        with Gradients(model, config.run_settings, config["device"]) as gradients:
            gradients.add(whole_batch(config, dataset), with_items=True)
            found.append(np.concatenate([p.grad.flatten() for p in model.parameters() if p.grad is not None]))
    assert 0 < np.linalg.norm(found[0] - found[1]) < 0.15 * np.linalg.norm(found[0])
