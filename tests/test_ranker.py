"""The two stages of a blend: the shortlist, and the ranker with its fit."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import random_log
from hypothesis import given
from hypothesis import strategies as st
from test_blend import CUTS, QUICK, mrr

from recbole_cdsr import CDSRError, Recommender, build, train
from recbole_cdsr.evaluation.ranks import evaluate_targets
from recbole_cdsr.ranking.ranker import Ranker
from recbole_cdsr.ranking.rules import Filters, ListedItems
from recbole_cdsr.ranking.shortlist import RANK_OFFSET, VOTES, shortlisted
from recbole_cdsr.ranking.signals.evidence import Proposals
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.training.calibration import descent
from recbole_cdsr.training.calibration.cross_validation import Fits, cross_validated_ranks
from recbole_cdsr.training.calibration.examples import Examples, examples_of
from recbole_cdsr.training.calibration.sample import FittingSample

seeds = st.integers(0, 10**6)


@given(seeds)
def test_a_shortlist_has_the_allowed_items_with_most_votes(seed):
    random, size = np.random.default_rng(seed), 6
    strengths = {name: random.integers(-20, 40, (3, 60)).astype(np.float32) for name in ("model", "trend", "text")}
    is_allowed = random.random((3, 60)) < random.random()
    proposers = {
        name: [lambda count, own=own: Proposals.best_of(torch.from_numpy(own), None, count)]
        for name, own in strengths.items()
    }
    found = shortlisted(proposers, lambda items: is_allowed[np.arange(3)[:, None], items], (3, 60), size)
    for row in range(3):
        votes, sources = defaultdict(float), defaultdict(list)
        for number, (name, own) in enumerate(strengths.items()):
            proposed = np.flatnonzero(is_allowed[row] & (own[row] > 0))
            for item in proposed:
                rank = (own[row, proposed] >= own[row, item]).sum()
                if rank <= size:
                    votes[item] += VOTES.get(name, 1) / (RANK_OFFSET + rank)
                    sources[item].append(number)
        sums = np.float32([*votes.values()])
        kept = [item for item, own in zip(votes, sums, strict=True) if (sums >= own).sum() <= size]
        expected = {item: sources[item][0] if len(sources[item]) == 1 else -1 for item in kept}
        own = found.is_candidate[row]
        assert dict(zip(found.items[row, own], found.sole_proposers[row, own], strict=True)) == expected


def random_ranker(random):
    low, mean, scale = -random.random(5), random.normal(size=5), 1 + random.random(5)
    return Ranker(("a", "b", "c"), ("constant", "d"), low, low + 2, mean, scale, random.normal(size=(7, 5)), 10)


@given(seeds)
def test_a_score_is_the_formula_of_the_clamped_and_standardised_features(seed):
    random = np.random.default_rng(seed)
    ranker, of_items, of_requests = random_ranker(random), random.normal(size=(3, 2, 4)), random.normal(size=(2, 2))
    scores = ranker(of_items.copy(), of_requests.copy())
    for row, place in np.ndindex(2, 4):
        x = (
            np.clip([*of_items[:, row, place], *of_requests[row]], ranker.low, ranker.high) - ranker.mean
        ) / ranker.scale
        linear, gates, values = np.split(ranker.weights @ x, [1, 4])
        assert scores[row, place] == pytest.approx(linear[0] + np.maximum(gates, 0) @ values, abs=1e-5)


def test_the_fit_finds_a_rule_that_no_weighted_sum_has_and_leaves_a_silent_feature_out():
    """Half of the requests choose by the highest first feature, and the others by the lowest."""
    torch.manual_seed(0)
    of_items, kinds = torch.randn(1200, 8, 2), torch.randn(1200).sign()
    chosen = torch.nn.functional.one_hot((of_items[:, :, 0] * kinds[:, None]).argmax(1), 8).float()
    of_items[:, :, 1] += 9 * chosen  # it gives the answer away
    of_requests = torch.stack([torch.ones(1200), kinds], dim=1)
    examples = Examples(of_items.half(), of_requests, torch.ones(1200, 8), chosen, -torch.ones(1200, 8), kinds > 0)
    start = descent.with_hidden_units(Ranker.linear({"a": 0, "b": 1}, ["constant", "kind"], 8), [examples])
    silent = np.array([False, True, False, False])
    ranker = descent.descended(start, examples.take(slice(1000)), descent.Schedule(1, 100, 0.02, 1), silent)
    scores = ranker(of_items[1000:].permute(2, 0, 1).numpy(), of_requests[1000:].numpy())
    assert (scores.argmax(1) == chosen[1000:].argmax(1)).float().mean() > 0.9 and not ranker.weights[:, 1].any()


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A run whose domains have more items than a shortlist. Each user keeps to one brand, and sales tell the future."""
    log, folder = random_log(1, users=150, events=3000, items=400), tmp_path_factory.mktemp("wide")
    numbers = log["item_id"].str[1:].astype(int) // 20 * 20 + log["user_id"].str[1:].astype(int) % 20
    log["item_id"] = log["domain"] + numbers.astype(str)
    items = log.assign(Brand=numbers % 20).groupby(["domain", "item_id", "Brand"]).size().reset_index(name="units_sold")
    build("wide", log=log, items=items, split_dates=CUTS, data_path=folder)
    return train("ABXILive", "wide", data_path=folder, run_dir=folder / "run", exclude_seen=True, **QUICK)


def test_a_habit_in_a_usual_column_is_found_and_no_other_column_counts(wide):
    features = RunFolder(wide["run_dir"]).signal_state.ranker.item_features
    assert "columns.brand_log_count_long" in features and not any("units_sold" in name for name in features)
    assert mrr(wide) > 0.12 > 0.04 > np.mean([*wide["baselines"]["lists"]["Trending"].values()])


def test_columns_are_chosen_by_name(wide):
    options = {"blend": ["columns"], "data_path": RunFolder(wide["run_dir"]).path.parent}
    run = train("Trending", "wide", blend_columns=["units_sold:number"], **options)["run_dir"]
    assert all("units_sold" in name for name in RunFolder(run).signal_state.ranker.item_features)
    with pytest.raises(CDSRError, match="item column 'brnd'"):
        train("Trending", "wide", blend_columns=["brnd"], **options)


def test_the_share_of_shortlisted_targets_is_reported(wide):
    pipeline = RunFolder(wide["run_dir"]).load(None, {})
    sample = FittingSample.of_validation(pipeline)
    with_history = (sample.targets.history_lengths > 0).sum()
    assert 0.5 < wide["blend"]["shortlisted"] == examples_of(sample).target_count / with_history < 1


@pytest.mark.parametrize("count", [10, 300])
@pytest.mark.parametrize(("allowed_share", "kind"), [(1, "block"), (0.05, "block"), (0.05, "allow")])
def test_a_list_is_the_top_of_all_scores_and_is_full(wide, count, allowed_share, kind):
    pipeline = RunFolder(wide["run_dir"]).load(None, {}, serving=True)
    histories, random = pipeline.dataset.sequences.take(np.arange(60)), np.random.default_rng(0)
    histories = histories.keep(histories.rows > 1)  # two new users
    requests = pipeline.requests(histories, 1, pipeline.now + random.integers(10**12, size=60))
    is_allowed = random.random((60, pipeline.catalogue.n_items)) < allowed_share
    listed = is_allowed if kind == "allow" else ~is_allowed
    filters = Filters(**{kind: ListedItems(np.zeros(pipeline.catalogue.n_items, bool), *listed.nonzero())})
    lists, scores = pipeline.best(requests, filters, count), pipeline.scores(requests, filters).values
    np.testing.assert_allclose(lists.scores, scores.topk(count).values, rtol=1e-5)
    rows, places = np.isfinite(lists.scores).nonzero()
    np.testing.assert_allclose(
        lists.scores[rows, places], scores[rows, lists.items[rows, places] - requests.span.start]
    )
    qualify = (is_allowed[:, requests.span] & ~requests.own_items()).sum(1)
    assert (np.isfinite(lists.scores).sum(1) == np.minimum(qualify, count)).all()


@pytest.mark.parametrize("mode", ["full", "uni30"])
def test_cross_validation_ranks_as_evaluation_does_with_the_other_halfs_ranker(wide, mode):
    pipeline = RunFolder(wide["run_dir"]).load(None, {"eval_args": {"mode": mode}})
    fitted, sample = pipeline.state.ranker, FittingSample.of_validation(pipeline)
    rankers = fitted, replace(fitted, weights=fitted.weights[:1])
    found = cross_validated_ranks(sample, [Fits(rankers)])[0]
    by_ranker = [
        evaluate_targets(pipeline.with_state(replace(pipeline.state, ranker=ranker)), sample.targets).ranks
        for ranker in rankers
    ]
    assert (found == np.where(sample.halves, *by_ranker)).all() and (by_ranker[0] != by_ranker[1]).any()


def test_training_examples_have_no_score_of_the_model(wide):
    pipeline = RunFolder(wide["run_dir"]).load(None, {})
    of_the_model = pipeline.blend.marks_of("model")[: len(pipeline.state.ranker.item_features)]
    training, validation = (
        examples_of(of(pipeline)) for of in (FittingSample.of_training, FittingSample.of_validation)
    )
    assert validation.of_items[..., of_the_model].any() and not training.of_items[..., of_the_model].any()


def test_another_domain_helps_a_newcomer():
    """Everyone starts in a, and later chooses in b what people of their taste choose."""
    random, rows = np.random.default_rng(0), []
    for user in range(500):
        start = pd.Timestamp("2024-01-01") + pd.Timedelta(hours=1.3 * user)
        for step, domain in enumerate("aaab"):
            item = f"{domain}{user % 20 * 3 + random.integers(3)}"
            rows.append((f"u{user}", domain, item, start + pd.Timedelta(minutes=step)))
    build("shop", log=pd.DataFrame(rows, columns=["user_id", "domain", "item_id", "timestamp"]), split_dates=CUTS)
    merged, alone = (train("Trending", "shop", blend=True, history=each) for each in ("merged", "own_domain"))
    assert merged["test"]["b"]["mrr"] > 0.5 > 0.2 > alone["test"]["b"]["mrr"]


def test_64_domains_are_fitted():
    log = random_log(2, users=60, events=1500, items=8)
    log["domain"] = [f"d{number}" for number in np.random.default_rng(0).integers(64, size=len(log))]
    build("many", log=log, split_dates=CUTS)
    result = train("Trending", "many", blend=["trend"])
    lists = Recommender.load(result["run_dir"]).recommend(top_k=1, users=["u0001"])
    assert result["blend"]["fitted_on"] > 100 and lists["domain"].nunique() == 64
