import copy
import threading

import numpy as np
import pytest
import torch
from helpers import assert_same_gradients, random_histories, random_model, setup, whole_batch
from hypothesis import given
from hypothesis import strategies as st

from recbole_cdsr.data.batch import TrainBatch
from recbole_cdsr.data.dataloader import TrainDataLoader
from recbole_cdsr.model import kernels, losses
from recbole_cdsr.model.ensemble import Ensemble
from recbole_cdsr.model.recommenders.abxiplus import SmoothedABXI
from recbole_cdsr.training.gradients import Gradients
from recbole_cdsr.training.item_updates import item_update_spans, steps_stood_for
from recbole_cdsr.training.trainer import CDSRTrainer

SIZES = [12, 1, 9]
histories = st.lists(st.lists(st.integers(1, sum(SIZES)), min_size=2, max_size=14), min_size=1, max_size=5)


@given(histories, st.integers(1, 14), st.integers(2, 9), st.booleans())
def test_shared_negatives_are_distinct_unseen_items_of_the_domain(rows, count, shared_by, for_some):
    config, dataset = setup(rows, SIZES)
    batch, slots = whole_batch(config, dataset), slice(None, None, 2 if for_some else None)
    negatives = batch.shared_negatives(count, shared_by, slots)
    offered = negatives.items[negatives.groups.places // shared_by]
    wanted = batch.packing.rows[slots], batch.target_domains[slots]
    for own, kept, row, domain in zip(offered.tolist(), negatives.of_each_position(), *wanted, strict=True):
        span = dataset.catalogue.span(int(domain))
        assert set(own) <= set(range(span.start, span.stop)) and len(set(own)) == min(count, SIZES[domain])
        assert sorted(kept[kept > 0].tolist()) == sorted(set(own) - set(rows[row]))


def test_shared_negatives_take_each_item_and_each_pair_about_as_often():
    config, dataset = setup([[1, 2]], [13])
    batch, together = whole_batch(config, dataset), np.zeros((14, 14))
    torch.manual_seed(0)
    for _ in range(1500):
        items = batch.shared_negatives(5, 2).items[0]
        together[np.ix_(items, items)] += 1
    assert np.diag(together)[1:] == pytest.approx(1500 * 5 / 13, rel=0.12)
    assert together[1:, 1:][~np.eye(13, dtype=bool)] == pytest.approx(1500 * 5 * 4 / 13 / 12, rel=0.25)


@given(histories)
def test_the_shared_softmax_is_each_positions_own(rows):
    config, dataset = setup(rows, SIZES)
    batch = whole_batch(config, dataset)
    shapes = (len(batch.items), 4), (1 + sum(SIZES), 4)
    queries, table = inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    negatives = batch.shared_negatives(5, 3)
    plain = [
        -(table[[target, *own[own > 0].tolist()]] @ query / 0.5).log_softmax(0)[0]
        for query, target, own in zip(queries, batch.targets.tolist(), negatives.of_each_position(), strict=True)
    ]
    fast = losses.sampled_softmax(queries, table, batch.targets, negatives, 0.5)
    assert_same_gradients(fast.sin().sum(), torch.stack(plain).sin().sum(), inputs)


def test_a_dropout_mask_longer_than_a_stretch_does_not_repeat():
    torch.manual_seed(0)
    stretch = kernels.dropout._STRETCH
    first, second, _ = kernels.Dropout(0.5)(torch.ones(2 * stretch + 5)).split(stretch)
    assert (first == second).float().mean() == pytest.approx(0.5, abs=0.01)


PLAIN = {"dropout_prob": 0, "attn_dropout_prob": 0, "ensemble_size": 1, "lr_schedule": "constant", "warmup_epochs": 0}


@pytest.mark.parametrize(("every", "due"), [(1, [0, 1, 2, 3, 4]), (2, [0, 2, 4]), (9, [4])])
def test_spread_item_updates_equal_two_plain_optimisers(every, due):
    rows = random_histories(0, 9, [30, 20])
    config, dataset = setup(rows, [30, 20], "ABXIPlus", item_update_step=every, ema_decay=0.05, **PLAIN)
    loader, fast = TrainDataLoader(config, dataset), random_model(config, dataset)
    batches, plain = [loader.collate_fn([row, row + 5]) for row in range(5)], copy.deepcopy(fast)
    (trainer := CDSRTrainer(config, fast))._train_epoch(batches, 0)

    table = plain.members[0].item_encoder.ids.weight
    options = {"betas": (0.9, 0.95), "weight_decay": 1.2}
    others = torch.optim.AdamW([each for each in plain.parameters() if each is not table], 0.004, **options)
    span = 5 / len(due)
    items = torch.optim.AdamW([table], 0.004 * span**0.5, (0.9**span, 0.95**span), weight_decay=1.2 * span**0.5)
    torch.manual_seed(int(np.random.SeedSequence([0, 0]).generate_state(1)[0]))
    for step, batch in enumerate(batches):
        with kernels.use_kernels("plain"):
            plain.calculate_loss(batch).backward()
        for optimizer in [others, items][: 1 + (step in due)]:
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), rtol=1e-5, atol=1e-5)
    with trainer.average.applied():
        torch.testing.assert_close(fast.members[0].item_encoder.ids.weight, table, rtol=0, atol=2e-3)
    assert not fast.members[0].item_encoder().is_leaf  # nothing is held once the epoch is over


@pytest.mark.parametrize(("items", "updates"), [(50, 40), (500, 16), (9000, 8)])
def test_auto_spreads_updates_only_where_the_catalogue_is_large(items, updates):
    config, dataset = setup([list(range(1, 12))] * 40, [items], train_batch_size=1)
    spans = item_update_spans(
        config.run_settings, config.model_class(config, dataset), TrainDataLoader(config, dataset)
    )
    assert (np.count_nonzero(spans), sum(spans)) == (updates, 40) and spans[-1]
    assert (steps_stood_for(spans) == 1) == (updates == 40)


class Noisy(SmoothedABXI):
    def calculate_loss(self, batch):
        return super().calculate_loss(batch) * torch.rand(())


class Noisies(Ensemble):
    Member = Noisy


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_members_side_by_side_get_the_weights_that_they_get_in_turn(set_threads):
    config, dataset = setup(
        random_histories(0, 20, [30, 20]), [30, 20], "ABXIPlus", ensemble_size=3, item_update_step=2
    )
    found, users = [], []
    for threads in (1, 2):
        trainer = CDSRTrainer(config, random_model(config, dataset))
        trainer.model.members[2].register_forward_hook(lambda *_: users.append(threading.current_thread()))
        set_threads(threads)
        trainer._train_epoch(TrainDataLoader(config, dataset), 0)
        found.append(trainer.model.state_dict())
        assert torch.get_num_threads() == threads
    assert [user is threading.current_thread() for user in users] == [True, True, False, False]
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("shared_by", [1, 64])
@pytest.mark.parametrize(("name", "settings"), [("ABXI", {"loss_average": "user"}), (SmoothedABXI, {})])
def test_a_batch_in_halves_has_the_gradient_of_the_whole(name, settings, shared_by, set_threads, monkeypatch):
    monkeypatch.setattr("recbole_cdsr.training.gradients._FEWEST_TOKENS_TO_HALVE", 0)
    # Neither is left to chance: shared negatives are all of so small a domain.
    monkeypatch.setattr(TrainBatch, "negatives", lambda batch, *_: (batch.targets[:, None] + torch.arange(12)) % 50 + 1)
    fixed = {"dropout_prob": 0, "attn_dropout_prob": 0, "train_neg_sample_args": {"shared_by": shared_by}}
    config, dataset = setup(random_histories(0, 9, [30, 20]), [30, 20], name, **settings, **fixed)
    model, found, sizes = random_model(config, dataset), [], []
    model.register_forward_hook(lambda _, given, __: sizes.append(len(given[0])))
    for threads in (1, 2):
        set_threads(threads)
        with Gradients(model, config.run_settings, config["device"]) as gradients:
            terms = [gradients.add(whole_batch(config, dataset), with_items) for with_items in (False, True)]
            found.append((terms, [parameter.grad.clone() for parameter in model.parameters()]))
    assert sizes[0] == sizes[1] == sizes[2] + sizes[3] > max(sizes[2:])
    torch.testing.assert_close(*found, rtol=1e-5, atol=1e-6)


def test_halves_give_the_same_weights_each_time(set_threads):
    config, dataset = setup(random_histories(0, 200, [300, 200], 30), [300, 200], train_batch_size=100)
    found, loader = [], TrainDataLoader(config, dataset)
    set_threads(2)
    for _ in range(2):
        trainer, threads = CDSRTrainer(config, random_model(config, dataset, torch.float32)), set()
        trainer.model.register_forward_hook(lambda *_, seen=threads: seen.add(threading.current_thread()))
        trainer._train_epoch(loader, 0)
        found.append(trainer.model.state_dict())
        assert threads - {threading.current_thread()}
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_members_that_may_draw_from_torchs_generator_take_turns(set_threads):
    config, dataset = setup([[1, 2]], [3], Noisies)
    model = config.model_class(config, dataset)
    set_threads(2)
    with Gradients(model, config.run_settings, config["device"]) as gradients:
        assert gradients._pool is None
