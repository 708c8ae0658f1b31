"""Results as rows of cells, and those as Markdown and LaTeX."""

import re
from dataclasses import dataclass

import pandas as pd

from recbole_cdsr.experiments.report.statistics import SIGNIFICANCE

RESULTS_NOTE = (
    "Test metrics, as mean ± standard deviation over seeds. The best is bold and the runner-up underlined. "
    f"† marks a difference from the best at p < {SIGNIFICANCE}, in a paired t-test over users with Holm's correction."
)
TRANSFER_NOTE = (
    "The same model with all of a user's history, and with only the target domain's. "
    "Means are over users, and so is the 95% confidence interval."
)
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"},
    **{"±": r"$\pm$", "†": r"$^\dagger$", "λ": r"$\lambda$"},
}


@dataclass(frozen=True)
class Cell:
    text: str
    place: int = 0  # 1 for the best and 2 for the runner-up


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    header: list[str]
    rows: list[list[Cell]]
    labels: int = 1  # how many columns hold names


def results_cells(title: str, results: pd.DataFrame) -> Table:
    columns, rows = results[["domain", "metric"]].drop_duplicates(), []
    for model, own in results.groupby("model", sort=False):
        cells = [Cell(str(model))]
        for row in own.itertuples():
            text = (
                f"{row.mean:.4f}" + (f" ± {row.std:.4f}" if row.seeds > 1 else "") + " †" * (row.p_value < SIGNIFICANCE)
            )
            cells.append(Cell(text, row.place) if row.targets else Cell("n/a"))
        rows.append([*cells, Cell(str(row.seeds)), Cell(f"{row.training_seconds:.0f}")])
    header = ["Model", *(f"{domain} {metric}" for domain, metric in columns.to_numpy()), "Seeds", "Training (s)"]
    return Table(title, RESULTS_NOTE, header, rows)


def transfer_cells(title: str, transfer: pd.DataFrame) -> Table:
    rows = []
    for row in transfer.itertuples():
        answer = "helps" if row.low > 0 else "hurts" if row.high < 0 else "unclear"
        interval = f"{row.low:+.4f} to {row.high:+.4f}" if row.users > 1 else "n/a"
        texts = (
            row.model,
            row.domain,
            f"{row.all_domains:.4f}",
            f"{row.own_domain:.4f}",
            f"{row.gain:+.4f}",
            interval,
            answer,
        )
        rows.append([Cell(text) for text in texts])
    metric = transfer["metric"].iloc[0]
    header = ["Model", "Domain", f"{metric}, all domains", f"{metric}, own domain", "Gain", "95% interval", "Answer"]
    return Table(f"Does the other domain help? {title}", TRANSFER_NOTE, header, rows, labels=2)


def markdown(table: Table) -> str:
    def text(value: str) -> str:
        return re.sub(r"([\\`*_\[\]|$~])", r"\\\1", value).replace("&", "&amp;").replace("<", "&lt;")

    def cell(value: Cell) -> str:
        return {1: "**{}**", 2: "<u>{}</u>"}.get(value.place, "{}").format(text(value.text))

    rule = ["---" if index < table.labels else "---:" for index in range(len(table.header))]
    rows = [map(text, table.header), rule, *(map(cell, row) for row in table.rows)]
    return "\n".join([f"### {text(table.title)}", "", *(f"| {' | '.join(row)} |" for row in rows), "", table.note, ""])


def latex(table: Table) -> str:
    def text(value: str) -> str:
        return value.translate(str.maketrans(_LATEX))

    def cell(value: Cell) -> str:
        return {1: r"\textbf{%s}", 2: r"\underline{%s}"}.get(value.place, "%s") % text(value.text)

    lines = [
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{text(table.title)}. {text(table.note)}}}",
        rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (len(table.header) - table.labels)}}}",
        r"\hline",
        " & ".join(map(text, table.header)) + r" \\ \hline",
        *(" & ".join(map(cell, row)) + r" \\" for row in table.rows),
        r"\hline",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"
