import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from recbole_cdsr import CDSRError, build, compare, train
from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.demo import generate_demo
from recbole_cdsr.experiments.report.statistics import Study, holm, results_table, transfer_table
from recbole_cdsr.experiments.report.tables import markdown, results_cells


@pytest.fixture
def study():
    random = np.random.default_rng(0)
    targets = pd.DataFrame({"user": random.integers(30, size=100), "domain": 0})
    ranks = {
        name: random.integers(1, worst, (2, 100)).astype(float)
        for name, worst in (("m", 4), ("m (own domain)", 9), ("z", 30))
    }
    results = {name: [{"epoch_seconds": [1.0]}] * 2 for name in ranks}
    return Study("data", "", {"mode": "full"}, ["a", "empty"], targets, ranks, results)


def by_user(study, name):
    return [np.mean(1 / study.ranks[name][:, study.targets["user"] == user]) for user in study.targets["user"].unique()]


def test_holm():
    np.testing.assert_allclose(holm(np.array([0.04, 0.01, 0.03, 0.9])), [0.09, 0.04, 0.09, 0.9])


def test_the_paired_test_is_over_users_and_corrected_over_all_pairs(study):
    pairs = [("m", "m (own domain)"), ("m", "z"), ("m (own domain)", "z")]
    expected = holm(np.array([scipy.stats.ttest_rel(by_user(study, a), by_user(study, b)).pvalue for a, b in pairs]))
    table = results_table(study, ["MRR"])
    np.testing.assert_allclose(table["p_value"][:3], [np.nan, *expected[:2]])
    best, second, third = markdown(results_cells("title", table)).splitlines()[4:7]
    assert "**0." in best and "†" not in best and "<u>0." in second and "†" in third and "n/a" in third


def test_the_transfer_interval(study):
    interval = scipy.stats.ttest_rel(by_user(study, "m"), by_user(study, "m (own domain)")).confidence_interval()
    np.testing.assert_allclose(transfer_table(study, "MRR")[["low", "high"]], [interval])


def test_existing_runs_are_grouped_by_their_settings(run, quick):
    train("ABXI", "planted", seed=1, run_dir="more/a", **quick)
    train("ABXI", "planted", domain_rank=0, run_dir="more/b", **quick)
    table = compare(runs=[run, "more"], run_dir="out")["results"]
    assert dict(zip(table["model"], table["seeds"], strict=True)) == {"ABXI domain_rank=16": 2, "ABXI domain_rank=0": 1}
    shutil.copytree(run, "more/c")
    with pytest.raises(CDSRError, match="same seed"):
        compare(runs=[run, "more"])


def test_existing_runs_are_not_mixed_across_protocols_or_data(run, quick):
    for name in ("planted", "other"):
        atomic.write(generate_demo(users=30), Path("elsewhere", name))
    others = {
        "different protocols.*mode": train(
            "Pop", "planted", data_path=quick["data_path"], **{"eval_args.mode": "uni9"}
        ),
        "trained on different data": train("Pop", "planted", data_path="elsewhere"),
        "on different data": train("Pop", "other", data_path="elsewhere"),
    }
    for message, other in others.items():
        with pytest.raises(CDSRError, match=message):
            compare(runs=[run, other["run_dir"]])


def test_names_from_the_data_stay_text():
    names = ["</script><b onclick=x>&", r"=\input{x}_50%|"]
    build(
        "odd",
        log=pd.DataFrame(
            [(u, names[(u + n) % 2], n + u % 3, n) for u in range(9) for n in range(5)],
            columns=["user", "domain", "item", "time"],
        ),
    )
    run_dir = train("Pop", "odd")["run_dir"]
    compare(runs=run_dir, run_dir="out")
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "<b onclick" not in page + Path(run_dir, "curves.svg").read_text() + Path("out/results.md").read_text()
    assert "&lt;/script&gt;&lt;b onclick=x&gt;&amp; MRR" in page and "<script src" not in page.split("</head>")[1]
    assert r"=\textbackslash{}input\{x\}\_50\%\textbar{}" in Path("out/results.tex").read_text()
    assert "'" + names[1] in set(pd.read_csv("out/results.csv")["domain"])
