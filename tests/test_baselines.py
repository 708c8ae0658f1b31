from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import random_histories, random_model, setup, tables_of, whole_batch
from reference import OUR_MODELS, gru, sas_encoder

from recbole_cdsr import CDSRError, train
from recbole_cdsr.datasets import atomic
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.model.recommenders.tricdr import symmetric_info_nce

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

    for target, found in model(batch, dict.fromkeys((0, 1), torch.arange(len(batch.items)))).items():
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


def test_tricdr_is_not_validated_while_it_pretrains(quick):
    history = train("Tri-CDR", "planted", **quick, pretrain_share=0.5, loss_type="pair")["history"]
    assert [(list(epoch["losses"]), "score" in epoch) for epoch in history] == [
        (["pretraining"], False),
        (["next_item", "contrast", "triplet"], True),
    ]


@pytest.mark.parametrize("name", OUR_MODELS)
def test_own_domain_history_hides_the_other_domain(name):
    config, dataset = setup([[1, 7, 2, 8], [1, 9, 10, 2], [7, 8]], SIZES, name, history="own_domain")
    model = random_model(config, dataset, torch.float32)
    loss = model.calculate_loss(whole_batch(config, dataset))
    assert (sum(loss.values()) if isinstance(loss, dict) else loss).isfinite()
    scores, usable = Scorer(config, dataset, model).scores(dataset.sequences, 0, exclude_seen=False)
    torch.testing.assert_close(scores[0], scores[1])
    assert usable.tolist() == [True, True, False]


@pytest.mark.parametrize("name", ["C2DSR", "PiNet", "Tri-CDR"])
def test_a_two_domain_model_refuses_three_before_training(name):
    atomic.write(tables_of([[1, 3, 5, 2, 4]], [2, 2, 2]), Path("dataset_atomic/three"))
    with pytest.raises(CDSRError, match="exactly 2 domains"):
        train(name, "three")
    assert not Path("runs").exists()
