"""A table as Markdown and as LaTeX. Names from the data stay text in both."""

import re

import pandas as pd

from recbole_cdsr.experiments.report.tables import Cell, Table

# Not pandas' escaping, which leaves characters that TeX misprints (<, |) or reads as arguments of a line break ([, *).
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"},
        **{"±": r"$\pm$", "†": r"$^\dagger$", "‡": r"$^\ddagger$", "λ": r"$\lambda$"},
    }
)
_FITTED = r"""\smallskip\small\setlength{\tabcolsep}{3pt}
% With booktabs and graphicx, the table gets proper rules, and shrinks if it is wider than the page.
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}
\providecommand{\resizebox}[3]{#3}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%
"""


def markdown(table: Table) -> str:
    def text(value: str) -> str:
        return re.sub(r"([\\`*_\[\]|$~])", r"\\\1", value).replace("&", "&amp;").replace("<", "&lt;")

    def cell(value: Cell) -> str:
        return {1: "**{}**", 2: "<u>{}</u>"}.get(value.place, "{}").format(text(value.text))

    rule = ["---" if index < table.labels else "---:" for index in range(len(table.header))]
    rows = [map(text, table.header), rule, *(map(cell, row) for row in table.rows)]
    return "\n".join([f"### {text(table.title)}", "", *(f"| {' | '.join(row)} |" for row in rows), "", table.note, ""])


def _latex_text(value: str) -> str:
    return value.translate(_LATEX)


def _latex_cell(cell: Cell) -> str:
    value = {1: r"\textbf{%s}", 2: r"\underline{%s}"}.get(cell.place, "%s") % _latex_text(cell.value)
    spread = cell.spread and rf"{{\tiny$\pm${cell.spread.removeprefix('0')}}}"
    return value + spread + _latex_text(cell.mark)


def latex(table: Table) -> str:
    columns = pd.MultiIndex.from_tuples([tuple(map(_latex_text, column)) for column in table.columns])
    frame = pd.DataFrame([map(_latex_cell, row) for row in table.rows], columns=columns)
    if not any(group for group, _ in table.columns):
        frame = frame.droplevel(0, axis="columns")
    text = frame.style.hide(axis="index").to_latex(
        environment="table*",
        position_float="centering",
        caption=_latex_text(f"{table.title}. {table.note}"),
        label="tab:" + re.sub(r"[^A-Za-z0-9_.-]", lambda other: f"{ord(other[0]):x}", table.key),
        # Figures start at one place in a column, whatever marks follow them.
        column_format="".join(
            "l" if group or index < table.labels else "r" for index, (group, _) in enumerate(table.columns)
        ),
        multicol_align="c",
        sparse_columns=True,
        hrules=True,
    )
    return text.replace(r"\begin{tabular}", _FITTED + r"\begin{tabular}").replace(r"\end{tabular}", r"\end{tabular}}")
