"""CA-CDSR and C2DSR, equation by equation, against dense loops."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_gradients, random_histories, random_model, setup, whole_batch
from reference import gru, sas_encoder

from recbole_cdsr.config.properties import PROPERTIES
from recbole_cdsr.model import item_alignment
from recbole_cdsr.model.item_alignment import SpectrumFilter, distinct_tokens, without_direction
from recbole_cdsr.storage import read_yaml

SIZES = [6, 5]
ROWS = random_histories(3, 7, SIZES, longest=7)
DOMAIN_OF = [None] + [0] * 6 + [1] * 5
FIRST = [1, 7]


def own(row, domain):
    return [item for item in row if DOMAIN_OF[item] == domain]


def dense_graph(rows, counted=False):
    graph = torch.zeros(12, 12)
    for row in rows:
        for earlier, later in pairwise(row):
            graph[earlier, later] = graph[earlier, later] * counted + 1
    return (graph / graph.sum(1, keepdim=True).clamp(min=1)).double()


def dense_graphs(counted=False):
    return dense_graph(ROWS, counted), dense_graph([own(row, domain) for row in ROWS for domain in (0, 1)], counted)


def prepared(model, sizes=SIZES, rows=ROWS, **settings):
    config, dataset = setup(
        rows, sizes, model, **{"graph_neighbours": "successors", "positions": "from_start", **settings}
    )
    return random_model(config, dataset), whole_batch(config, dataset)


def next_item_losses(model, merged_table, local_table, last=99):
    """Eq. 11 and 12, summed over each row's last positions."""

    def cross_entropy(state, item):
        logits = model.heads.item_vectors(DOMAIN_OF[item]) @ model.heads.queries(state)
        return -logits.log_softmax(0)[item - FIRST[DOMAIN_OF[item]]]

    single = cross = 0
    for row in ROWS:
        merged = sas_encoder(model.merged_encoder, merged_table[row[:-1]])
        for t in range(len(row) - 1)[-last:]:
            cross, domain = cross + cross_entropy(merged[t], row[t + 1]), DOMAIN_OF[row[t]]
            if later := own(row[t + 1 :], domain):
                local = sas_encoder(model.domain_encoders[domain], local_table[own(row[: t + 1], domain)])[-1]
                single = single + cross_entropy(local + merged[t], later[0])
    return single, cross


def light_gcn(table):
    return [(table + graph @ table + graph @ graph @ table) / 3 for graph in dense_graphs()]


def test_propagation():
    model, _ = prepared("CA-CDSR", graph_layers=2)
    table = model.item_encoder.ids.weight
    assert_same_gradients(
        torch.stack(model.input_tables()).sin().sum(), torch.stack(light_gcn(table)).sin().sum(), [table]
    )


def test_edge_drop_has_the_gradient_of_the_graph_that_it_used():
    model, _ = prepared("CA-CDSR")

    def dropped(table):
        torch.manual_seed(0)
        return model.alignment.merged_graph(table, 2, edge_dropout=0.5)

    assert torch.autograd.gradcheck(dropped, torch.randn(12, 2, dtype=torch.float64, requires_grad=True))


def test_next_item_losses_and_scores():
    model, batch = prepared("CA-CDSR", graph_layers=2, generation_weight=0, alignment_weight=0, anneal_epochs=10)
    model.start_epoch(4, 100)
    merged_table, local_table = light_gcn(model.item_encoder.ids.weight)
    row = ROWS[0][:-1]
    state = sas_encoder(model.merged_encoder, merged_table[row])[-1]
    state = state + sas_encoder(model.domain_encoders[0], local_table[own(row, 0)])[-1]
    torch.testing.assert_close(model.full_sort_predict(batch, 0)[0], model.heads.item_vectors(0) @ state)
    single, cross = next_item_losses(model, merged_table, local_table)
    expected = (0.8 * single + 0.2 * cross) / len(batch.items)
    assert_same_gradients(sum(model.calculate_loss(batch).values()), expected, model.parameters())


def test_contrastive_losses(monkeypatch):
    """With every draw fixed: ε is 1, and each domain's first four tokens are its items."""
    model, batch = prepared("CA-CDSR", graph_layers=2, generation_weight=0.3, alignment_weight=0.7, anneal_epochs=0)
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    monkeypatch.setattr(item_alignment, "distinct_tokens", lambda *_: torch.arange(4))

    def contrast(anchors, views):
        similarity = (F.cosine_similarity(anchors[:, None], views[None], dim=2) / 0.2).exp()
        return -(similarity.diag() / similarity.sum(1)).log().mean()

    merged, local = light_gcn(model.item_encoder.ids.weight)
    generation = alignment = 0
    for domain, noise in enumerate(model.alignment.noise):
        sequences = [sequence for row in ROWS if (sequence := own(row[:-1], domain))]
        items = [item for sequence in sequences for item in sequence][:4]
        states = torch.cat([gru(noise.encoder, local[sequence]) for sequence in sequences])[:4]  # Eq. 5
        views = local[items] + 0.1 * (noise.mean(states) + F.softplus(noise.spread(states)))  # Eq. 3 and 6
        v = merged[1:].T @ merged[1:] @ (model.alignment.filter.means[domain] + 1)
        filtered = merged - merged @ torch.outer(v, v) / (v @ v)  # Eq. 8
        generation, alignment = generation + contrast(local[items], views), alignment + contrast(filtered[items], views)
    terms = model.calculate_loss(batch)
    expected = 0.5 * 0.3 * generation + 0.5 * 0.7 * alignment
    assert_same_gradients(terms["generation"] + terms["alignment"], expected, model.parameters())


def test_the_filter_removes_one_direction_and_nothing_else():
    torch.manual_seed(0)
    table = torch.randn(30, 6)
    direction = SpectrumFilter(1, 6)(table)[0]
    filtered = without_direction(table, direction)
    others = torch.linalg.svd(direction[None].detach())[2][1:].T
    torch.testing.assert_close(filtered @ direction, torch.zeros(30))
    torch.testing.assert_close(filtered @ others, table @ others)


def test_gradients_reach_the_filter_and_the_noise_generator():
    model, batch = prepared("CA-CDSR")
    sum(model.calculate_loss(batch).values()).backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.alignment.parameters())
    assert model.alignment.filter.means.grad.abs().sum(1).all()


def test_contrasted_items_are_distinct():
    items = torch.tensor([5, 5, 7, 5, 9, 7])
    assert sorted(items[distinct_tokens(items, 9)].tolist()) == [5, 7, 9]
    assert len(items[distinct_tokens(items, 2)].unique()) == 2


@pytest.mark.parametrize(
    ("span", "epochs", "expected"),
    [(2, 4, [1, 0.75, 0.5, 0.5]), (50, 3, [1, 0.75, 0.5]), (0, 2, [0.5, 0.5]), (5, 1, [0.5])],
)
def test_annealing(span, epochs, expected):
    model, _ = prepared("CA-CDSR", anneal_epochs=span)
    assert [model.start_epoch(epoch, epochs) or model.eta for epoch in range(epochs)] == expected


def test_every_published_variant_has_its_own_finite_loss_on_three_domains():
    files = [
        read_yaml(PROPERTIES / "experiment" / f"CA-CDSR-{name}.yaml")
        for name in ("ablations", "backbones", "augmentations")
    ]
    variants = {tuple(variant.items())[1:] for file in files for variant in file["variants"].values()}
    found = set()
    for variant in variants:
        model, batch = prepared("CA-CDSR", [5, 4, 4], random_histories(0, 8, [5, 4, 4]), **dict(variant))
        model.start_epoch(1, 10)
        loss = sum(model.calculate_loss(batch).values())
        loss.backward()
        assert loss.isfinite()
        found.add(loss.item())
    assert len(found) == len(variants) == 13


def test_c2dsr_losses(monkeypatch):
    """The corrupting draw is fixed at each domain's first item."""
    model, batch = prepared("C2DSR", graph_layers=1, loss_positions=3, recommendation_weight=0.7)
    monkeypatch.setattr(torch, "randint_like", lambda items, low, high: torch.full_like(items, low))
    merged_table, local_table = (
        (table := part.ids.weight) + (table + graph @ table + part.smoothing.biases[0][part.smoothing.branches]) / 2
        for part, graph in zip((model.merged_items, model.local_items), dense_graphs(counted=True), strict=True)
    )
    infomax = 0
    for domain in (0, 1):
        terms = []
        for row in (row for row in ROWS if len(own(row, 0)) > 1 and len(own(row, 1)) > 1):
            summary = sas_encoder(model.domain_encoders[domain], local_table[own(row, domain)[:-1]]).mean(0)
            pooled = [t for t, item in enumerate(row) if DOMAIN_OF[item] != domain][:-1]
            corrupted = [FIRST[domain] if DOMAIN_OF[item] == domain else item for item in row]
            real, fake = (
                model.scorers[domain](summary)
                @ sas_encoder(model.merged_encoder, merged_table[each[:-1]])[pooled].mean(0)
                for each in (row, corrupted)
            )
            terms.append(-real.sigmoid().log() - (1 - fake.sigmoid()).log())
        infomax = infomax + torch.stack(terms).mean()
    expected = 0.7 * sum(next_item_losses(model, merged_table, local_table, last=3)) / (len(ROWS) * 3) + 0.3 * infomax
    assert_same_gradients(sum(model.calculate_loss(batch).values()), expected, model.parameters())
