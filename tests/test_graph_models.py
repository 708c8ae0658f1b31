"""CA-CDSR and C2DSR, equation by equation, against dense loops."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_gradients, random_histories, random_model, setup, whole_batch
from reference import gru, sas_encoder
from torch.utils._python_dispatch import TorchDispatchMode

from recbole_cdsr.config.properties import PROPERTIES
from recbole_cdsr.experiments.comparison.varying import unfolded
from recbole_cdsr.model import item_alignment
from recbole_cdsr.model.item_alignment import ManualFilter, SpectrumFilter, distinct_tokens
from recbole_cdsr.model.kernels import use_kernels
from recbole_cdsr.storage import read_yaml
from recbole_cdsr.training.gradients import Gradients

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
    directions = (adaptive := SpectrumFilter(1, 6))(table)[0]
    filtered = adaptive.filtered(table, directions)
    others = torch.linalg.svd(directions.detach())[2][1:].T
    torch.testing.assert_close(filtered @ directions[0], torch.zeros(30))
    torch.testing.assert_close(filtered @ others, table @ others)


@pytest.mark.parametrize("factors", [[0.5, 0], [1, 1, 0.25], [0.5] * 9])
def test_the_manual_filter_scales_the_largest_singular_values(factors):
    table, manual = torch.randn(30, 6, generator=torch.Generator().manual_seed(0)).double(), ManualFilter(2, factors)
    left, values, right = torch.linalg.svd(table, full_matrices=False)
    expected = left * values * torch.tensor([*factors, *[1] * 6][:6]) @ right
    torch.testing.assert_close(manual.filtered(table[:4], manual(table)[1]), expected[:4])


def test_summed_losses_count_each_position_and_each_contrasted_item(monkeypatch):
    monkeypatch.setattr(item_alignment, "distinct_tokens", lambda *_: torch.arange(4))
    (means, batch), (sums, _) = (prepared("CA-CDSR", loss_reduction=kind) for kind in ("mean", "sum"))
    means, sums = (torch.manual_seed(0) and model.calculate_loss(batch) for model in (means, sums))
    counts = {"single": len(batch.items), "cross": len(batch.items), "generation": 4, "alignment": 4}
    assert {name: (sums[name] / means[name]).item() for name in sums} == pytest.approx(counts)


@pytest.mark.parametrize("kernels", ["auto", "plain"])
@pytest.mark.parametrize("count", [3, 99])
@pytest.mark.parametrize("name", ["CA-CDSR", "C2DSR"])
def test_the_sampled_softmax_weighs_each_unseen_negative_as_its_share_of_the_domain(name, count, kernels, monkeypatch):
    model, batch = prepared(name, softmax="sampled", train_neg_sample_args={"sample_num": count, "shared_by": 4})
    draws, draw = [], type(batch).shared_negatives
    monkeypatch.setattr(type(batch), "shared_negatives", lambda *given: draws.append(draw(*given)) or draws[-1])
    states = torch.randn(len(batch.items), 8, dtype=torch.float64, requires_grad=True)
    with use_kernels(kernels):
        loss = model.heads.next_event_loss(states, batch)
    expected = 0
    for domain, drawn in enumerate(draws):
        for slot, place in zip(batch.aimed_at(domain), drawn.groups.places, strict=True):
            weights = (model.heads.item_vectors(domain) @ model.heads.queries(states[slot])).exp()
            items, seen = drawn.items[place // 4].tolist(), ROWS[batch.packing.rows[slot]]
            assert len(set(own(items, domain))) == min(count, SIZES[domain])
            rivals = sum(weights[item - FIRST[domain]] for item in items if item not in seen)
            wanted = weights[batch.targets[slot] - FIRST[domain]]
            expected = expected - (wanted / (wanted + rivals * SIZES[domain] / len(items))).log()
    assert_same_gradients(loss, expected, [states, *model.heads.parameters()], atol=1e-6, rtol=1e-6)


class Allocations(TorchDispatchMode):
    largest = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **(keywords or {}))
        if torch.is_tensor(result) and not operation._schema.returns[0].alias_info:
            self.largest = max(self.largest, result.numel())
        return result


@pytest.mark.parametrize("name", ["CA-CDSR", "C2DSR"])
def test_between_item_updates_a_step_makes_nothing_as_large_as_a_large_domain(name):
    config, dataset = setup(
        [[1, 30_000, 2, 30_001, 3], [4, 5, 30_002]], [29_999, 9], name, train_neg_sample_args={"sample_num": 9}
    )
    model, batch = config.model_class(config, dataset), whole_batch(config, dataset)
    assert [sampling is not None for sampling in model.heads.samplings] == [True, False]
    with Gradients(model, config.run_settings, torch.device("cpu")) as gradients:
        for is_first in (True, False):
            with Allocations() as made:
                gradients.add(batch, with_items=False)
            assert (made.largest >= 29_999) == is_first


def test_tables_that_are_held_pass_on_the_gradients_of_all_their_steps(monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    monkeypatch.setattr(item_alignment, "distinct_tokens", lambda *_: torch.arange(4))
    config, dataset = setup(ROWS, SIZES, "CA-CDSR", backbone="sasrec")
    model, batch = random_model(config, dataset), whole_batch(config, dataset)
    expected = torch.autograd.grad(2 * sum(model.calculate_loss(batch).values()), [*model.parameters()])
    with Gradients(model, config.run_settings, torch.device("cpu")) as gradients:
        gradients.add(batch, with_items=False)
        gradients.add(batch, with_items=True)
        torch.testing.assert_close([parameter.grad for parameter in model.parameters()], expected)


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
        for name in ("ablations", "backbones", "augmentations", "spectrum")
    ]
    variants = {str(variant): variant for file in files for variant in unfolded(file["variants"])[0].values()}
    variants = [variant for variant in variants.values() if variant.pop("model") == "CA-CDSR"]
    found = set()
    for variant in variants:
        model, batch = prepared("CA-CDSR", [5, 4, 4], random_histories(0, 8, [5, 4, 4]), **variant)
        model.start_epoch(1, 10)
        loss = sum(model.calculate_loss(batch).values())
        loss.backward()
        assert loss.isfinite()
        found.add(loss.item())
    assert len(found) == len(variants) == 21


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
