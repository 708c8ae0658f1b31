"""What each variant costs: its size, its times and its memory."""

from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.experiments.report.statistics import Study, mode_in_words
from recbole_cdsr.experiments.report.tables import NO_FIGURE, Cell, Table, name_cell, with_caveats

_MEGABYTE = 1e6
# By column of the CSV file: the heading, and the number of decimals.
_COLUMNS = {
    "parameters": ("Parameters", 0),
    "epoch_seconds": ("Epoch (s)", 2),
    "rank_ms_per_target": ("Ranking (ms)", 3),
    "peak_memory_mb": ("Memory (MB)", 0),
    "peak_gpu_memory_mb": ("GPU memory (MB)", 0),
}


def _costs(result: dict[str, Any]) -> dict[str, float]:
    """NaN for what the run has not recorded."""
    targets = sum(domain["targets"] for split in ("valid", "test") for domain in result[split].values())
    trained = [record["seconds"] for record in result["history"] if record["losses"]]
    return {
        "parameters": result.get("parameters", np.nan),
        "epoch_seconds": float(np.median(trained)) if trained else np.nan,
        "rank_ms_per_target": 1000 * result.get("rank_seconds", np.nan) / targets,
        "peak_memory_mb": result.get("peak_memory_bytes", np.nan) / _MEGABYTE,
        "peak_gpu_memory_mb": result.get("peak_gpu_memory_bytes", np.nan) / _MEGABYTE,
    }


def _machine(result: dict[str, Any]) -> str:
    if not result["device"].startswith("cpu"):
        return "a GPU"
    return "1 CPU thread" if result["threads"] == 1 else f"{result['threads']} CPU threads"


def efficiency_table(study: Study) -> pd.DataFrame:
    """A row for each variant. A figure is the mean over the seeds that have it, and is of the runs' own mode."""
    rows = []
    for variant in study.ranks:
        results = study.results[variant]
        about = {"dataset": study.dataset, "mode": results[0]["protocol"]["mode"], "model": variant}
        means = pd.DataFrame(map(_costs, results)).mean().to_dict()
        machines = " or ".join(dict.fromkeys(map(_machine, results)))
        rows.append(about | means | {"seeds": len(results), "machine": machines} | study.caveats(variant))
    return pd.DataFrame(rows).round({"parameters": 0}).astype({"parameters": "Int64"})


def efficiency_cells(efficiency: pd.DataFrame) -> Table:
    columns = dict(_COLUMNS)
    if efficiency["peak_gpu_memory_mb"].isna().all():
        del columns["peak_gpu_memory_mb"]
    headings = ["Model", *(heading for heading, _ in columns.values())]
    rows = []
    for row in efficiency.to_dict("records"):
        texts = [NO_FIGURE if pd.isna(row[key]) else f"{row[key]:,.{places}f}" for key, (_, places) in columns.items()]
        rows.append([name_cell(row["model"], row), *map(Cell, texts)])

    first = efficiency.iloc[0]
    sentences = [
        f"Means over seeds: the median time to train an epoch, the time to rank one target with "
        f"{mode_in_words(first['mode'])}, and the most memory that training adds to the program and the data set."
    ]
    if efficiency["machine"].nunique() == 1:
        sentences.append(f"Each run had {first['machine']}.")
    else:
        headings.append("Run on")
        rows = [[*row, Cell(machine)] for row, machine in zip(rows, efficiency["machine"], strict=True)]
    if efficiency[list(columns)].isna().any(axis=None):
        sentences.append("A dash is a figure that the runs do not have.")
    note = with_caveats(efficiency, *sentences, tested=False)
    dataset = first["dataset"]
    header = [("", name) for name in headings]
    return Table(f"efficiency-{dataset}", f"Efficiency on {dataset}", note, header, rows, flush_right=True)
