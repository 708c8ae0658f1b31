"""CUDA against the CPU. With RECBOLE_CDSR_TEST_DEVICE=cpu, the CPU stands in for it, which tests these tests."""

import os

import numpy as np
import pandas as pd
import pytest
import torch

from recbole_cdsr import Recommender, train, update
from recbole_cdsr.model.isolation import isolated, reseed
from recbole_cdsr.model.registry import MODELS, find_model
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.training.trainer import CDSRTrainer

DEVICE = os.environ.get("RECBOLE_CDSR_TEST_DEVICE", "cuda")
DRAWS = 20

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="there is no GPU"),
]


def trained(name, data_path, **changes):
    small = {"embedding_size": 16, "epochs": 2} if find_model(name).needs_training else {}
    result = train(name, "planted", data_path=data_path, use_gpu=DEVICE == "cuda", **small | changes)
    assert result["device"].startswith(DEVICE)
    return result


def scores_of(pipeline):
    histories = pipeline.dataset.targets("test").histories(np.arange(40))
    times = histories.times[histories.offsets[1:] - 1] + 1
    return torch.cat([pipeline.scores(pipeline.requests(histories, domain, times)).values.cpu() for domain in (0, 1)])


def losses_of(pipeline):
    """Of one batch, as [draws, terms]. Each device draws negatives and noise in its own way."""
    config, model, found = pipeline.config, pipeline.model, []
    for seed in range(DRAWS):
        with isolated(config["device"]), torch.no_grad():
            reseed(0, config["device"])
            batch = next(iter(model.train_loader(config, pipeline.dataset.learned))).to(config["device"])
            reseed(seed, config["device"])
            terms = model.calculate_loss(batch)
        found.append([float(term) for term in (terms.values() if isinstance(terms, dict) else [terms])])
    return np.array(found)


@pytest.mark.parametrize("name", [*MODELS, "BPR", "NeuMF", "SRGNN"])
def test_a_model_has_the_cpus_scores_and_loss(name, data_path):
    folder = RunFolder(trained(name, data_path)["run_dir"])
    on_cpu, on_gpu = (folder.load(None, {"use_gpu": use_gpu}) for use_gpu in (False, DEVICE == "cuda"))
    assert on_gpu.config["device"].type == DEVICE
    # cuDNN's recurrent layers multiply with 10 bits of precision.
    torch.testing.assert_close(scores_of(on_gpu), scores_of(on_cpu), rtol=5e-3, atol=5e-3)
    if on_cpu.model.needs_training:
        expected, found = losses_of(on_cpu), losses_of(on_gpu)
        standard_errors = np.sqrt(2 * expected.var(0, ddof=1) / DRAWS)
        allowed = 6 * standard_errors + 2e-3 * np.abs(expected.mean(0)) + 1e-6
        np.testing.assert_array_less(np.abs(found.mean(0) - expected.mean(0)), allowed)


@pytest.mark.parametrize("name", ["ABXILive", "CA-CDSR"])
def test_train_resume_update_and_recommend(name, data_path, monkeypatch):
    whole = trained(name, data_path)
    assert ("peak_gpu_memory_bytes" in whole) == (DEVICE == "cuda")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(CDSRTrainer, "_describe", lambda *_: 1 / 0)  # after the first checkpoint
        trained(name, data_path, run_dir="resumed")
    resumed = train(run_dir="resumed")
    assert resumed["device"] == whole["device"]
    assert resumed["history"][1]["losses"] == pytest.approx(whole["history"][1]["losses"], rel=0.01)

    last_time = RunFolder("resumed").tables().events["time"].max() // 10**9
    events = {"user_id": "new", "domain": "books", "item_id": ["books-00-00", "new"], "timestamp": last_time}
    updated = update("resumed", pd.DataFrame(events), run_dir="updated", use_gpu=DEVICE == "cuda")
    assert updated["device"] == whole["device"] and updated["weights_sha256"] != resumed["weights_sha256"]

    expected, found = (
        Recommender.load("updated", use_gpu=use_gpu).recommend(users=["new", "u0001"], top_k=5)
        for use_gpu in (False, DEVICE == "cuda")
    )
    assert len(found) == 20
    np.testing.assert_allclose(found["score"], expected["score"], rtol=5e-3, atol=5e-3)
