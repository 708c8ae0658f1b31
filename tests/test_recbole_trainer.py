"""Our models in RecBole's hands."""

import inspect
from pathlib import Path

import pytest
import torch
from helpers import random_histories, tables_of
from recbole.trainer import Trainer
from recbole_style import Last

from recbole_cdsr import (
    CDSRConfig,
    CDSRError,
    create_dataset,
    data_preparation,
    get_model,
    get_trainer,
    run_recbole_cdsr,
)
from recbole_cdsr.config.settings import METRICS, RANK_METRICS
from recbole_cdsr.datasets import atomic
from recbole_cdsr.training.trainer import CDSRTrainer

pytestmark = pytest.mark.filterwarnings("ignore:`torch.cuda.amp.GradScaler")
IN_TIME = {"eval_args.split": {"TS": ["1970-01-01 00:00:02", "1970-01-01 00:00:04"]}}


def prepared(model, dataset, **settings):
    config = CDSRConfig(model=model, dataset=dataset, config_file_list=None, config_dict=settings)
    train_data, valid_data, test_data = data_preparation(config, create_dataset(config))
    torch.manual_seed(0)
    return config, get_model(config["model"])(config, train_data.dataset), train_data, valid_data, test_data


@pytest.fixture
def repeats():
    """Some targets repeat an item, and some items have no training event."""
    rows = random_histories(0, 40, [40, 50], 9)
    rows = [row + row[:1] * (index % 4 == 0) for index, row in enumerate(rows)]
    atomic.write(tables_of(rows, [40, 50]), Path("dataset_atomic/repeats"))
    return {"epochs": 1, "exclude_seen": True, "use_gpu": False, "topk": [1, 5]}


def assert_both_trainers_agree(config, model, test_data):
    stock = Trainer(config, model)
    stock.eval_collector.data_collect(config.model_class.train_loader(config, test_data.dataset.learned))
    theirs = stock.evaluate(test_data, load_best_model=False)
    ours = CDSRTrainer(config, model).evaluate(test_data, load_best_model=False)
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=1e-6)
    return ours


@pytest.mark.parametrize("name", ["ABXI", "CA-CDSR"])
def test_recboles_trainer_fits_our_model_and_gets_our_metrics(name, quick):
    config, model, train_data, valid_data, test_data = prepared(name, "planted", **quick, metrics=list(METRICS))
    before = assert_both_trainers_agree(config, model, test_data)
    score, result = Trainer(config, model).fit(train_data, valid_data)
    assert score == result["mrr@10"] and len(list(Path("saved").iterdir())) == 1
    assert assert_both_trainers_agree(config, model, test_data)["mrr"] > 1.5 * before["mrr"]


@pytest.mark.parametrize("protocol", [{}, {"eval_args.mode": "uni9"}, IN_TIME, {"history": "own_domain"}])
def test_the_trainers_agree_under_every_protocol(protocol, repeats):
    # Which of several tied items make a list is left open.
    metrics = [*RANK_METRICS, "GAUC"] + ["AveragePopularity"] * (protocol == IN_TIME)
    config, model, *_, test_data = prepared("SASRec", "repeats", **repeats, **protocol, metrics=metrics)
    assert_both_trainers_agree(config, model, test_data)
    config["metrics"] = [*RANK_METRICS, "GAUC"]
    model.item_vectors = lambda domain: torch.zeros(model.catalogue.sizes[domain], 64)
    assert assert_both_trainers_agree(config, model.train(), test_data)["hit@1"] < 0.05


def test_a_bare_class_works_in_both_trainers(repeats):
    config, wrapped, train_data, valid_data, test_data = prepared(Last, "repeats", **repeats, width=8)
    model = Last(config, train_data.dataset)
    for trainer in (Trainer, CDSRTrainer):
        before = model.items.weight.clone()
        trainer(config, model).fit(train_data, valid_data, saved=False)
        assert not torch.equal(model.items.weight, before)
    assert_both_trainers_agree(config, wrapped, test_data)
    with torch.no_grad():  # RecBole's Trainer cannot know that these come last
        model.items.weight[test_data.dataset.popularity == 0] = 0
    assert_both_trainers_agree(config, model, test_data)

    config, _, train_data, _, test_data = prepared(Last, "repeats", **repeats, **IN_TIME, width=8)
    with pytest.raises(CDSRError, match="get_model"):
        Trainer(config, Last(config, train_data.dataset)).evaluate(test_data, load_best_model=False)


@pytest.mark.parametrize("method", ["__init__", "fit", "evaluate", "_train_epoch", "resume_checkpoint"])
def test_our_trainer_has_its_parents_signatures(method):
    ours, theirs = (inspect.signature(getattr(kind, method)).parameters.values() for kind in (CDSRTrainer, Trainer))
    assert [(each.name, each.default) for each in ours] == [(each.name, each.default) for each in theirs]


def test_our_trainer_answers_in_recboles_forms_and_writes_only_where_it_is_told(quick):
    config, model, train_data, valid_data, test_data = prepared("SASRec", "planted", **quick, metric_decimal_place=4)
    config["epochs"], config["eval_step"], calls = 3, 2, []
    trainer = get_trainer(config["MODEL_TYPE"], config["model"])(config, model)
    with pytest.raises(CDSRError, match="no best model"):
        trainer.evaluate(test_data)
    trainer.saved_model_file = "mine.pt"
    score, result = trainer.fit(train_data, valid_data, callback_fn=lambda *call: calls.append(call))
    assert [epoch for epoch, _ in calls] == [1, 2] and score == max(score for _, score in calls)
    assert score == pytest.approx((result["books/mrr"] + result["films/mrr"]) / 2, abs=1e-4)
    assert result == trainer.evaluate(valid_data) and result["ndcg@10"] == round(result["ndcg@10"], 4)
    fresh = CDSRTrainer(config, get_model("SASRec")(config, train_data.dataset))
    assert fresh.evaluate(valid_data, model_file="mine.pt") == result
    assert [path.name for path in Path().iterdir()] == ["mine.pt"]


@pytest.mark.parametrize("saved", [True, False])
def test_run_recbole_cdsr_gives_run_recboles_keys(saved, quick):
    result = run_recbole_cdsr(model="Pop", dataset="planted", config_file_list=None, config_dict=quick, saved=saved)
    pooled = sum(own["hit@10"] * own["targets"] for own in result["test"].values()) / 300
    assert result["test_result"]["hit@10"] == pytest.approx(pooled) and result["best_valid_score"] > 0
    assert Path("runs").exists() == saved
