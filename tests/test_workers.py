import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from helpers import LOO, cli, random_histories, setup
from safetensors.torch import load_file
from torch import nn

from recbole_cdsr import CDSRError, CDSRModel, train
from recbole_cdsr.data.batch import TrainBatch
from recbole_cdsr.data.randomness import new_seed
from recbole_cdsr.evaluation.recbole_loader import HeldOutDataLoader
from recbole_cdsr.model.isolation import new_model
from recbole_cdsr.training.distributed.shares import MemberTrainer, dealt
from recbole_cdsr.training.distributed.team import Team, interface_of
from recbole_cdsr.training.trainer import CDSRTrainer

RAY_RESOURCES = {"CPU": 2}
SIZES = [20, 20]
# Of 25 rows, the last batch has 3, so two of three members get none. Unlike Adam's, SGD's step shows a gradient's size.
STEPS = {"train_batch_size": 11, "learner": "sgd", "learning_rate": 0.1, "weight_decay": 0.1, "epochs": 1}
STEPS |= LOO | {"exclude_seen": False}
NO_CHANCE = {"dropout_prob": 0, "attn_dropout_prob": 0, "train_neg_sample_args": {"sample_num": 4, "shared_by": 1}}


class Patchy(CDSRModel):
    """One weight and one term concern a single user, one weight nobody, and one term is a sum."""

    summed_terms = ("sum",)

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.items = nn.Embedding(dataset.item_num, 8)
        self.rare, self.unused = nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(()))

    def calculate_loss(self, batch):
        errors = (self.items(batch.items) - self.items(batch.targets)).square().mean(1)
        return {"mean": errors.mean(), "sum": errors.sum() / 50} | (
            {"rare": self.rare.square() / len(errors)} if 3 in batch.users else {}
        )

    def full_sort_predict(self, histories, domain):
        return self.items(histories.items[histories.packing.last]) @ self.items.weight[self.catalogue.span(domain)].T


@pytest.fixture
def in_a_team(monkeypatch):
    """Calls a function for each member of a team of threads."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", interface_of("127.0.0.1"))
    turn = threading.Lock()  # RecBole's DataLoaders share a global, so threads run together only in an exchange

    class TakingTurns(Team):
        def _exchange(self, *arguments):
            turn.release()
            try:
                super()._exchange(*arguments)
            finally:
                turn.acquire()

    def call(size, work):
        def member(rank):
            team = TakingTurns(dist.ProcessGroupGloo(store, rank, size, timedelta(seconds=30)))
            with turn:
                return work(team)

        store = dist.HashStore()
        with ThreadPoolExecutor(size) as pool:
            return list(pool.map(member, range(size)))

    return call


def one_epoch(in_a_team, size, model, **settings):
    """The trainer of one process, and those of a team, after an epoch."""
    config, dataset = setup(
        [[*row, *row[:2]] for row in random_histories(0, 24, SIZES)], SIZES, model, **STEPS | settings
    )
    models = [new_model(config, dataset) for _ in range(size + 1)]
    loaders = [config.model_class.train_loader(config, dataset) for _ in models]
    valid = HeldOutDataLoader(config, dataset, "valid")
    alone = CDSRTrainer(config, models[size])
    alone._run_epoch(loaders[size], valid, False)

    def as_member(team):
        trainer = MemberTrainer(config, models[team.rank], team)
        trainer.share_out(loaders[team.rank])
        trainer._run_epoch(loaders[team.rank], valid, False)
        return trainer

    return alone, in_a_team(size, as_member)


@pytest.mark.parametrize(
    "model, settings",
    [
        (Patchy, {}),
        (Patchy, {"valid_metric": "GAUC", "metrics": ["GAUC", "MRR"], "clip_grad_norm": {"max_norm": 0.1}}),
        ("ABXI", NO_CHANCE | {"item_update_step": 1}),
        ("ABXIPlus", NO_CHANCE | {"item_update_step": 2, "ensemble_size": 2}),
        ("RecBole-GRU4Rec", {"dropout_prob": 0, "train_batch_size": 50}),
    ],
)
def test_a_team_takes_the_steps_of_one_process(in_a_team, monkeypatch, model, settings):
    def by_target(batch, count, slots=slice(None), domains=None):
        return (batch.targets[slots, None] + torch.arange(count)) % sum(SIZES) + 1

    monkeypatch.setattr(TrainBatch, "negatives", by_target)
    alone, members = one_epoch(in_a_team, 3, model, **settings)
    for member in members:
        torch.testing.assert_close(member.model.state_dict(), alone.model.state_dict(), rtol=1e-4, atol=1e-6)
        torch.testing.assert_close(member.best_weights, alone.best_weights, rtol=1e-4, atol=1e-6)
        for key in ("losses", "valid", "score"):
            assert member.history[0][key] == pytest.approx(alone.history[0][key], rel=1e-5)


def test_a_team_of_one_is_one_process_to_the_bit(in_a_team):
    alone, (member,) = one_epoch(in_a_team, 1, "ABXI")
    torch.testing.assert_close(member.best_weights, alone.best_weights, rtol=0, atol=0)


def test_item_tables_are_exchanged_only_in_the_steps_that_move_them(in_a_team):
    often, once = (one_epoch(in_a_team, 2, "ABXI", item_update_step=step)[1][0] for step in (1, 3))
    saved = often.history[0]["exchanged_bytes"] - once.history[0]["exchanged_bytes"]
    assert saved == pytest.approx(2 * once.model.item_encoder.ids.weight.nbytes, abs=20)


def test_members_agree_on_what_no_gradient_moves_and_draw_their_own_dropout(in_a_team):
    class Unseeded(Patchy):
        def __init__(self, config, dataset):
            super().__init__(config, dataset)
            self.unused.data.fill_(np.random.default_rng().random())
            self.register_buffer("tokens", torch.tensor(0))

        def calculate_loss(self, batch):
            self.tokens += batch.items.sum()
            return super().calculate_loss(batch)

    members = one_epoch(in_a_team, 2, Unseeded)[1]
    torch.testing.assert_close(*(member.best_weights for member in members), rtol=0, atol=0)
    draws = set()
    for member in members:
        torch.manual_seed(0)
        member._start_epoch(0)
        draws.add(new_seed())
    assert len(draws) == 2


@pytest.mark.parametrize("rows, members", [(1, 2), (3, 2), (5, 4), (256, 3)])
def test_shares_hold_each_row_once_and_are_alike(rows, members):
    lengths = np.random.default_rng(0).integers(1, 50, rows)
    shares = dealt(lengths, members)
    assert sorted(np.concatenate(shares)) == list(range(rows)) and min(map(len, shares)) >= min(rows, 2)
    assert np.ptp([lengths[share].sum() for share in shares]) <= lengths.max()


@pytest.mark.parametrize(
    "model, options, message",
    [
        ("ABXI", {"workers": 0}, "workers"),
        ("ABXI", {"workers": 2, "cpus_per_worker": 1.5}, "whole number"),
        ("Pop", {"workers": 2}, "no weights to train"),
        ("ABXI", {"workers": 3}, "no room for 3 workers with 1 CPU each, only for 2"),
    ],
)
def test_refusals_leave_no_folder(local_ray, data_path, model, options, message):
    with pytest.raises(CDSRError, match=message):
        train(model, "planted", data_path=data_path, run_dir="run", **options)
    assert not Path("run").exists()


def test_recboles_worker_is_not_silently_taken_for_workers(quick, caplog):
    assert "workers" not in train("Pop", "planted", worker=2, data_path=quick["data_path"])["history"][0]
    assert "give workers" in caplog.text


MORTAL = """
import json, os, signal
from pathlib import Path

import psutil
import torch
from recbole_cdsr import VectorModel


class Mortal(VectorModel):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.items = torch.nn.Embedding(dataset.item_num, 8)

    def start_epoch(self, epoch, epochs):
        fate = Path(FOLDER, f"fate-{epoch + 1}")
        if fate.exists() and not (torch.distributed.is_initialized() and torch.distributed.get_rank() == 0):
            what = fate.read_text()
            fate.unlink()
            if what == "kill":
                family = psutil.Process().parent().children()
                ends = [end for each in family for link in each.net_connections() for end in (link.laddr, link.raddr)]
                Path(FOLDER, "addresses").write_text(json.dumps([end.ip for end in ends if end]))
                os.kill(os.getpid(), signal.SIGKILL)
            raise {"interrupt": KeyboardInterrupt(), "fail": ZeroDivisionError("my mistake")}[what]

    def calculate_loss(self, batch):
        return torch.nn.functional.cross_entropy(self.items(batch.items) @ self.items.weight.T, batch.targets)

    def query_vectors(self, histories, domain):
        return self.items(histories.items[histories.packing.last])

    def item_vectors(self, domain):
        return self.items.weight[self.catalogue.span(domain)]
"""


def test_a_run_passes_between_one_process_and_workers_and_outlives_a_killed_one(local_ray, data_path, capsys):
    Path("mortal.py").write_text(f"FOLDER = {str(Path.cwd())!r}\n{MORTAL}")
    settings = {"data_path": data_path, "epochs": 6, "learning_rate": 0.05, "use_gpu": False}
    expected = train("mortal.py", "planted", run_dir="alone", **settings)
    for epoch, fate in {2: "interrupt", 4: "kill", 6: "fail"}.items():
        Path(f"fate-{epoch}").write_text(fate)
    with pytest.raises(KeyboardInterrupt):
        train("mortal.py", "planted", run_dir="run", **settings)

    assert cli("train", "--model=mortal.py", "--run_dir=run", "--workers=2") == 1
    shown = capsys.readouterr().err
    assert shown.count("A worker was lost") == 1 and "Traceback" not in shown
    assert shown.endswith("error: A worker failed. ZeroDivisionError: my mistake\n")
    assert {ip.removeprefix("::ffff:") for ip in json.loads(Path("addresses").read_text())} == {"127.0.0.1"}

    result = train("mortal.py", run_dir="run")
    assert [record.get("workers") for record in result["history"]] == [None, 2, 2, 2, 2, None]
    assert [each["score"] for each in result["history"]] == pytest.approx(
        [each["score"] for each in expected["history"]], abs=1e-3
    )
    torch.testing.assert_close(
        *(load_file(f"{run}/weights.safetensors") for run in ("run", "alone")), rtol=1e-3, atol=1e-4
    )
    assert sorted(os.listdir("run")) == sorted(os.listdir("alone"))
