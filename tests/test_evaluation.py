import logging

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import cli, random_histories, setup
from hypothesis import given
from hypothesis import strategies as st
from recbole.evaluator import Evaluator
from recbole.evaluator.collector import DataStruct

from recbole_cdsr import CDSRError, CDSRModel, evaluate
from recbole_cdsr.evaluation import metrics
from recbole_cdsr.evaluation.metrics import DomainEvaluator, per_target
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.runs.results import evaluate_splits

METRICS = {"metrics": ["Hit", "Recall", "NDCG", "MRR"], "topk": [1, 3, 10], "metric_decimal_place": 15}


class Fixed(CDSRModel):
    """The same scores for everyone."""

    def full_sort_predict(self, histories, domain):
        self.encoded += len(histories)
        return self.scores[self.catalogue.span(domain)].expand(len(histories), -1)


def on_test(rows, sizes, scores, **settings):
    """Each item also gets a user who only trains on it."""
    config, dataset = setup(
        [*rows, *([item + 1] for item in range(sum(sizes)))],
        sizes,
        Fixed,
        **{"eval_args.split": "leave_one_out", **settings},
    )
    model = Fixed(config, dataset)
    model.scores, model.encoded = torch.tensor([0.0, *scores]), 0
    evaluation = evaluate_splits(Scorer(config, dataset, model))[1]
    return evaluation.ranks.tolist(), evaluation.metrics, model


@given(st.lists(st.integers(1, 15), min_size=1, max_size=30))
def test_metrics_match_recboles_own(ranks):
    ranks, data = np.array(ranks, dtype=float), DataStruct()
    data.set("rec.topk", torch.tensor([[int(rank == place) for place in range(1, 11)] + [1] for rank in ranks]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "_FLAGS_PER_CHUNK", 70)
        ours = DomainEvaluator(METRICS).from_ranks(ranks)
        patch.setattr(np, "float", float, raising=False)
        expected = {"mrr": np.mean(1 / ranks), **Evaluator(METRICS).evaluate(data)}
    assert ours == pytest.approx(expected)
    assert {name: per_target(name, ranks).mean() for name in ours} == pytest.approx(expected)


def test_each_domain_has_its_own_mean_and_one_without_targets_has_none():
    found = DomainEvaluator(METRICS).per_domain(np.array([1.0, 2, 4]), np.array([0, 0, 1]), ["a", "b", "c"], {})
    assert [(domain["mrr"], domain["targets"]) for domain in found.values()] == [(0.75, 2), (0.25, 1), (None, 0)]


def test_a_domain_without_targets_prints_as_not_available(capsys):
    log = pd.DataFrame({"user": "u", "item": list("wxyz"), "domain": list("baaa"), "time": range(4)})
    log.to_csv("log.csv")
    assert cli("build", "tiny", "--log", "log.csv") == cli("train", "--model=ABXI", "--dataset=tiny", "--epochs=1") == 0
    assert ["MRR", "n/a", "n/a"] in [line.split()[::2] for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(("exclude_seen", "rank"), [(True, 1), (False, 3)])
def test_seen_items(exclude_seen, rank):
    assert on_test([[1, 2, 3]], [4, 1], [9, 8, 7, 1, 0], exclude_seen=exclude_seen)[0] == [rank]


@pytest.mark.parametrize("mode", ["full", "uni2"])
def test_a_repeated_target_is_a_counted_miss_when_seen_items_are_excluded(mode):
    ranks, found, _ = on_test([[1, 2, 1]], [4, 1], [9, 8, 7, 1, 0], **{"eval_args.mode": mode})
    assert (ranks, found["a"]["repeated_misses"], found["a"]["mrr"], found["a"]["hit@10"]) == ([np.inf], 1, 0, 0)


@pytest.mark.parametrize(("mode", "rank"), [("full", 18), ("uni9", 10)])
def test_ties_never_favour_the_target(mode, rank):
    assert on_test([[2, 3, 1]], [20, 1], [0.5] * 21, **{"eval_args.mode": mode})[0] == [rank]


def test_nan_scores_are_an_error():
    with pytest.raises(CDSRError, match="NaN"):
        on_test([[1, 2, 3]], [4, 1], [1, 2, 3, np.nan, 0])


def test_more_negatives_than_items_ends_and_says_so(caplog):
    with caplog.at_level(logging.WARNING):
        ranks, found, _ = on_test([[1, 2, 3]], [3, 1], [3, 2, 1, 0], **{"eval_args.mode": "uni999"})
    assert (ranks, found["a"]["short_of_negatives"]) == ([1], 1)
    assert "fewer than the negatives asked" in caplog.text


def test_each_history_is_encoded_once_whatever_the_batch_size():
    rows, scores = [row for row in random_histories(0, 80, [60, 60]) if len(row) > 2], np.sin(np.arange(120.0))
    (ranks, _, model), (again, _, _) = (
        on_test(rows, [60, 60], scores, eval_batch_size=size, **{"eval_args.mode": "uni20"}) for size in (512, 7)
    )
    assert ranks == again and model.encoded == 2 * len(rows)


def test_rescoring_changes_nothing_in_the_run(run):
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    sampled, full = evaluate(run, output="again", topk=3, **{"eval_args.mode": "uni20"}), RunFolder(run).result
    assert sampled["test"]["books"]["mrr"] > full["test"]["books"]["mrr"] and "hit@3" in sampled["test"]["books"]
    assert (pd.read_csv("again/ranks.csv")["rank"] <= pd.read_csv(run / "ranks.csv")["rank"].clip(upper=21)).all()
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "option", ["--embedding_size=8", "--eval_args.split=none", "--MAX_ITEM_LIST_LENGTH=3", "--output={run}"]
)
def test_rescoring_refuses_what_training_fixed(run, option):
    assert cli("evaluate", run, option.format(run=run)) == 1
