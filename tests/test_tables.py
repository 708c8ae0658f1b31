import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
from helpers import cli, flags

from recbole_cdsr import CDSRError, build, compare, train
from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.demo import generate_demo
from recbole_cdsr.experiments.comparison.execution import unpack
from recbole_cdsr.experiments.comparison.studies import runs_under
from recbole_cdsr.experiments.report.charts import charts_of
from recbole_cdsr.experiments.report.latex import latex
from recbole_cdsr.experiments.report.markdown import markdown
from recbole_cdsr.experiments.report.page import Section, html_report
from recbole_cdsr.experiments.report.statistics import Study, results_table, transfer_table, worth_table
from recbole_cdsr.experiments.report.tables import Cell, Table, results_cells, transfer_cells, worth_cells
from recbole_cdsr.model.recommenders.abxi import ABXI
from recbole_cdsr.model.recommenders.sasrec import SASRec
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
    assert r"\name{Model} & MRR & Hit@1 & MRR & Hit@1 & Seeds" in text and text.count("{") == text.count("}")


def large_table(names, domains, metrics):
    """Each figure is its own, and as wide as a figure gets."""
    columns = [(domain, f"NDCG@{k + 1}") for domain in domains for k in range(metrics)]
    rows = [
        [Cell(name), *(Cell(f"0.{row:02}{n:02}", 1, "0.0012", "†") for n in range(len(columns))), Cell("3"), Cell("9")]
        for row, name in enumerate(names)
    ]
    return Table(
        "key", "title", "A note. " * 50, [("", "Model"), *columns, ("", "Seeds"), ("", "Time")], rows, extras=2
    )


PAPERS = ["BERT4Rec-1", "CD-SASRec (reconstructed)", "π-Net", "λ1=0.3 × 2"] * 3
ODD = ["W" * 50, r"[x] *y <b>&%$#\input{z}", "ABXI learning_rate=0.0015 domain_rank=16 (own domain)", "a\n\nb"]
LARGE = [
    large_table(PAPERS, "ab", 4),
    large_table(PAPERS, "abcdef", 5),
    large_table(ODD, ODD, 4),
    large_table(PAPERS * 6, "a", 1),
    large_table(PAPERS, "a", 20),
    large_table(PAPERS, "ab", 3),
    large_table(ODD * 9, ["Electronics", "HOME&KITCHEN", "Grocery_and_Gourmet_Food", *"abcde"], 1),
]


def test_latex_stacks_domains_and_loses_no_figure():
    assert [latex(table).count("{Model} &") for table in LARGE] == [1, 6, 2, 3, 3, 1, 4]
    for table in LARGE:
        text, figures = latex(table), [cell.value for row in table.rows for cell in row if cell.spread]
        assert sorted(re.findall(r"\\textbf{(.*?)}", text)) == sorted(figures)
        assert len(set(re.findall(r"\\label{(.*)}", text))) == text.count(r"\begin{table*}")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_fits_a_two_column_page_without_any_package(study):
    worth = {signal: dict.fromkeys([*ODD, "Electronics", "Home"], 0.1) for signal in ("trend", "neighbours")}
    blended = {"protocol": study.protocol, "blend": {"metric": "NDCG@10", "worth": worth}}
    study = replace(study, reconstructed=frozenset("m"), results={name: [blended] * 2 for name in study.ranks})
    others = [transfer_cells("", transfer_table(study, "NDCG@10")), worth_cells("", worth_table(study))]
    tables = "".join(latex(table) + r"\clearpage" for table in [*LARGE, *others])
    page = r"\documentclass[twocolumn]{article}\begin{document}" + tables + r"\end{document}"
    Path("page.tex").write_text(page, encoding="utf-8")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "page.tex"], capture_output=True, text=True)
    assert done.returncode == 0 and "Overfull" not in done.stdout and "too large" not in done.stdout


def test_the_page_names_its_metrics_and_marks_small_slices(study, monkeypatch):
    figures = []
    monkeypatch.setattr(go.Figure, "to_html", lambda figure, **_: figures.append(figure))
    targets = pd.DataFrame({"user": 1, "domain": 0, "history_length": 1, "popularity": 1}, index=range(199))
    study = replace(
        study,
        protocol={"mode": "full", "split": "given", "exclude_seen": True},
        targets=targets.assign(after_other_domain=[0] * 100 + [1] * 99),
        ranks={"m": np.ones((1, 199))},
        results={"m": [{"epoch_seconds": [1], "history": [{"epoch": 1, "valid": {"a": 0.5}}]}]},
        valid_metrics={"m": "NDCG@5"},
        reconstructed={"m"},
    )
    html_report([Section(study, [], charts_of(study, "Hit@3"))])
    assert [figure.layout.yaxis.title.text for figure in figures] == ["validation NDCG@5", *["test Hit@3"] * 4]
    (bars,) = figures[-1].data
    assert ["too few" in name for name in bars.x] == [opacity < 1 for opacity in bars.marker.opacity] == [True, False]
    assert bars.name == "m (reconstructed)"


def test_the_other_tables_mark_a_reconstruction(study):
    blended = {"protocol": study.protocol, "blend": {"metric": "MRR", "worth": {"trend": {"a": 0.1}}}}
    study = replace(study, reconstructed=frozenset("m"), results={name: [blended] for name in study.ranks})
    for table in (transfer_cells("", transfer_table(study, "MRR")), worth_cells("", worth_table(study))):
        assert table.rows[0][0].text == "m (reconstructed)" and "from a description" in table.note


def test_equal_runs_are_reused_and_an_optional_variant_may_be_refused(run, quick, monkeypatch, capsys):
    monkeypatch.setattr(SASRec, "domain_count", 3)
    monkeypatch.setattr("recbole_cdsr.experiments.comparison.compare.train_all", Mock(side_effect=KeyboardInterrupt))
    variants = {"needy": {"model": "SASRec"}, "mine": {"model": "ABXI"}}
    experiment = {"variants": variants, "datasets": "planted", "columns": "Hit@7", "optional": "needy"}
    Path("experiment.yaml").write_text(json.dumps(experiment))
    assert cli("compare", "--experiment=experiment.yaml", "--reuse", run, "--run_dir=out", *flags(quick)) == 0
    assert Path("out/runs/planted/mine/seed-0/result.json").read_bytes() == (run / "result.json").read_bytes()
    table = Path("out/results.md").read_text(encoding="utf-8")
    assert "| needy | – | – | – | – |" in table and "books Hit@7 | films Hit@7 |" in table and "dashes" in table
    printed = capsys.readouterr()
    assert "needy is left out on planted. SASRec takes exactly 3" in printed.err
    assert "is bold" in table and "is bold" not in printed.out  # a pipe shows no bold

    atomic.write(generate_demo(users=30), Path("elsewhere/planted"))
    for change in ({"epochs": 3}, {"seeds": 1}, {"data_path": "elsewhere"}):
        with pytest.raises(KeyboardInterrupt):
            compare(experiment=experiment, reuse=run, **quick | change)
    for message, change in {
        "takes exactly 3": {"optional": []},
        "Did you mean 'needy'": {"optional": "neddy"},
        "No variant can train on planted. SASRec takes": {"variants": {"needy": variants["needy"]}},
        "not a mean over targets": {"columns": "GAUC"},
    }.items():
        with pytest.raises(CDSRError, match=message):
            compare(experiment=experiment | change, **quick)


def test_every_table_marks_a_row_that_knows_the_time_or_is_reconstructed(run, quick, capsys, monkeypatch):
    monkeypatch.setattr(ABXI, "reconstructed", True)
    shutil.copytree(run, "in/live")
    result = Path("in/live/result.json")
    result.write_text(json.dumps(json.loads(result.read_text()) | {"knows_request_time": True}))
    train("Pop", "planted", data_path=quick["data_path"], run_dir="in/pop")
    assert cli("compare", "--runs=in", "--run_dir=out") == 0
    texts = [Path("out", name).read_text(encoding="utf-8") for name in ("results.md", "report.html", "results.tex")]
    for text in [capsys.readouterr().out, *texts]:
        text = text.replace(r"$^\ddagger$", " ‡")
        assert "ABXI (reconstructed) ‡" in text and "Pop ‡" not in text and "Pop (" not in text
        assert "‡ marks a model that knows the time" in text and "A reconstructed model was built" in text
    assert "Seen items are excluded in books, excluded in films." in texts[1]
    marks = pd.read_csv("out/results.csv").groupby("model")[["knows_request_time", "too_few_seeds", "reconstructed"]]
    assert marks.all().to_numpy().tolist() == [[True] * 3, [False] * 3]
    with pytest.raises(CDSRError, match="not a mean over targets"):
        compare(runs="in", columns="ItemCoverage@10")


def test_what_an_interrupted_copy_leaves_is_no_run_and_joins_none(run):
    for name in ("runs/.seed-0.partial", "runs/whole"):
        shutil.copytree(run, name)
    assert [found.path for found in runs_under("runs")] == [Path("runs/whole")]
    unpack({"run.json": b"{}"}, Path("runs/seed-0"))
    assert [path.name for path in Path("runs/seed-0").iterdir()] == ["run.json"]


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
    tex = Path("out/results.tex").read_text().replace(r"\allowbreak{}", "")
    assert r"=\textbackslash{}input\{x\}\_50\%\textbar{}" in tex
    assert "'" + names[1] in set(pd.read_csv("out/results.csv")["domain"])


@pytest.mark.filterwarnings("error")
def test_curves_keep_names_as_text():
    names = [r"$\nonsense$", "_hidden", "<b>&", "书籍"]
    history = [{"epoch": 1, "losses": {"loss": 1.0}, "valid": dict.fromkeys(names, 0.5) | {"empty": None}}]
    picture = learning_curves({"model": "$m$", "dataset": "d", "best_epoch": 1, "history": history}, "MRR")
    assert {*names, "$m$ on d", "loss"} <= set(ElementTree.fromstring(picture).itertext())
