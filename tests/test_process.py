"""Python callers keep their process, and stored files are checked when opened."""

import random
import resource
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import random_histories, random_model, setup, tables_of
from test_runs import interrupt_at, outcome

from recbole_cdsr import CDSRError, Recommender, evaluate, refit, train
from recbole_cdsr.datasets import atomic
from recbole_cdsr.experiments.tuning.folder import SweepFolder
from recbole_cdsr.model.recommenders.adapter.classes import recbole_model
from recbole_cdsr.model.registry import find_model
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.runs.weights import serialised
from recbole_cdsr.storage import read_yaml, write_yaml
from recbole_cdsr.training.checkpoint import load_checkpoint, save_checkpoint
from recbole_cdsr.training.trainer import CDSRTrainer

TINY = {"model": "SASRec", "dataset": "tiny", "embedding_size": 8, "epochs": 3, "use_gpu": False}
CHECKPOINT = Path("cut/checkpoint.pt")


@pytest.fixture(autouse=True)
def tiny(isolated):
    atomic.write(tables_of(random_histories(0, 20, [9, 9]), [9, 9]), Path("dataset_atomic/tiny"))


@pytest.fixture
def interrupted():
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, CDSRTrainer, "_train_epoch", 2)
        train(run_dir="cut", **TINY)


def process_state():
    return (
        random.getstate(),
        repr(np.random.get_state()[1].tolist()) + repr(np.random.get_state()[2:]),
        torch.get_rng_state().tolist(),
        (torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic),
        (torch.get_deterministic_debug_mode(), torch.utils.deterministic.fill_uninitialized_memory),
        (torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(), torch.is_anomaly_enabled()),
    )


def test_the_callers_process_is_left_as_it_was(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    before = process_state()
    train(run_dir="run", **TINY)
    refit("run")
    evaluate("run")
    Recommender.load("run").recommend()
    with pytest.raises(CDSRError, match="learning_rate"):
        train(learning_rate=1e30, **TINY)
    assert process_state() == before


def test_what_a_models_import_changes_is_put_back(monkeypatch):
    """RecBole's SINE turns on anomaly detection, and comes with any of its sequential models."""
    monkeypatch.delitem(sys.modules, "recbole.model.sequential_recommender.sine", raising=False)
    Path("mine.py").write_text(
        "import numpy, torch, recbole_cdsr\nnumpy.random.seed(0)\ntorch.set_anomaly_enabled(True)\n"
        "class Mine(recbole_cdsr.CDSRModel): pass"
    )
    before = process_state()
    recbole_model.__wrapped__("SINE", "SINE"), find_model("mine.py")
    assert process_state() == before


def test_training_is_not_slowed_by_anomaly_detection(monkeypatch):
    found = set()
    monkeypatch.setattr(CDSRTrainer, "_step", lambda *_: found.add(torch.is_anomaly_enabled()))
    with torch.autograd.set_detect_anomaly(True):
        train(**TINY)
        assert torch.is_anomaly_enabled() and found == {False}


def test_the_callers_torch_settings_do_not_change_the_run():
    expected = outcome(train(**TINY))
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            assert outcome(train(**TINY)) == expected
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_threads_give_the_same_weights_as_alone_and_logs_of_their_own():
    together = threading.Barrier(2)

    def in_thread(seed):
        together.wait()
        return outcome(train(seed=seed, run_dir=f"seed-{seed}", **TINY))

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(in_thread, [0, 1])) == [outcome(train(seed=seed, **TINY)) for seed in (0, 1)]
    for seed in (0, 1):
        log = Path(f"seed-{seed}/train.log").read_text()
        assert log.count("Epoch 1/3") == 1 and f"seed-{1 - seed}" not in log


DRAWS_EVERYWHERE = """
import random
import numpy as np
import torch
from recbole_cdsr.config.properties import shipped
from recbole_cdsr.model.recommenders.sasrec import SASRec

torch.manual_seed(5)
np.random.seed(5)


class Drawing(SASRec):
    @classmethod
    def defaults(cls):
        return shipped("model", "SASRec.yaml")

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        draws = [random.random(), np.random.normal(), torch.randperm(99)[0], torch.randint(99, ())]
        draws += [torch.rand_like(torch.ones(())), torch.nn.functional.dropout(torch.arange(50.0)).sum()]
        self.unstored = float(sum(draws))

    def start_epoch(self, epoch, epochs):
        self.noise = random.random() + np.random.random() + torch.rand(())

    def calculate_loss(self, batch):
        return super().calculate_loss(batch) * self.noise

    def item_vectors(self, domain):
        return super().item_vectors(domain) * self.unstored
"""


@pytest.mark.parametrize("model", ["SASRec", "SINE", "drawing.py"])
def test_loading_neither_waits_for_a_training_thread_nor_disturbs_it(model, monkeypatch):
    Path("drawing.py").write_text(DRAWS_EVERYWHERE)
    on_time = {"eval_args.split": {"TS": [3, 4]}} if model == "SASRec" else {}
    train(run_dir="stored", **TINY | {"model": model, "epochs": 1} | on_time)
    own_file = model if model.endswith(".py") else None
    expected_list = Recommender.load("stored", own_file).recommend()
    expected_run = outcome(train(**TINY | {"model": "drawing.py"}))
    # So that loading imports the model anew.
    Path("again.py").write_text(DRAWS_EVERYWHERE + f"# {Path.cwd()}")
    recbole_model.cache_clear()
    start_epoch, lists = CDSRTrainer._start_epoch, []

    def load():
        return Recommender.load("stored", own_file and "again.py").recommend()

    def load_meanwhile(trainer, epoch):
        before = process_state()
        lists.append(pool.submit(load).result(timeout=60))
        assert process_state() == before
        start_epoch(trainer, epoch)

    monkeypatch.setattr(CDSRTrainer, "_start_epoch", load_meanwhile)
    with ThreadPoolExecutor(1) as pool:
        assert outcome(train(**TINY | {"model": "drawing.py"})) == expected_run
    assert len(lists) == 3 and all(found.equals(expected_list) for found in lists)


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state["weights"]["item_encoder.ids.weight"].zero_(),
        lambda state: state["optimizer"]["state"][0]["exp_avg"].zero_(),
        lambda state: state["history"][0].update(score=1.0),
        lambda state: state.pop("checksum"),
        lambda state: state.pop("format_version"),
    ],
)
def test_a_changed_checkpoint_is_refused(interrupted, damage):
    damage(state := torch.load(CHECKPOINT))
    torch.save(state, CHECKPOINT)
    with pytest.raises(CDSRError, match=r"checkpoint\.pt is damaged"):
        train(run_dir="cut")


def test_zeroed_bytes_in_a_checkpoint_from_before_checksums_are_refused():
    shutil.copytree(Path(__file__).with_name("stored") / "version-2", ".", dirs_exist_ok=True)
    file = Path("interrupted/checkpoint.pt")
    table = torch.load(file)["weights"]["item_embedding.weight"].numpy().tobytes()
    file.write_bytes(file.read_bytes().replace(table, bytes(len(table))))
    with pytest.raises(CDSRError, match=r"checkpoint\.pt is damaged"):
        train(run_dir="interrupted")


def test_a_checkpoint_follows_the_names_when_parameters_change_places():
    model = random_model(*setup([[1, 2]], [1, 1], "GRU4Rec"))
    backwards = dict(reversed(model.state_dict().items()))
    moments = {"state": {place: {"of": name} for place, name in enumerate(backwards)}}
    parts = {"weights": backwards, "optimizer": moments, "average": list(backwards.values())}
    save_checkpoint(Path("saved.pt"), {"history": [], "best_weights": {}, **parts})
    state = load_checkpoint(Path("saved.pt"), model)
    assert state["optimizer"]["state"] == {place: {"of": name} for place, name in enumerate(model.state_dict())}
    torch.testing.assert_close(state["average"], list(model.parameters()))
    with pytest.raises(CDSRError, match="is whole, but its weights do not fit"):
        load_checkpoint(Path("saved.pt"), random_model(*setup([[1, 2]], [1, 1], "SASRec")))


def test_an_interrupted_runs_settings_are_checked(interrupted):
    file = Path("cut/config.yaml")
    saved = read_yaml(file)
    for changed in (saved | {"seed": 1}, dict(list(saved.items())[:-3])):
        write_yaml(file, changed)
        with pytest.raises(CDSRError, match=r"config\.yaml is damaged or was edited"):
            train(run_dir="cut")
    file.unlink()
    with pytest.raises(CDSRError, match=r"config\.yaml is missing"):
        train(run_dir="cut", seed=1, **TINY)
    write_yaml(file, saved | {"show_progress": False})
    assert outcome(train(run_dir="cut")) == outcome(train(**TINY))


def test_an_interrupted_sweeps_settings_and_weights_are_checked():
    folder, model = SweepFolder(Path("sweep")), find_model("SASRec")
    folder.path.mkdir()
    keys = "dataset", "data_fingerprint", "space", "search", "trials", "grace_epochs"
    folder.start(dict.fromkeys(keys) | {"model": "SASRec", "seed": 0})
    folder.add({"status": "finished", "score": 1}, serialised({"table": torch.ones(2)}))
    assert folder.stored()[1]["seed"] == 0 and folder.weights(folder.winner, model)["table"].all()
    folder.weights_file(folder.winner).write_bytes(serialised({"table": torch.zeros(2)}))
    with pytest.raises(CDSRError, match=r"00001\.safetensors is damaged"):
        folder.weights(folder.winner, model)
    folder.manifest_file.write_text(folder.manifest_file.read_text().replace('"seed": 0', '"seed": 1'))
    with pytest.raises(CDSRError, match=r"sweep\.json is damaged or was edited"):
        folder.stored()


def test_changed_ranks_are_refused():
    folder = RunFolder(train(**TINY)["run_dir"])
    assert len(folder.ranks("test"))
    folder.ranks_file.write_text(folder.ranks_file.read_text().replace(",2\n", ",1\n"))
    with pytest.raises(CDSRError, match=r"ranks\.csv is damaged"):
        folder.ranks("test")


def test_a_checkpoint_that_cannot_be_written_leaves_the_one_before(interrupted):
    before, limits = CHECKPOINT.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    state = torch.load(CHECKPOINT)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(CDSRError, match=r"Cannot write cut/checkpoint\.pt: .* limit on a file's size"):
            save_checkpoint(CHECKPOINT, state)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert CHECKPOINT.read_bytes() == before


def gpu_is_full(*_, **__):
    raise torch.OutOfMemoryError("CUDA out of memory.")


@pytest.mark.parametrize(
    ("owner", "name", "failure", "cause"),
    [
        (torch, "load", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8), "The process"),
        (torch.optim.Optimizer, "load_state_dict", gpu_is_full, "The GPU"),
    ],
)
def test_lack_of_memory_on_resuming_is_not_taken_for_damage(interrupted, owner, name, failure, cause):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(CDSRError, match=f"^{cause} ran out of memory"):
        patch.setattr(owner, name, failure)
        train(run_dir="cut")
    assert len(train(run_dir="cut")["history"]) == 3
