from unittest.mock import patch

import pytest
import torch
from helpers import assert_same_gradients, random_histories, random_model, setup, whole_batch
from hypothesis import given
from hypothesis import strategies as st
from reference import PlainABXI, aligned, padded

from recbole_cdsr.config.properties import PROPERTIES
from recbole_cdsr.storage import read_yaml

SIZES = [9, 7, 8]
VARIANTS = read_yaml(PROPERTIES / "experiment" / "ABXI-ablations.yaml")["variants"]
histories = st.lists(st.lists(st.integers(1, sum(SIZES)), min_size=2, max_size=9), min_size=1, max_size=4)


def laid_out(batch, stream):
    items = torch.zeros_like(batch.items)
    items[stream.slots] = batch.items[stream.tokens]
    return items.tolist()


def test_alignment_of_the_worked_example():
    a1, a2, b1, b2, b3 = 1, 2, 3, 4, 5
    batch = whole_batch(*setup([[a1, b1, b2, a2, b3]], [2, 3]))
    assert batch.items.tolist() == [a1, b1, b2, a2]
    assert laid_out(batch, batch.task_stream(0)) == [0, 0, a1, 0]
    assert laid_out(batch, batch.task_stream(1)) == [0, b1, 0, b2]
    assert laid_out(batch, batch.domain_stream(1)) == [0, b1, b2, 0]


@given(histories)
def test_alignment_holds_the_latest_item_of_the_targets_domain(rows):
    config, dataset = setup(rows, SIZES)
    batch, domain_of = whole_batch(config, dataset), dataset.catalogue.item_domains
    for domain in range(3):
        expected = [
            x for row in rows for x in aligned(domain_of[row[:-1]], domain_of[row[1:]], row[:-1], domain, "task")
        ]
        stream = batch.task_stream(domain)
        assert laid_out(batch, stream) == expected
        assert torch.equal(stream.owners[stream.packing.rows], batch.packing.rows[stream.slots])


def drawn(model, batch):
    negatives = model.settings.train_neg_sample_args.draw(batch)
    return negatives if torch.is_tensor(negatives) else negatives.of_each_position()


def check_against_plain(config, dataset, model, **tolerance):
    batch, plain = whole_batch(config, dataset), PlainABXI(model)
    torch.testing.assert_close(
        padded(batch, model(batch, model.item_encoder())), plain.representations(batch), **tolerance
    )
    torch.manual_seed(1)
    negatives = drawn(model, batch)
    torch.manual_seed(1)
    assert_same_gradients(model.calculate_loss(batch), plain.loss(batch, negatives), model.parameters(), **tolerance)
    for domain in range(model.n_domains):
        expected = [plain.scores(row.tolist(), domain) for row in batch.items.split(batch.lengths.tolist())[:8]]
        torch.testing.assert_close(model.full_sort_predict(batch, domain)[:8], torch.stack(expected), **tolerance)


@pytest.mark.parametrize(
    "variant",
    [*VARIANTS.values(), {"n_layers": 2, "loss_average": "user", "train_neg_sample_args.shared_by": 1}],
    ids=[*VARIANTS, "deep"],
)
def test_fast_path_equals_the_plain_one(variant):
    settings = {key: value for key, value in variant.items() if key != "model"}
    config, dataset = setup(
        random_histories(0, 6, SIZES, 6), SIZES, train_neg_sample_args={"sample_num": 5}, **settings
    )
    check_against_plain(config, dataset, random_model(config, dataset))


def test_fast_path_equals_the_plain_one_at_a_size_that_uses_every_kernel():
    rows = random_histories(1, 250, [300, 200], longest=30)
    config, dataset = setup(rows, [300, 200], embedding_size=96, train_neg_sample_args={"sample_num": 5})
    check_against_plain(config, dataset, random_model(config, dataset, torch.float32, 0.05), rtol=1e-3, atol=1e-4)


def test_variants_differ_from_each_other():
    shapes = set()
    for variant in VARIANTS.values():
        config, dataset = setup([[1, 10]], SIZES, **{key: value for key, value in variant.items() if key != "model"})
        weights = config.model_class(config, dataset).state_dict()
        shapes.add((config["alignment"], *((name, value.shape) for name, value in weights.items())))
    assert len(shapes) == len(VARIANTS) == 10


@pytest.mark.parametrize("alignment", ["task", "timestamp"])
@given(histories, st.data())
def test_no_position_sees_its_target(alignment, rows, data):
    config, dataset = setup(rows, SIZES, alignment=alignment, n_layers=2)
    model, catalogue = random_model(config, dataset), dataset.catalogue
    place = data.draw(st.integers(1, len(rows[0]) - 1))
    span = catalogue.span(catalogue.item_domains[rows[0][place]])
    changed = [[*rows[0][:place], data.draw(st.integers(span.start, span.stop - 1)), *rows[0][place + 1 :]], *rows[1:]]
    before, after = (model(whole_batch(*setup(each, SIZES)), model.item_encoder()) for each in (rows, changed))
    torch.testing.assert_close(before[:place], after[:place])


@pytest.mark.parametrize("same_domain", [True, False])
@given(histories, st.integers(1, 4))
def test_coming_targets(same_domain, rows, count):
    config, dataset = setup(rows, SIZES)
    domain_of = dataset.catalogue.item_domains
    coming, real = whole_batch(config, dataset).coming_targets(count, same_domain)
    assert [items[kept].tolist() for items, kept in zip(coming, real, strict=True)] == [
        [item for item in row[t:] if not same_domain or domain_of[item] == domain_of[row[t]]][:count]
        for row in rows
        for t in range(1, len(row))
    ]


def test_abxiplus_smooths_the_table_and_weighs_the_coming_events():
    rows = [[1, 10, 2, 11, 3], [2, 10, 17]]
    settings = {"graph_layers": 1, "graph_weight": 0.5, "lookahead": 2, "lookahead_decay": 0.5, "recency_power": 1}
    config, dataset = setup(rows, SIZES, "ABXIPlus", ensemble_size=1, input_scale=3, temperature=2, **settings)
    model, batch = random_model(config, dataset).members[0], whole_batch(config, dataset)
    own, table = model.item_encoder.ids.weight, model.item_encoder()
    torch.testing.assert_close(table[10], own[10] + 0.5 * (own[1] + 2 * own[2] + own[17]) / 4)

    torch.manual_seed(1)
    negatives = drawn(model, batch)
    with patch.object(model.item_encoder, "forward", lambda: 3 * table):
        queries = PlainABXI(model).representations(batch)[padded(batch, batch.items) > 0]
    coming, ages = [[10, 11], [2, 3], [11], [3], [10], [17]], [4, 3, 2, 1, 2, 1]
    terms = [
        (0.5**k / age, -(table[[item, *rivals[rivals > 0].tolist()]] @ query / 2).log_softmax(0)[0])
        for query, rivals, items, age in zip(queries, negatives, coming, ages, strict=True)
        for k, item in enumerate(items)
    ]
    expected = sum(weight * loss for weight, loss in terms) / sum(weight for weight, _ in terms)
    torch.manual_seed(1)
    assert_same_gradients(model.calculate_loss(batch), expected, model.parameters(), rtol=1e-5, atol=1e-6)
