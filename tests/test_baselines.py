from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_gradients, random_histories, random_model, scores_of, setup, tables_of, whole_batch
from reference import OUR_MODELS, affine, attention, gru, sas_encoder

from recbole_cdsr import CDSRError, train
from recbole_cdsr.data.batch import Histories
from recbole_cdsr.datasets import atomic
from recbole_cdsr.model.contrast import supervised_contrast
from recbole_cdsr.model.families.single_target import before_event_of
from recbole_cdsr.model.recommenders.mgcl import SequenceView, shuffled_contrast
from recbole_cdsr.model.recommenders.tricdr import symmetric_info_nce
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.training.update import check_updatable

SIZES = [6, 5]
ROWS = random_histories(5, 5, SIZES, longest=7)


def own(row, domain):
    return [item for item in row if (item > 6) == domain]


def prefixes():
    return [row[:end] for row in ROWS for end in range(1, len(row))]


def test_pinet_equals_a_walk_over_each_prefix():
    config, dataset = setup(ROWS, SIZES, "PiNet")
    model, batch, zero = random_model(config, dataset), whole_batch(config, dataset), torch.zeros(8).double()

    def last_state(row, domain):
        return (
            gru(model.encoders[domain], model.item_encoder.ids.weight[own(row, domain)])[-1]
            if own(row, domain)
            else zero
        )

    def plain(row, target):
        part, state, states = model.filters[target], zero, []
        for t in (t for t, item in enumerate(row) if (item > 6) != target):
            shared = part.from_source(last_state(row[: t + 1], 1 - target)) + part.from_state(state)
            outcomes = []
            for member in part.from_member(part.members):
                gate = ((shared + member)[:8] + part.from_target(last_state(row[:t], target))).sigmoid()
                outcomes.append(gate * state + (1 - gate) * (shared + member)[8:].tanh())
            states.append(state := torch.stack(outcomes).mean(0))
        return torch.cat(
            [gru(model.transfers[target], torch.stack(states))[-1] if states else zero, last_state(row, target)]
        )

    for target, found in model(
        batch, model.item_encoder(), dict.fromkeys((0, 1), torch.arange(len(batch.items)))
    ).items():
        torch.testing.assert_close(found, torch.stack([plain(row, target) for row in prefixes()]))


def test_tricdr_equals_attention_over_each_prefix():
    config, dataset = setup(ROWS, SIZES, "Tri-CDR", positions="from_start")
    model, batch = random_model(config, dataset), whole_batch(config, dataset)

    def plain(tower, row):
        sequences = row, own(row, 1 - tower.target), own(row, tower.target)
        tables = tower.merged_items, tower.local_items, tower.local_items
        parts = zip(tower.encoders, tables, sequences, strict=True)
        states = [sas_encoder(encoder, table.ids.weight[items]) if items else [] for encoder, table, items in parts]
        zero, mlp, views = torch.zeros(8).double(), tower.attention, []
        q, g = states[2][-1] if len(states[2]) else zero, states[0].mean(0)
        for rows in states:
            scores = [
                mlp.rest(mlp.from_row(h) + mlp.from_product(h * q) + mlp.from_query(torch.cat([q, g]))) for h in rows
            ]
            views.append(torch.cat(scores).softmax(0) @ rows if scores else zero)
        return F.normalize(tower.fuse(torch.cat(views)), dim=0)

    for tower in model.towers:
        expected = torch.stack([plain(tower, row) for row in prefixes()])
        torch.testing.assert_close(tower(batch, tower.tables(), torch.arange(len(batch.items)))[0], expected)


def test_symmetric_contrast():
    views = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))
    similarity = (F.cosine_similarity(views[:, None], views[None], dim=2) / 0.1).exp().fill_diagonal_(0)
    expected = torch.stack([-(similarity[i, (i + 3) % 6] / similarity[i].sum()).log() for i in range(6)]).mean()
    torch.testing.assert_close(symmetric_info_nce(views[:3], views[3:]), expected)


# With repeated items and steps, and with users of either domain alone.
REPEATING = [*ROWS, [1, 7, 2, 1, 8, 2, 7, 1, 1, 3, 8, 1, 7], [9, 8, 9]]
ZERO = torch.zeros(8).double()


def states_of(encoder, table, items):
    return sas_encoder(encoder, table[items]) if items else table[:0]


def newest(states):
    return states[-1] if len(states) else ZERO


def attended(query, states):
    return (states @ query / 8**0.5).softmax(0) @ states


def plain_cdsasrec(tower, row, _):
    table = tower.item_encoder()

    def summary(end):
        return newest(states_of(tower.source_encoder, table, own(row[:end], tower.source)))

    if not (places := [t for t, item in enumerate(row) if (item > 6) == tower.target]):
        return summary(len(row))
    inputs = [table[row[t]] + summary(end) / 8**0.5 for t, end in pairwise([*places, len(row)])]
    return sas_encoder(tower.target_encoder, torch.stack(inputs))[-1]


def plain_cdasr(tower, row, _):
    table = tower.item_encoder()
    h = newest(states_of(tower.target_encoder, table, own(row, tower.target)))
    c = attended(tower.query(h), states_of(tower.source_encoder, table, own(row, tower.source)))
    return tower.norm(h + tower.fuse(torch.cat([h, c])))


def plain_mgcl(tower, row, dataset):
    table, bought = tower.item_encoder(), torch.zeros(len(dataset.train), 12).double()
    bought[dataset.train.rows, dataset.train.items] = 1
    bought = bought / (bought.sum(0).clamp(min=1) * bought.sum(1, keepdim=True)).sqrt()
    layers = [(torch.zeros(len(bought), 8).double(), table.detach())]
    for _ in range(3):
        layers.append((bought @ layers[-1][1], bought.T @ layers[-1][0]))
    g, table = torch.stack([items for _, items in layers]).mean(0) * 8**0.5, table * 8**0.5

    def vector(side, items):
        view, edges, item = tower.sequence_views[side], set(pairwise(items)), items[-1]
        ends = [a for a, b in edges if b == item], [b for a, b in edges if a == item]
        parts = zip((view.incoming, view.outgoing), ends, strict=True)
        s = view.cell(torch.cat([layer(table[near]).mean(0) if near else ZERO for layer, near in parts]), table[item])
        weights = tower.gates[side](torch.cat([g[item], s])).softmax(0)
        return tower.input_norms[side](weights[0] * g[item] + weights[1] * s) / 8**0.5

    def inputs(side, items):
        return torch.stack([vector(side, items[: t + 1]) for t in range(len(items))])

    targets, h_source = own(row, tower.target), ZERO
    while targets and tower.settings.source_until == "target_item" and not own(row[-1:], tower.target):
        row = row[:-1]
    if sources := own(row, tower.source):
        x = context = (inputs(0, sources) * 8**0.5 + tower.target_encoder.position_embedding.weight[: len(sources)])[
            None
        ]
        for block in tower.source_encoder.blocks:
            q = block.query_norm(x)
            y = block.norm(q + attention(block.attention, q, context, torch.ones(1, len(sources), dtype=bool)))
            x = y + block.feed_forward(y)
        h_source = x[0, -1]
    h_target = sas_encoder(tower.target_encoder, inputs(1, targets))[-1] if targets else ZERO
    return tower.fuse(torch.cat([h_target, tower.source_output(h_source)]))


@pytest.mark.parametrize(
    ("name", "plain", "settings"),
    [
        ("CD-SASRec", plain_cdsasrec, {}),
        ("CD-ASR", plain_cdasr, {}),
        ("MGCL", plain_mgcl, {"source_until": "target_item", "n_layers": 2}),
        ("MGCL", plain_mgcl, {"source_until": "request"}),
    ],
)
def test_a_tower_equals_its_equations_on_each_prefix_alone(name, plain, settings):
    config, dataset = setup(REPEATING, SIZES, name, positions="from_start", **settings)
    model, batch = random_model(config, dataset), whole_batch(config, dataset)
    histories = [row[:end] for row in REPEATING for end in range(1, len(row))]
    for tower in model.towers:
        positions = before_event_of(batch, tower.target).nonzero()[:, 0]
        assert tower.slots(batch).tolist() == batch.aimed_at(tower.target).tolist()
        found = tower(batch, tower.tables(), positions)
        expected = torch.stack([plain(tower, histories[position], dataset) for position in positions])
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)  # the graph's weights have 32 bits


def test_a_tower_trains_once_on_a_target_that_views_of_the_source_precede():
    config, dataset = setup([[1, 7, 8, 2]], SIZES, "CD-SASRec")
    batch = replace(whole_batch(config, dataset), targets=torch.tensor([2] * 3), target_domains=torch.tensor([0] * 3))
    assert random_model(config, dataset).towers[0].slots(batch).tolist() == [2]


def test_mgcl_renews_its_global_view_once_an_epoch():
    model = random_model(*setup(ROWS, SIZES, "MGCL"), torch.float32).train()
    tower = model.towers[0]
    before = tower.tables()[1]
    tower.item_encoder.ids.weight.data *= 2
    assert torch.equal(tower.tables()[1], before)
    for mode in (True, False):
        torch.testing.assert_close(model.train(mode).towers[0].tables()[1], 2 * before)


def test_mgcl_starts_with_sequence_views_that_are_the_items_own_vectors():
    config, dataset = setup(REPEATING, SIZES, "MGCL")
    batch, view = whole_batch(config, dataset), SequenceView(32)
    vectors = torch.randn(len(batch.items), 32, generator=torch.Generator().manual_seed(0))
    assert F.cosine_similarity(view(vectors, batch.items, batch.packing), vectors).min() > 0.99


def test_shuffled_contrast():
    x, y = torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0))
    torch.manual_seed(0)
    expected = -((x * y).sum(1).sigmoid().log() + (1 - (x * y[torch.randperm(5)]).sum(1).sigmoid()).log()).mean()
    torch.manual_seed(0)
    torch.testing.assert_close(shuffled_contrast(x, y), expected)


def test_supervised_contrast_skips_vectors_without_a_positive():
    vectors = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))
    similarity = (F.cosine_similarity(vectors[:, None], vectors[None], dim=2) / 0.2).exp().fill_diagonal_(0)
    losses = -(similarity / similarity.sum(1, keepdim=True)).log()
    expected = (losses[0, [2, 3]].mean() + losses[2, [0, 3]].mean() + losses[3, [0, 2]].mean()) / 3
    torch.testing.assert_close(supervised_contrast(vectors, torch.tensor([7, 1, 7, 7, 2]), 0.2), expected)
    assert supervised_contrast(vectors[:1], torch.tensor([7]), 0.2) == 0


def with_fixed_negatives(monkeypatch):
    """Each domain's first two items."""

    def negatives(batch, count, slots=slice(None), domains=None):
        return torch.tensor([[1, 2], [7, 8]])[batch.target_domains[slots]]

    monkeypatch.setattr("recbole_cdsr.data.batch.TrainBatch.negatives", negatives)
    return {"train_neg_sample_args": {"sample_num": 2, "shared_by": 1}}


def test_dream_equals_its_equations_on_each_prefix_alone(monkeypatch):
    rows, settings = [*ROWS, [4, 9, 3]], {"positions": "from_start", "focal_power": 2, "temperature": 1}
    config, dataset = setup(rows, SIZES, "DREAM", **settings, **with_fixed_negatives(monkeypatch))
    model, batch = random_model(config, dataset), whole_batch(config, dataset)
    table = model.item_encoder()

    def parts(row):
        merged = states_of(model.merged_encoder, table, row)[-1]
        local = [states_of(encoder, table, own(row, domain)) for domain, encoder in enumerate(model.domain_encoders)]
        pairs = zip(model.extractions, local, strict=True)
        return model.norm(merged + sum(e.value(attended(e.query(merged), h.detach())) for e, h in pairs)), local

    def query(row, domain):
        shared, local = parts(row)
        return shared + newest(local[domain])

    def focal(vector, target):
        p = (table[[target, *([7, 8] if target > 6 else [1, 2])]] @ vector).softmax(0)[0]
        return -((1 - p) ** 2) * p.log()

    total, finals = 0, [{}, {}]
    for user, row in enumerate(rows):
        for t, item in enumerate(row[:-1]):
            total = total + focal(parts(row[: t + 1])[0], row[t + 1]) / len(batch.items)
            if later := own(row[t + 1 :], item > 6):
                vector = query(row[: t + 1], int(item > 6))
                finals[item > 6][user] = vector, later[0]
                total = total + focal(vector, later[0]) / len(batch.items)
    for vectors, labels in (zip(*each.values(), strict=True) for each in finals):
        contrast = supervised_contrast(torch.stack(vectors), torch.tensor(labels), config["contrast_temperature"])
        total = total + config["contrast_weight"] * contrast
    terms = model.calculate_loss(batch)
    assert terms["contrast"] > 0
    assert_same_gradients(sum(terms.values()), total, model.parameters())
    torch.testing.assert_close(model.query_vectors(batch, 1), torch.stack([query(row[:-1], 1) for row in rows]))


@pytest.mark.parametrize("hidden", [[5], [6, 4, 3]])
@pytest.mark.parametrize("name", ["NCF", "CoNet"])
def test_a_pair_network_equals_its_towers(name, hidden, monkeypatch):
    monkeypatch.setattr("recbole_cdsr.model.families.pair_network._PAIRS_PER_CHUNK", 5 if len(hidden) > 1 else 13)
    config, dataset = setup(ROWS, SIZES, name, mlp_hidden_size=hidden, **with_fixed_negatives(monkeypatch))
    model, batch = random_model(config, dataset), whole_batch(config, dataset)

    def score(user, item):
        vectors, domain = (model.users.weight[user + 1], model.item_encoder()[item]), int(item > 6)
        x = [torch.cat([each.view(-1, 8)[tower if name == "CoNet" else 0] for each in vectors]) for tower in (0, 1)]
        crossed = name == "CoNet" and own(ROWS[user], 0) and own(ROWS[user], 1)
        for n in range(len(hidden)):
            x = [(model.networks[t][n](x[t]) + (model.cross[n](x[1 - t]) if crossed else 0)).relu() for t in (0, 1)]
        return affine(model.networks[domain][-1], x[domain])[0]

    expected = sum(config["reg_weight"] * layer.weight.norm() for layer in getattr(model, "cross", []))
    for domain, items in enumerate((range(1, 7), range(7, 12))):
        scores = torch.stack([torch.stack([score(user, item) for item in items]) for user in range(len(ROWS))])
        torch.testing.assert_close(
            model.full_sort_predict(Histories.of(dataset.train, dataset.catalogue), domain), scores
        )
        rows = [scores[u, [item - items[0], 0, 1]] for u, row in enumerate(ROWS) for item in own(row[1:], domain)]
        labels = torch.tensor([[1.0, 0, 0]] * len(rows)).double()
        expected = expected + F.binary_cross_entropy_with_logits(torch.stack(rows), labels)
    assert_same_gradients(sum(model.calculate_loss(batch).values()), expected, model.parameters())


def test_a_model_of_user_ids_refuses_what_it_cannot_do(quick):
    with pytest.raises(CDSRError, match="own_domain cannot hold for NCF"):
        train("NCF", "planted", **quick, history="own_domain")
    with pytest.raises(CDSRError, match="cannot be updated: it has weights for each user"):
        check_updatable(random_model(*setup(ROWS, SIZES, "CoNet")))


def test_tricdr_is_not_validated_while_it_pretrains(quick):
    history = train("Tri-CDR", "planted", **quick, pretrain_share=0.5, loss_type="pair")["history"]
    assert [(list(epoch["losses"]), "score" in epoch) for epoch in history] == [
        (["pretraining"], False),
        (["next_item", "contrast", "triplet"], True),
    ]


@pytest.mark.parametrize("name", [name for name in OUR_MODELS if name not in ("NCF", "CoNet")])
def test_own_domain_history_hides_the_other_domain(name):
    config, dataset = setup([[1, 7, 2, 8], [1, 9, 10, 2], [7, 8]], SIZES, name, history="own_domain")
    model = random_model(config, dataset, torch.float32)
    loss = model.calculate_loss(whole_batch(config, dataset))
    assert (sum(loss.values()) if isinstance(loss, dict) else loss).isfinite()
    scores, usable = scores_of(Pipeline(config, dataset, model), dataset.sequences, 0, exclude_seen=False)
    torch.testing.assert_close(scores[0], scores[1])
    assert usable.tolist() == [True, True, False]


@pytest.mark.parametrize("name", ["C2DSR", "PiNet", "Tri-CDR", "CD-SASRec", "CD-ASR", "MGCL", "CoNet"])
def test_a_two_domain_model_refuses_three_before_training(name):
    atomic.write(tables_of([[1, 3, 5, 2, 4]], [2, 2, 2]), Path("dataset_atomic/three"))
    with pytest.raises(CDSRError, match="exactly 2 domains"):
        train(name, "three")
    assert not Path("runs").exists()
