"""What a paper takes from a comparison: our row's lead, sensitivity, efficiency, and charts as files."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli

from recbole_cdsr import CDSRError, compare
from recbole_cdsr.experiments.report import pdf
from recbole_cdsr.experiments.report.charts import charts_of
from recbole_cdsr.experiments.report.efficiency import efficiency_cells, efficiency_table
from recbole_cdsr.experiments.report.latex import latex
from recbole_cdsr.experiments.report.markdown import markdown
from recbole_cdsr.experiments.report.sensitivity import sensitivity_charts
from recbole_cdsr.experiments.report.statistics import Curve, Study, results_table
from recbole_cdsr.experiments.report.tables import Cell, results_cells
from recbole_cdsr.training.run import run as train_here


def result_of(**recorded):
    history = [{"epoch": n, "seconds": s, "losses": {"loss": 1}, "valid": {"a": 0.1}} for n, s in enumerate([9, 1, 2])]
    splits = {"valid": {"a": {"targets": 100}}, "test": {"a": {"targets": 150}, "b": {"targets": 150}}}
    machine = {"device": "cpu", "threads": 1}
    return {"history": history, "epoch_seconds": [9, 1, 2], "protocol": {"mode": "uni9"}} | splits | machine | recorded


@pytest.fixture
def study():
    """Ours is the best in the domain a, and the runner-up in b."""
    random = np.random.default_rng(0)
    domains = np.repeat([0, 1], 150)
    worst_ranks = {"ours": (4, 9), "rival": (9, 4), "weak": (30, 30)}
    ranks = {name: random.integers(1, np.take(worst, domains), (3, 300)) * 1.0 for name, worst in worst_ranks.items()}
    targets = pd.DataFrame({"user": range(300), "domain": domains, "history_length": random.integers(9, size=300)})
    results = {name: [result_of()] * 3 for name in ranks}
    valid_metrics = dict.fromkeys(ranks, "MRR")
    return Study("data", "", {"mode": "full"}, ["a", "b", "none"], targets, ranks, results, valid_metrics=valid_metrics)


def mrr_by_seed(study, variant, domain):
    return (1 / study.ranks[variant][:, study.targets["domain"] == domain]).mean(1)


def test_our_row_comes_last_with_its_stars_and_its_improvement(study):
    results = results_table(replace(study, ours="ours"), ["MRR"])
    table = results_cells("", results, [Cell("left out")])
    gains = [mrr_by_seed(study, "ours", d).mean() / mrr_by_seed(study, "rival", d).mean() - 1 for d in (0, 1)]
    assert [row[0].text for row in table.rows] == ["rival", "weak", "left out", "ours", "Improv."]
    assert [cell.text for cell in table.rows[-1][1:]] == [f"{gains[0]:+.2%}", f"{gains[1]:+.2%}", "", ""]
    assert [(row[0].text, n) for row in table.rows for n, cell in enumerate(row) if cell.mark] == [("ours", 1)]
    assert results.query("significant_lead")[["model", "domain", "best_other"]].values.tolist() == [
        ["ours", "a", "rival"]
    ]
    assert markdown(table).count(r"\***") == latex(table).count("$^*_") == 1
    assert "\\midrule\n\\name{Improv.} & +" in latex(table) and "& $-$" in latex(table)


def test_there_is_no_star_beside_a_row_of_one_seed_and_no_gain_over_zero(study):
    ranks = {"ours": study.ranks["ours"], "weak": study.ranks["weak"][:1] + 1}
    table = results_cells("", results_table(replace(study, ours="ours", ranks=ranks), ["MRR", "Hit@1"]))
    assert "*" not in markdown(table).replace("**", "") and "has one seed" in table.note
    assert table.rows[-1][2].text == "n/a"


def test_a_shared_best_has_no_runner_up(study):
    tied = replace(study, ranks=study.ranks | {"rival": study.ranks["ours"]})
    text = markdown(results_cells("", results_table(tied, ["MRR"])))
    assert text.count("**") == 2 * 4 and "<u>" not in text


def test_a_printed_chart_names_its_dates_and_says_where_targets_are_few(study):
    edges = ["2024-08-12T00:00:00+02:00", "2024-08-26T00:00:00+02:00", "2024-09-09T00:00:00+02:00"]
    is_late = (np.arange(300) % 150 >= 120) * 1
    targets = study.targets.assign(period=is_late, after_other_domain=is_late)
    charts = {chart.key: chart for chart in charts_of(replace(study, edges=edges, targets=targets), "MRR")}
    periods, bars = (pdf._page(charts[key], ["a"]).axes[0] for key in ("by-period", "by-after-other-domain"))
    assert [label.get_text() for label in periods.get_xticklabels()] == ["2024-08-12", "2024-08-26"]
    assert "hollow: under 100" in periods.get_xlabel()
    labels = [label.get_text() for label in bars.get_xticklabels()]
    assert labels == ["another\ndomain\n(30)\ntoo few", "same\ndomain\n(120)"]


def test_a_curve_has_each_values_mean_and_spread_beside_a_level_line(study):
    curves = (Curve("m", "rank", {"proj": "weak", "16": "ours", "4": "gone"}), Curve("n", "rank", {"8": "weak"}))
    (chart,) = sensitivity_charts(replace(study, curves=curves), "MRR")
    series = {one.name: one.rows for one in chart.series("b")}
    assert chart.domains == ["a", "b"] and chart.ticks("b") == ["8", "16", "proj"]
    by_seed = [mrr_by_seed(study, variant, 1) for variant in ("ours", "weak")]
    np.testing.assert_allclose(series["m"][["mean", "std"]], [[own.mean(), own.std(ddof=1)] for own in by_seed])
    assert series["rival"]["mean"].tolist() == pytest.approx([mrr_by_seed(study, "rival", 1).mean()] * 3)

    axes = pdf._page(chart, ["b"]).axes[0]
    place = list(series).index("m")
    band = axes.collections[place].get_paths()[0].vertices
    assert axes.lines[place].get_xydata().tolist() == [[1, by_seed[0].mean()], [2, by_seed[1].mean()]]
    assert np.ptp(band[band[:, 0] == 1, 1]) == pytest.approx(2 * by_seed[0].std(ddof=1))


def test_efficiency_is_over_the_seeds_that_have_a_figure_and_else_a_dash(study):
    recorded = {"parameters": 12345, "rank_seconds": 2}
    ours = [result_of(**recorded, peak_memory_bytes=size) for size in (4e6, 8e6)] + [result_of(**recorded)]
    study = replace(study, results=study.results | {"ours": ours})
    table = efficiency_cells(efficiency_table(study))
    assert [[cell.text for cell in row] for row in table.rows[:2]] == [
        ["ours", "12,345", "2.00", "5.000", "6"],
        ["rival", "–", "2.00", "–", "–"],
    ]
    assert "9 sampled negatives" in table.note and "1 CPU thread" in table.note
    on_gpu = study.results | {"weak": [result_of(device="cuda", peak_gpu_memory_bytes=7e6)]}
    table = efficiency_cells(efficiency_table(replace(study, results=on_gpu)))
    assert [cell.text for cell in table.rows[2][-2:]] == ["7", "a GPU"] and "Each run had" not in table.note


@pytest.mark.filterwarnings("error")
def test_every_kind_of_chart_is_a_pdf_of_a_columns_width_whatever_the_names(study):
    names = [r"$\nonsense$", "_hidden 书籍", "W" * 90]
    study = replace(
        study,
        domains=["a", names[0], "none"],
        targets=study.targets.assign(period=np.arange(300) % 2),
        edges=["2024-03-29T00:00:00+01:00", "2024-04-05T00:00:00+02:00", "2024-04-12T00:00:00+02:00"],
        ranks=dict(zip(names, study.ranks.values(), strict=True)),
        results={name: [result_of()] * 3 for name in names},
        valid_metrics=dict.fromkeys(names, "MRR"),
        curves=(Curve(names[1], names[0], {names[0]: names[0], "1": names[1]}),),
    )
    charts = charts_of(study, "MRR") + sensitivity_charts(study, "MRR")
    bands = {domain: [{"pairs": 10, "expected": 1.5, "observed": 2}] for domain in study.domains}
    with_horizon = {name: [result_of(probabilities={"bands": bands})] * 3 for name in names}
    charts += charts_of(replace(study, edges=[], results=with_horizon, lists=np.arange(300)), "MRR")[:1]
    assert {chart.kind for chart in charts} == pdf._DRAW.keys()
    for chart in charts:
        content = pdf.chart_pdf(chart)
        (width,) = re.findall(rb"/MediaBox \[ 0 0 ([\d.]+)", content)
        assert 220 < float(width) < 228 and b"/Type3" not in content


def test_one_comparison_gives_a_papers_sections(quick, monkeypatch, caplog):
    def in_this_process(runs, data, options):
        for path, config in runs.items():
            train_here(config, data[config["dataset"]], path)

    monkeypatch.setattr("recbole_cdsr.experiments.comparison.compare.train_all", in_this_process)
    variants = {"KNN": {"model": "ItemKNN"}, "Pop": {"model": "Pop"}}
    varied = {"h": {"model": "ItemKNN", "vary": {"history": ["merged", "own_domain"]}}}
    given = {"dataset": "planted", "data_path": quick["data_path"], "run_dir": "out", "columns": "MRR"}
    for message, ours, own in [
        ("Did you mean 'KNN'", "kn", variants),
        ("needs another row", "Pop", {"Pop": variants["Pop"]}),
        ("h is a curve.*h history=merged", "h", variants),
    ]:
        with pytest.raises(CDSRError, match=message):
            compare(experiment={"variants": own | varied}, ours=ours, **given)
    assert not Path("out").exists()

    caplog.set_level("INFO", "recbole_cdsr")
    found = compare(experiment={"variants": variants | varied}, ours="KNN", **given)
    assert [row[0].text for row in found["tables"][0].rows] == ["Pop", "KNN", "Improv."]
    assert found["efficiency"]["model"].tolist() == ["KNN", "Pop", "h history=merged", "h history=own_domain"]
    assert "history=" not in Path("out/efficiency.md").read_text(encoding="utf-8")
    assert "The tables leave out the values" in caplog.text
    curve = pd.read_csv("out/charts/planted-full-vary-history.csv").query("varies and value == 'merged'")
    assert curve["mean"].tolist() == pytest.approx(found["results"].query("model == 'KNN'")["mean"].tolist())
    assert len([*Path("out/charts").glob("*.pdf")]) == len([*Path("out/charts").glob("*.csv")]) == 6
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("Improv.", " *</td>", "Sensitivity to history", "Efficiency on planted"))


def test_stored_runs_have_dashes_and_take_ours(capsys):
    shutil.copytree(Path(__file__).with_name("stored") / "version-1" / "comparison", "old")
    assert cli("compare", "--runs=old", "--ours=ABXIPlus", "--run_dir=out") == 0
    assert "Improv." in capsys.readouterr().out
    assert re.search(r"\| ABXIPlus \| – \| [\d.]+ \| – \| – \|", Path("out/efficiency.md").read_text(encoding="utf-8"))
