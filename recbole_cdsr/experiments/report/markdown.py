"""A table as Markdown. Names from the data stay text."""

import re

from recbole_cdsr.experiments.report.tables import Cell, Table, one_line

_PLACES = {1: "**{}**", 2: "<u>{}</u>"}


def _escaped(text: str) -> str:
    text = re.sub(r"([\\`*_\[\]|$~])", r"\\\1", one_line(text))
    return text.replace("&", "&amp;").replace("<", "&lt;")


def _cell(cell: Cell) -> str:
    return _PLACES.get(cell.place, "{}").format(_escaped(cell.text))


def markdown(table: Table) -> str:
    rule = ["---" if index < table.labels else "---:" for index in range(len(table.header))]
    rows = [map(_escaped, table.header), rule, *(map(_cell, row) for row in table.rows)]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"### {_escaped(table.title)}", "", *lines, "", table.note_with_places, ""])
