import numpy as np
import pytest
import torch
from helpers import LOO, scores_of, setup, whole_batch
from hypothesis import given
from hypothesis import strategies as st

from recbole_cdsr.data.graphs import item_graph
from recbole_cdsr.data.negatives.evaluation import evaluation_negatives
from recbole_cdsr.data.negatives.training import TrainingSampler
from recbole_cdsr.evaluation.batches import EvalDataLoader
from recbole_cdsr.ranking.pipeline import Pipeline

histories = st.lists(st.lists(st.integers(1, 9), min_size=2, max_size=14), min_size=1, max_size=5)


def test_leave_one_out_and_short_histories_only_train():
    _, dataset = setup([[1, 4, 2, 5], [3, 4]], [3, 2], **LOO)
    train, valid, test = dataset.build()
    assert train.items.tolist() == [1, 4, 3, 4]
    assert (valid.items.tolist(), test.items.tolist()) == ([2], [5])
    assert test.histories(np.array([0])).items.tolist() == [1, 4, 2]
    assert dataset.inter_matrix().nnz == dataset.popularity.sum() == 4


def test_the_model_sees_the_latest_events_and_all_of_them_count_as_seen():
    config, dataset = setup([[1, 2, 3, 4, 5, 6]], [7, 1], MAX_ITEM_LIST_LENGTH=3, **LOO)
    pipeline, history = (
        Pipeline(config, dataset, config.model_class(config, dataset)),
        dataset.targets("test").histories([0]),
    )
    assert pipeline.network.inputs(history)[0].items.tolist() == [3, 4, 5]
    assert scores_of(pipeline, history, 0, exclude_seen=True)[0].isinf().tolist() == [[True] * 5 + [False] * 2]


@given(histories, st.integers(1, 6))
def test_windows_make_every_later_event_a_target_once(rows, limit):
    batch = whole_batch(*setup(rows, [5, 4], MAX_ITEM_LIST_LENGTH=limit))
    found = zip(batch.users[batch.packing.rows].tolist(), batch.items.tolist(), batch.targets.tolist(), strict=True)
    expected = [(user + 1, row[i], row[i + 1]) for user, row in enumerate(rows) for i in range(len(row) - 1)]
    assert sorted(found) == sorted(expected)
    assert batch.lengths.max() <= limit


@given(histories)
def test_training_negatives_cover_exactly_the_domains_untrained_items(rows):
    _, dataset = setup(rows, [5, 4], **LOO)
    sampler = TrainingSampler(dataset.train, dataset.catalogue)
    torch.manual_seed(0)
    for user, row in enumerate(rows):
        drawn = sampler.sample(np.array([user + 1] * 2), np.array([0, 1]), 300)
        trained = set(row[:-2] if len(row) >= 3 else row)
        assert [set(each) for each in drawn] == [set(ids) - trained or {0} for ids in (range(1, 6), range(6, 10))]


def test_training_negatives_are_uniform_also_where_the_filter_collides():
    _, dataset = setup([list(range(1, 3001))], [9000, 1])
    torch.manual_seed(0)
    counts = np.bincount(
        TrainingSampler(dataset.train, dataset.catalogue).sample(np.array([1]), np.array([0]), 600_000)[0]
    )
    assert not counts[:3001].any()
    assert np.abs(counts[3001:].reshape(12, -1).mean(1) - 100).max() < 2


@given(st.integers(1, 30), st.lists(st.integers(0, 29), min_size=1), st.integers(1, 40))
def test_evaluation_negatives_are_distinct_and_avoid_the_history(size, avoided, count):
    avoided = np.unique(np.array(avoided) % size)
    free, drawn = set(range(size)) - set(avoided), evaluation_negatives(size, avoided, count, [1, 2])
    assert set(drawn) <= free and len(set(drawn)) == len(drawn) == min(count, len(free))


def negatives_by_target(rows, split="valid", **settings):
    config, dataset = setup(rows, [40, 40], **{"eval_args.mode": "uni10", **LOO, **settings})
    batches = EvalDataLoader(config, dataset, dataset.targets(split))
    return {
        index: row.tolist()
        for batch in batches
        for index, row in zip(batch.indices, batch.candidates.sample, strict=True)
    }


def test_evaluation_negatives_depend_on_their_own_seed_alone():
    rows = [[1, 41, 2, 3], [5, 6, 42, 43], [7, 8, 9, 10]]
    expected = negatives_by_target(rows)
    assert negatives_by_target(rows, seed=5, eval_batch_size=1, model="SASRec") == expected
    assert negatives_by_target([[*row[:-1], 20] for row in rows]) == expected  # nothing later is avoided
    assert negatives_by_target(rows, **{"eval_args.seed": 1}) != expected


@pytest.mark.parametrize(
    ("neighbours", "counted", "row"),
    [
        ("successors", False, [0, 0, 0.5, 0.5]),
        ("successors", True, [0, 0, 2 / 3, 1 / 3]),
        ("predecessors", False, [0, 0, 1, 0]),
    ],
)
def test_graph_weights(neighbours, counted, row):
    _, dataset = setup([[1, 2, 1, 2], [1, 3]], [2, 1])
    np.testing.assert_allclose(item_graph(dataset.train, 4, neighbours, counted).toarray()[1], row, rtol=1e-6)


@pytest.mark.parametrize("model", ["CA-CDSR", "C2DSR", "ABXIPlus"])
def test_held_out_events_change_no_graph_and_no_batch(model):
    def prepared(rows):
        config, dataset = setup(rows, [4, 4], model, **LOO)
        batch = whole_batch(config, dataset)
        torch.manual_seed(0)
        return dict(config.model_class(config, dataset).named_buffers()), batch.items, batch.targets, batch.negatives(9)

    first, second = prepared([[1, 5, 2, 6, 3], [2, 6, 7, 1, 8]]), prepared([[1, 5, 2, 8, 4], [2, 6, 7, 3, 5]])
    assert first[0]
    torch.testing.assert_close(first, second, rtol=0, atol=0)
