import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import LOO, cli, on_test, random_histories, random_log, random_model, scores_of, setup

from recbole_cdsr import CDSRError, build, evaluate, train
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.evaluation.batches import EvalDataLoader
from recbole_cdsr.evaluation.ranks import evaluate_targets
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.runs.configuration import CDSRConfig
from recbole_cdsr.runs.folder import RunFolder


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


def test_sampled_negatives_are_those_of_earlier_releases():
    config, dataset = setup([[1, 41, 2, 3], [5, 6, 42, 43]], [40, 40], **{"eval_args.mode": "uni4", **LOO})
    batches = EvalDataLoader(config, dataset, dataset.targets("test"))
    assert [batch.candidates.sample.tolist() for batch in batches] == [[[2, 16, 17, 24, 28]], [[2, 5, 11, 16, 20]]]


@pytest.mark.parametrize("split", ["leave_one_out", {"TS": ["2024-01-15", "2024-01-22"]}])
@pytest.mark.parametrize(
    ("model", "blend"), [("SASRec", False), ("SASRec", True), ("Pop", True), ("Repeat", False), ("CoNet", False)]
)
def test_scoring_the_candidates_alone_gives_the_ranks_of_scoring_the_domain(split, model, blend):
    build("shop", log=random_log(0, users=150, events=700, items=150, growing=True))
    settings = {"eval_args": {"mode": "uni70", "split": split}, "exclude_seen": {"a": True, "b": False}}
    config = CDSRConfig(model, "shop", config_dict=settings | {"blend": blend, "embedding_size": 8, "use_gpu": False})
    dataset = CDSRDataset(config)
    pipeline, targets = Pipeline(config, dataset, random_model(config, dataset.learned)), dataset.targets("test")
    expected = np.empty(len(targets))
    for batch in EvalDataLoader(config, dataset, targets):
        scores = scores_of(pipeline, batch.histories, batch.domain, batch.domain == 0, batch.times)[0].numpy()
        for index, own, sample in zip(batch.indices, scores, batch.candidates.sample, strict=True):
            wanted = own[targets.items[index] - batch.candidates.span.start]
            expected[index] = (own[np.unique(sample)] >= wanted).sum() if wanted > -np.inf else np.inf
    assert evaluate_targets(pipeline, targets).ranks.tolist() == expected.tolist()


def test_validation_takes_a_fixed_sample_of_many_targets_and_the_test_takes_all(quick):
    result = train("Pop", "planted", valid_targets=20, run_dir="run", **quick)
    whole = evaluate("run", valid_targets=None, output="whole")
    assert [domain["targets"] for domain in result["valid"].values()] == [20, 20]
    assert result["valid_sample"] == {"targets": 40, "of": sum(domain["targets"] for domain in whole["valid"].values())}
    assert result["test"] == whole["test"] and "valid_sample" not in whole
    assert result["history"][0]["valid"] == {name: domain["mrr"] for name, domain in result["valid"].items()}
    sampled = pd.read_csv("run/ranks.csv")
    assert len(sampled.merge(pd.read_csv("whole/ranks.csv"))) == len(sampled)


def test_an_older_run_goes_on_validating_on_all_targets():
    assert RunFolder(Path(__file__).with_name("stored") / "version-3/interrupted").settings["valid_targets"] is None
