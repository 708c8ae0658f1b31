from collections import Counter

import numpy as np
import pytest
import torch
from helpers import random_histories, random_model, scores_of, setup
from hypothesis import given
from hypothesis import strategies as st
from recbole.evaluator import Evaluator
from recbole.evaluator.collector import DataStruct

from recbole_cdsr import CDSRError
from recbole_cdsr.config.settings import LIST_METRICS, METRICS
from recbole_cdsr.evaluation import metrics
from recbole_cdsr.evaluation.metrics import gauc, per_target
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.runs.results import evaluate_splits


@given(st.lists(st.sampled_from([*range(1, 15), np.inf]), min_size=2, max_size=2), st.integers(1, 12))
def test_each_targets_value_is_the_textbooks(pair, k):
    ranks = np.array([pair, pair[::-1]], dtype=float)
    gains = {"Hit": 1, "recall": 1, "NDCG": 1 / np.log2(ranks + 1), "MRR": 1 / ranks, "Map": 1 / ranks}
    for metric, gain in (gains | {"Precision": 1 / k}).items():
        np.testing.assert_allclose(per_target(f"{metric}@{k}", ranks), gain * (ranks <= k))
    np.testing.assert_allclose(per_target("mrr", ranks), 1 / ranks)


def test_a_long_cut_off_is_worked_out_in_parts(monkeypatch):
    monkeypatch.setattr(metrics, "_FLAGS_PER_CHUNK", 500)
    np.testing.assert_allclose(per_target("MRR@77", np.arange(1.0, 80)), [*1 / np.arange(1, 78), 0, 0])


@pytest.mark.parametrize("metric", ["ItemCoverage@10", "GAUC", "NDCG", "Hit@0", "Hit@100000", "AUC"])
def test_only_a_mean_over_targets_has_a_value_for_each(metric):
    with pytest.raises(CDSRError, match="not a mean over targets"):
        per_target(metric, np.ones(1))


def test_gauc_puts_a_miss_last_and_skips_a_target_without_rivals():
    assert gauc(np.array([1, 2, np.inf, 1]), np.array([5, 5, 4, 1])) == pytest.approx((1 + 0.75 + 0) / 3)
    assert gauc(np.ones(1), np.ones(1)) is None


def scored(rows, sizes, **settings):
    settings = {"eval_args.split": "leave_one_out", "metrics": list(METRICS), **settings}
    config, dataset = setup(rows, sizes, "SASRec", **settings)
    pipeline = Pipeline(config, dataset, random_model(config, dataset, torch.float32))
    return pipeline, evaluate_splits(pipeline)[1]


@pytest.mark.parametrize("tail_ratio", [0.3, 4])
def test_each_domains_lists_are_judged_by_recbole_over_its_own_items(tail_ratio):
    pipeline, found = scored(random_histories(0, 60, [20, 30], 8), [20, 30], topk=[1, 4], tail_ratio=tail_ratio)
    catalogue, targets = pipeline.catalogue, found.targets
    stock = Evaluator({"metrics": LIST_METRICS, "topk": [1, 4], "tail_ratio": tail_ratio, "metric_decimal_place": 15})
    for domain, name in enumerate(catalogue.domains):
        span, own = catalogue.span(domain), np.flatnonzero(catalogue.item_domains[targets.items] == domain)
        scores, data = scores_of(pipeline, targets.histories(own), domain, True)[0], DataStruct()
        data.set("rec.items", scores.topk(4).indices + span.start)
        data.set("data.num_items", span.stop - span.start)
        data.set("data.count_items", Counter(i for i in pipeline.dataset.train.items if span.start <= i < span.stop))
        expected = stock.evaluate(data)
        assert {key: found.metrics[name][key] for key in expected} == pytest.approx(expected)


def test_a_list_holds_candidates_alone_and_a_domain_without_targets_has_no_value():
    found = scored([[1, 2, 5, 3]], [4, 2], topk=10)[1].metrics
    assert (found["a"]["itemcoverage@10"], found["a"]["averagepopularity@10"]) == (0.5, 0)
    assert {found["b"][name] for name in ("mrr", "gauc", "giniindex@10", "map@10")} == {None}


@pytest.mark.parametrize("metric", ["GiniIndex@5", "averagepopularity@10"])
def test_a_metric_that_is_better_when_lower_cannot_choose_the_epoch(metric):
    with pytest.raises(CDSRError, match="better when lower"):
        setup([[1, 2]], [2], metrics=list(METRICS), valid_metric=metric)
