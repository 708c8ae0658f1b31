"""Writing studies out: CSV files, tables, charts and the page."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_cdsr.experiments.report.charts import charts_of
from recbole_cdsr.experiments.report.efficiency import efficiency_cells, efficiency_table
from recbole_cdsr.experiments.report.latex import latex
from recbole_cdsr.experiments.report.markdown import markdown
from recbole_cdsr.experiments.report.page import Section, html_report
from recbole_cdsr.experiments.report.pdf import chart_pdf
from recbole_cdsr.experiments.report.sensitivity import plain_variants, sensitivity_charts, sensitivity_table
from recbole_cdsr.experiments.report.slices import slice_frames, with_slices
from recbole_cdsr.experiments.report.statistics import Study, periods_table, results_table, transfer_table, worth_table
from recbole_cdsr.experiments.report.tables import Table, name_cell, results_cells, transfer_cells, worth_cells
from recbole_cdsr.storage import csv_text, replacing, write_text

logger = logging.getLogger(__name__)


def _tables(study: Study, frames: dict[str, pd.DataFrame]) -> list[Table]:
    left_out = [name_cell(variant, study.caveats(variant)) for variant in study.left_out]
    kinds: dict[str, Callable[[str, pd.DataFrame], Table]] = {
        "results": partial(results_cells, left_out=left_out),
        "transfer": transfer_cells,
        "signals": worth_cells,
    }
    tables = {name: cells(study.title, frames[name]) for name, cells in kinds.items() if len(frames[name])}
    if study.edges:
        pooled = "Figures are over all periods' targets, each ranked before it is learned."
        scopes = {"signals": "Measured once, on the period before the first."}
        tables = {name: replace(own, note=f"{scopes.get(name, pooled)} {own.note}") for name, own in tables.items()}
    return with_slices(study, frames, tables)


def _frames(study: Study, columns: list[str]) -> dict[str, pd.DataFrame]:
    return {
        "results": results_table(study, columns),
        "transfer": transfer_table(study, columns[0]),
        "signals": worth_table(study),
        **({"periods": periods_table(study, list(dict.fromkeys(["MRR", *columns])))} if study.edges else {}),
        **slice_frames(study, columns),
    }


def _in_tables(study: Study) -> Study:
    """A paper's table sets our row against the others, and leaves the points of the curves to the charts."""
    if study.ours not in study.ranks:
        return study
    kept = {study.ours, *plain_variants(study)}
    return replace(study, ranks={variant: ranks for variant, ranks in study.ranks.items() if variant in kept})


def _write_or_remove(path: Path, text: str) -> None:
    if text:
        write_text(path, text)
    else:
        path.unlink(missing_ok=True)


def _write_tables(tables: list[Table], stem: Path) -> None:
    _write_or_remove(stem.with_suffix(".md"), "\n".join(map(markdown, tables)))
    _write_or_remove(stem.with_suffix(".tex"), "\n".join(map(latex, tables)))


def _write_charts(section: Section, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for chart in section.charts:
        name = f"{section.study.dataset}-{section.study.protocol['mode']}-{chart.key}"
        write_text(folder / f"{name}.csv", csv_text(chart.data))
        with replacing(folder / f"{name}.pdf") as scratch:
            scratch.write_bytes(chart_pdf(chart))


def write_report(studies: list[Study], columns: list[str], path: Path) -> dict[str, Any]:
    """It returns each CSV file's frame, `tables` and `run_dir`."""
    columns = list(dict.fromkeys(columns))
    frames: list[dict[str, pd.DataFrame]] = []
    tables: list[Table] = []
    sections: list[Section] = []
    costs: dict[str, Table] = {}  # by data set, since they are the same in all its modes
    for whole in studies:
        study = _in_tables(whole)
        own_frames = _frames(study, columns)
        own_tables = _tables(study, own_frames)
        tables += own_tables
        if not study.edges:
            own_frames |= {"sensitivity": sensitivity_table(whole, columns), "efficiency": pd.DataFrame()}
            if study.dataset not in costs:
                own_frames["efficiency"] = efficiency_table(whole)
                costs[study.dataset] = efficiency_cells(efficiency_table(study))
                own_tables.append(costs[study.dataset])
        frames.append(own_frames)
        charts = sensitivity_charts(whole, columns[0]) + charts_of(study, columns[0])
        sections.append(Section(study, own_tables, charts))

    if any(len(section.study.ranks) < len(whole.ranks) for section, whole in zip(sections, studies, strict=True)):
        logger.info("The tables leave out the values of each `vary`. They are in sensitivity.csv and efficiency.csv.")

    outcome = {name: pd.concat([own[name] for own in frames], ignore_index=True) for name in frames[0]}
    for name, frame in outcome.items():
        _write_or_remove(path / f"{name}.csv", csv_text(frame) if len(frame) else "")
    _write_tables(tables, path / "results")
    _write_tables(list(costs.values()), path / "efficiency")
    write_text(path / "report.html", html_report(sections))
    for section in sections:
        _write_charts(section, path / "charts")
    return {**outcome, "tables": tables, "run_dir": str(path)}
