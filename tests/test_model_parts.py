"""The item encoder and the ensemble, which go with any model."""

import pytest
import torch
from helpers import random_histories, random_model, setup, whole_batch
from reference import OUR_MODELS

from recbole_cdsr import CDSRError
from recbole_cdsr.model.ensemble import Ensemble
from recbole_cdsr.model.graph import Graph
from recbole_cdsr.model.item_encoder import item_weights
from recbole_cdsr.model.recommenders.abxiplus import SmoothedABXI
from recbole_cdsr.model.registry import find_model

SIZES = [9, 7]
ROWS = random_histories(0, 6, SIZES, 6)


def ensemble_of(member):
    return type("Several", (Ensemble,), {"Member": find_model(member)})


def total(loss):
    return sum(loss.values()) if isinstance(loss, dict) else loss


@pytest.mark.parametrize("name", OUR_MODELS)
def test_the_item_weights_are_those_that_grow_with_the_catalogue(name):
    small, large = (random_model(*setup(ROWS, sizes, name)) for sizes in (SIZES, [10, 9]))
    weights, spans = large.state_dict(), item_weights(large)
    assert spans.keys() == {key for key, value in small.state_dict().items() if value.shape != weights[key].shape}
    for key, span in spans.items():
        assert span in (slice(0, 20), slice(1, 11), slice(11, 20)) and len(weights[key]) == span.stop - span.start


@pytest.mark.parametrize("member", [SmoothedABXI, "CA-CDSR", "Tri-CDR"])
def test_an_ensemble_averages_members_that_train_as_if_alone(member):
    config, dataset = setup(ROWS, SIZES, ensemble_of(member), ensemble_size=3)
    ensemble, batch = random_model(config, dataset), whole_batch(config, dataset)
    alone = [random_model(*setup(ROWS, SIZES, member)) for _ in range(3)]
    for model, part in zip(alone, ensemble.members, strict=True):
        model.load_state_dict(part.state_dict())
    scores = torch.stack([model.full_sort_predict(batch, 1) for model in alone])
    assert scores.std(0).min() > 0
    torch.testing.assert_close(ensemble.full_sort_predict(batch, 1), scores.mean(0))

    for models in ([ensemble], alone):
        torch.manual_seed(1)
        for model in models:
            model.start_epoch(0, 30)
            total(model.calculate_loss(batch)).backward()
    gradients = [parameter.grad for model in alone for parameter in model.parameters()]
    torch.testing.assert_close([parameter.grad for parameter in ensemble.parameters()], gradients)
    assert ensemble.pretraining_epochs(30) == alone[0].pretraining_epochs(30)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"shared_encoder": False, "n_heads": 4, "domain_rank": "proj"},
        {"domain_rank": 0, "invariant_rank": 0, "domain_projectors": False, "invariant_projector": False},
    ],
)
@torch.no_grad()
def test_merged_members_give_their_own_queries(settings, monkeypatch):
    config, dataset = setup(ROWS, SIZES, "ABXIPlus", ensemble_size=3, **settings)
    ensemble, batch = random_model(config, dataset), whole_batch(config, dataset)
    for _ in range(2):
        expected = [
            torch.cat([member.query_vectors(batch, domain) for member in ensemble.members], 1) for domain in (0, 1)
        ]
        with monkeypatch.context() as patch:
            patch.delattr(torch.nn.LayerNorm, "forward")  # so no member can answer by itself
            torch.testing.assert_close([3 * ensemble.query_vectors(batch, domain) for domain in (0, 1)], expected)
        ensemble.load_state_dict(random_model(config, dataset, spread=0.5).state_dict())


def test_members_share_their_graphs_and_other_models_do_not():
    config, dataset = setup(ROWS, SIZES, ensemble_of("CA-CDSR"))
    models = torch.nn.ModuleList(random_model(config, dataset) for _ in range(2))
    assert sum(isinstance(part, Graph) for part in models.modules()) == 2 * 2


def test_an_ensemble_has_the_defaults_and_the_limits_of_its_member():
    several, plus = (setup(ROWS, SIZES, model)[0] for model in (ensemble_of(SmoothedABXI), "ABXIPlus"))
    assert several.settings == plus.settings | {"ensemble_size": 3}
    with pytest.raises(CDSRError, match="Several takes exactly 2 domains"):
        ensemble_of("PiNet").check(several, ["a", "b", "c"])
