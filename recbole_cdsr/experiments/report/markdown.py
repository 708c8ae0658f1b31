"""A table as Markdown. Names from the data stay text."""

import re

from recbole_cdsr.experiments.report.tables import Cell, Table


def markdown(table: Table) -> str:
    def text(value: str) -> str:
        return re.sub(r"([\\`*_\[\]|$~])", r"\\\1", value).replace("&", "&amp;").replace("<", "&lt;")

    def cell(value: Cell) -> str:
        return {1: "**{}**", 2: "<u>{}</u>"}.get(value.place, "{}").format(text(value.text))

    rule = ["---" if index < table.labels else "---:" for index in range(len(table.header))]
    rows = [map(text, table.header), rule, *(map(cell, row) for row in table.rows)]
    return "\n".join([f"### {text(table.title)}", "", *(f"| {' | '.join(row)} |" for row in rows), "", table.note, ""])
