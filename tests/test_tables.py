import json
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from helpers import cli

from recbole_cdsr import CDSRError, build, compare, train
from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.demo import generate_demo
from recbole_cdsr.experiments.report.markup import latex, markdown
from recbole_cdsr.experiments.report.statistics import Study, results_table, transfer_table
from recbole_cdsr.experiments.report.tables import results_cells, transfer_cells
from recbole_cdsr.runs.curves import learning_curves


@pytest.fixture
def study():
    random = np.random.default_rng(0)
    targets = pd.DataFrame({"user": random.integers(30, size=100), "domain": 0})
    ranks = {
        name: random.integers(1, worst, (4, 100)).astype(float)
        for name, worst in (("m", 4), ("m (own domain)", 9), ("z", 30))
    }
    results = {name: [{"epoch_seconds": [1.0]}] * 4 for name in ranks}
    return Study("data", "", {"mode": "full"}, ["a", "empty"], targets, ranks, results)


def test_marks(study):
    best, second, third = markdown(results_cells("title", results_table(study, ["MRR"]))).splitlines()[4:7]
    assert "**0." in best and "†" not in best and "<u>0." in second and "†" in third and "n/a" in third


def test_both_tables_have_the_mean_over_targets(study):
    means = [np.mean(1 / study.ranks[name]) for name in ("m", "m (own domain)")]
    (gain,) = transfer_table(study, "MRR").itertuples()
    assert results_table(study, ["MRR"])["mean"][:2].tolist() == [gain.all_domains, gain.own_domain]
    assert [gain.all_domains, gain.own_domain, gain.gain] == pytest.approx([*means, means[0] - means[1]])
    assert gain.answer == "helps"


def test_one_seed_gives_no_verdict_unless_no_seed_matters(study):
    single = replace(study, ranks={name: ranks[:1] for name, ranks in study.ranks.items()})
    results, transfer = results_table(single, ["MRR"]), transfer_table(single, "MRR")
    assert transfer["answer"].tolist() == ["unknown"] and transfer["low"].isna().all()
    for text in map(markdown, [results_cells("", results), transfer_cells("", transfer)]):
        assert "†" not in text and "has one seed, it is unknown" in text
    one_seedless = replace(study, ranks=study.ranks | {"z": single.ranks["z"]}, seedless={"z"})
    assert results_table(one_seedless, ["MRR"])["p_value"][2] < 0.05


def test_latex_groups_the_metrics_of_a_domain(study):
    text = latex(results_cells("title", results_table(study, ["MRR", "Hit@1"])))
    assert r"\multicolumn{2}{c}{a} & \multicolumn{2}{c}{empty}" in text and r"\label{tab:results-data-full}" in text
    assert r"Model & MRR & Hit@1 & MRR & Hit@1 & Seeds" in text and text.count("{") == text.count("}")


def test_every_table_marks_a_row_that_knows_the_time(run, quick, capsys):
    shutil.copytree(run, "in/live")
    result = Path("in/live/result.json")
    result.write_text(json.dumps(json.loads(result.read_text()) | {"knows_request_time": True}))
    train("Pop", "planted", data_path=quick["data_path"], run_dir="in/pop")
    assert cli("compare", "--runs=in", "--run_dir=out") == 0
    texts = [Path("out", name).read_text(encoding="utf-8") for name in ("results.md", "report.html", "results.tex")]
    for text in [capsys.readouterr().out, *texts]:
        text = text.replace(r"$^\ddagger$", " ‡")
        assert "ABXI ‡" in text and "Pop ‡" not in text and "‡ marks a model that knows the time" in text
    assert "Seen items are excluded in books, excluded in films." in texts[1]
    flags = pd.read_csv("out/results.csv").groupby("model")[["knows_request_time", "too_few_seeds"]].all()
    assert flags.to_numpy().tolist() == [[True, True], [False, False]]
    with pytest.raises(CDSRError, match="not a mean over targets"):
        compare(runs="in", columns="ItemCoverage@10")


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
        "among different candidates.*protocol=1": train("Pop", "planted", data_path=quick["data_path"], protocol=1),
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
    assert "&lt;/script&gt;&lt;b onclick=x&gt;&amp;</th>" in page and "<script src" not in page.split("</head>")[1]
    assert r"=\textbackslash{}input\{x\}\_50\%\textbar{}" in Path("out/results.tex").read_text()
    assert "'" + names[1] in set(pd.read_csv("out/results.csv")["domain"])


@pytest.mark.filterwarnings("error")
def test_curves_keep_names_as_text():
    names = [r"$\nonsense$", "_hidden", "<b>&", "书籍"]
    history = [{"epoch": 1, "losses": {"loss": 1.0}, "valid": dict.fromkeys(names, 0.5) | {"empty": None}}]
    picture = learning_curves({"model": "$m$", "dataset": "d", "best_epoch": 1, "history": history}, "MRR")
    assert {*names, "$m$ on d", "loss"} <= set(ElementTree.fromstring(picture).itertext())
