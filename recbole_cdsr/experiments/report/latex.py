"""A table as LaTeX that fits a two-column paper's page and needs no package. Names from the data stay text.

Domains that do not fit side by side are stacked, long names wrap, and a long table goes on in further floats.
Lengths are counted in digits of Computer Modern, the widest of the usual fonts.
"""

import re
from collections.abc import Iterator
from itertools import chain, groupby, zip_longest
from typing import NamedTuple

from recbole_cdsr.experiments.report.tables import Cell, Table

# Not pandas' escaping, which leaves characters that TeX misprints (<, |) or reads as arguments of a line break ([, *).
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "–": "--"},
        **{"±": r"$\pm$", "†": r"$^\dagger$", "‡": r"$^\ddagger$"},
        **{"λ": r"$\lambda$", "π": r"$\pi$", "×": r"$\times$"},
    }
)
# How many digits across, and lines down, each size puts on LaTeX's own two-column page. Publishers' pages are larger.
_SIZES = {"small": (100, 37), "footnotesize": (109, 42), "scriptsize": (117, 51)}
_PAGE_WIDTH = _SIZES["scriptsize"][0]
_GAP, _SPREAD, _BOLD = 1.0, 5.3, 1.14
_NAME_WIDTHS = (40, 27, 14)

# \cline's rules would run into each other, and \cmidrule needs booktabs.
_GROUP_RULE = r"\kern\tabcolsep\hrulefill\kern\tabcolsep"
_FLOAT = r"""\begin{table*}
\centering
\caption{%(caption)s}
\label{tab:%(label)s}
\medskip\%(size)s\setlength{\tabcolsep}{%(padding).1fpt}\renewcommand{\arraystretch}{1.05}
%% With booktabs the table gets proper rules. With graphicx it shrinks to a page that is narrower than usual.
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}
\providecommand{\resizebox}[3]{#3}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
\begin{tabular}{@{}%(columns)s@{}}
\toprule
%(body)s
\bottomrule
\end{tabular}}
\end{table*}
"""

Block = list[int]  # the columns that stand side by side, names included


class Lines(NamedTuple):
    text: str
    height: int


def _escaped(text: str) -> str:
    return " ".join(text.split()).translate(_ESCAPES)


def _text_width(text: str) -> float:
    def width(character: str) -> float:
        return 2 if character in "MWm@%" else 1.5 if character.isupper() or character in "w=+&#<>" else 1

    return sum(0.7 if character in " .,:-()ijlft" else width(character) for character in text)


def _lines(text: str, room: float) -> list[str]:
    """Broken after spaces, hyphens and underscores, and within a word that is too long for a line."""
    lines = [""]
    for word in re.findall(r"[^\s_-]*[\s_-]*", text):
        for piece in [word] if _text_width(word.strip()) <= room else word:
            if lines[-1] and _text_width((lines[-1] + piece).strip()) > room:
                lines.append("")
            lines[-1] += piece
    return [line.strip() for line in lines]


def _stacked(lines: list[str], alignment: str, anchor: str) -> str:
    text = r"\\".join(map(_escaped, lines))
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{text}\end{{tabular}}" if len(lines) > 1 else text


def _figure(cell: Cell) -> str:
    value = {1: r"\textbf{%s}", 2: r"\underline{%s}"}.get(cell.place, "%s") % _escaped(cell.value)
    if not cell.spread:
        return value + _escaped(cell.mark)
    return value + "$" + r"^\dagger" * bool(cell.mark) + rf"_{{\pm{cell.spread.removeprefix('0')}}}$"


def _figure_width(cell: Cell) -> float:
    return _text_width(cell.value) * (_BOLD if cell.place == 1 else 1) + (_SPREAD if cell.spread else len(cell.mark))


class _Layout:
    """A table whose names wrap at `name_width`."""

    def __init__(self, table: Table, name_width: float) -> None:
        self.table, self.name_width = table, name_width
        self.widths = [self._column_width(column) for column in range(len(table.columns))]
        self.blocks = self._blocks()
        self.width = self._width(self.blocks)
        self.size = next((size for size, (width, _) in _SIZES.items() if self.width <= width), "scriptsize")
        self.page_width, self.page_lines = _SIZES[self.size]

    def _name(self, cell: Cell) -> list[str]:
        *lines, last = _lines(cell.value, self.name_width)
        return [*lines, last + cell.mark]

    def _column_width(self, column: int) -> float:
        heading, cells = Cell(self.table.columns[column][1]), [row[column] for row in self.table.rows]
        names, figures = ([heading, *cells], []) if column < self.table.labels else ([heading], cells)
        lines = (line for name in names for line in self._name(name))
        return _GAP + max([*map(_text_width, lines), *map(_figure_width, figures)])

    def _width(self, blocks: list[Block]) -> float:
        """Stacked blocks share the columns of one tabular."""
        widths = ([self.widths[column] for column in block] for block in blocks)
        return sum(map(max, zip_longest(*widths, fillvalue=0.0))) - _GAP

    def _blocks(self) -> list[Block]:
        """As few as fit the page, with whole groups where they can be. The extras are kept if all fits in one."""
        table, every = self.table, list(range(len(self.widths)))
        if self._width([every]) <= _PAGE_WIDTH:
            return [every]
        names, figures = every[: table.labels], every[table.labels : len(every) - table.extras]
        groups = [list(own) for _, own in groupby(figures, lambda column: table.columns[column][0] or column)]
        for units in (groups, [[column] for column in figures]):
            for count in range(1, len(units) + 1):
                size = -(-len(units) // count)
                blocks = [[*names, *chain(*units[start : start + size])] for start in range(0, len(units), size)]
                if self._width(blocks) <= _PAGE_WIDTH:
                    return blocks
        return blocks

    def _groups(self, block: Block) -> Lines:
        cells, rules, height = [], [], 0
        for group, own in groupby(block, lambda column: self.table.columns[column][0]):
            widths = [self.widths[column] for column in own]
            if group:
                lines = _lines(group, sum(widths) - _GAP)
                cells.append(rf"\multicolumn{{{len(widths)}}}{{c}}{{{_stacked(lines, 'c', 'b')}}}")
                height = max(height, len(lines))
            else:
                cells += [""] * len(widths)
            rules.append(rf"\multispan{{{len(widths)}}}" + _GROUP_RULE * bool(group))
        return Lines(f"{' & '.join(cells)}\\\\\n{' & '.join(rules)}\\cr\n" if height else "", height)

    def _head(self, block: Block) -> Lines:
        groups, names = self._groups(block), [self._name(Cell(self.table.columns[column][1])) for column in block]
        text = groups.text + " & ".join(_stacked(lines, "l", "b") for lines in names) + "\\\\\n\\midrule"
        return Lines(text, groups.height + max(map(len, names)) + 1)  # the rules take about a line

    def _row(self, row: list[Cell], block: Block) -> Lines:
        names = [self._name(cell) for cell in row[: self.table.labels]]
        figures = [_figure(row[column]) for column in block[self.table.labels :]]
        text = " & ".join([*(_stacked(lines, "l", "t") for lines in names), *figures])
        return Lines(text + "\\\\", max(map(len, names)))

    def _parts(self, block: Block) -> Iterator[Lines]:
        """The block in pieces of at most a page, each with the headings."""
        part = head = self._head(block)
        for row in (self._row(row, block) for row in self.table.rows):
            if part.height + row.height > self.page_lines and part is not head:
                yield part
                part = head
            part = Lines(f"{part.text}\n{row.text}", part.height + row.height)
        yield part

    def pages(self) -> list[str]:
        pages, room = list[list[str]](), 0
        for part in chain.from_iterable(map(self._parts, self.blocks)):
            if part.height > room:
                pages.append([])
                room = self.page_lines
            pages[-1].append(part.text)
            room -= part.height
        return ["\n\\midrule\n".join(page) for page in pages]


def latex(table: Table) -> str:
    layouts = (_Layout(table, width) for width in _NAME_WIDTHS)
    layout = min(layouts, key=lambda layout: (layout.width > _PAGE_WIDTH, len(layout.blocks)))
    label = re.sub(r"[^A-Za-z0-9_.-]", lambda other: f"{ord(other[0]):x}", table.key)
    count = max(map(len, layout.blocks))
    shared = {
        "size": layout.size,
        "padding": min(2 * (_GAP + max(layout.page_width - layout.width, 0) / count), 5),  # a digit is 4 pt or more
        "columns": "l" * count,  # figures start at one place in a column, whatever marks follow them
    }
    floats = []
    for number, body in enumerate(layout.pages(), 1):
        caption = f"{table.title}. {table.note}" if number == 1 else f"{table.title}, continued."
        own = {"caption": _escaped(caption), "label": label + f"-{number}" * (number > 1), "body": body}
        floats.append(_FLOAT % (shared | own))
    return "\n".join(floats)
