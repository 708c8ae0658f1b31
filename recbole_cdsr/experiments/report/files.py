"""Writing studies out: CSV files, tables and the page."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_cdsr.experiments.report.latex import latex
from recbole_cdsr.experiments.report.markdown import markdown
from recbole_cdsr.experiments.report.page import html_report
from recbole_cdsr.experiments.report.slices import slice_frames, with_slices
from recbole_cdsr.experiments.report.statistics import Study, periods_table, results_table, transfer_table, worth_table
from recbole_cdsr.experiments.report.tables import Table, name_cell, results_cells, transfer_cells, worth_cells
from recbole_cdsr.storage import csv_text, write_text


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


def write_report(studies: list[Study], columns: list[str], path: Path) -> dict[str, Any]:
    """It returns each CSV file's frame, `tables` and `run_dir`."""
    columns = list(dict.fromkeys(columns))
    frames = [_frames(study, columns) for study in studies]
    sections = [(study, _tables(study, own)) for study, own in zip(studies, frames, strict=True)]
    tables = [table for _, own in sections for table in own]
    outcome = {name: pd.concat([own[name] for own in frames], ignore_index=True) for name in frames[0]}
    for name, frame in outcome.items():
        if len(frame):
            write_text(path / f"{name}.csv", csv_text(frame))
        else:
            (path / f"{name}.csv").unlink(missing_ok=True)
    write_text(path / "results.md", "\n".join(map(markdown, tables)))
    write_text(path / "results.tex", "\n".join(map(latex, tables)))
    write_text(path / "report.html", html_report(sections, columns[0]))
    return {**outcome, "tables": tables, "run_dir": str(path)}
