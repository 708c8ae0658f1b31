"""A table as LaTeX that fits a two-column paper's page and needs no package. Names from the data stay text.

Columns and rows are only counted here: domains that are too many to stand side by side are stacked, and a long table
goes on in further floats. TeX does the measuring. It sets the figures, and wraps the names in the width that is left.
"""

import math
import re
import textwrap
from collections.abc import Iterator
from itertools import chain, groupby
from typing import NamedTuple

from recbole_cdsr.experiments.report.tables import Cell, Table, one_line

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
_PLACES = {1: r"\textbf{%s}", 2: r"\underline{%s}"}
_SUPERSCRIPTS = {"": "", "†": r"^\dagger", "*": "^*"}
# TeX hyphenates words, but finds no place to break what is no word.
_UNBREAKABLE = re.compile(r"([^\s_=-]{16,}|[^\sa-z_=-]{8,})")
_HEADING_EM = 6  # about the width of a figure with its spread
_HEADING_CHARACTERS = 10  # in a line of that width
_SHORT_HEADING = 5  # so many characters never wrap

# \cline's rules would run into each other, and \cmidrule needs booktabs.
_GROUP_RULE = r"\kern\tabcolsep\hrulefill\kern\tabcolsep"
_FLOAT = r"""\begin{table*}
\centering
\caption{%(caption)s}
\label{tab:%(label)s}
\medskip\%(size)s\setlength{\tabcolsep}{%(padding)dpt}\renewcommand{\arraystretch}{1.05}
%% With booktabs the table gets proper rules. With graphicx it shrinks to a page that is narrower than usual.
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}
\providecommand{\resizebox}[3]{#3}
\def\body{\begin{tabular}{@{}%(columns)s@{}}
\toprule
%(body)s
\bottomrule
\end{tabular}}
%% Text wraps where it is too wide. The table is first measured without its names, which get what is left of the page.
\def\wrap#1#2#3#4{\sbox0{#4}\ifdim\wd0>#3\parbox[#1]{#3}{#2\strut\hspace{0pt}#4\nobreak\hspace{0pt}\strut}\else#4\fi}
\def\head#1#2{\wrap{b}{\centering}{#1}{#2}}
\def\name#1{}\sbox0{\body}
\edef\room{\the\dimexpr(468pt-\wd0)/%(labels)d\relax}
\def\name#1{\wrap{t}{\raggedright}{\room}{#1}}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\body}
\end{table*}
"""

Block = list[int]  # the columns that stand side by side, names included


class _Size(NamedTuple):
    """What a font size puts on LaTeX's own two-column page. Publishers' pages are larger."""

    name: str
    columns: int
    padding: int  # in points, on each side of a column
    page_lines: int
    name_characters: int  # in a line, at the least


_SIZES = (_Size("small", 6, 5, 37, 24), _Size("footnotesize", 7, 4, 42, 20), _Size("scriptsize", 9, 2, 51, 12))


class _Lines(NamedTuple):
    text: str
    height: int


def _escaped(text: str) -> str:
    return one_line(text).translate(_ESCAPES)


def _breakable(name: str) -> str:
    """Escaped, with places at which TeX may break a line. It prefers spaces."""
    parts = []
    for part in _UNBREAKABLE.split(one_line(name)):
        if _UNBREAKABLE.fullmatch(part):
            parts.append(r"\nolinebreak[3]".join(map(_escaped, part)))
        else:
            parts.append(part.translate(_ESCAPES))
    return re.sub(r"(\\_|=)(?=.)", r"\1\\allowbreak{}", "".join(parts))


def _height(text: str, characters: int) -> int:
    """The lines to allow for. What is no word may be all capitals, and so counts twice."""
    doubled = _UNBREAKABLE.sub(r"\1\1", one_line(text))
    return max(1, len(textwrap.wrap(doubled, characters)))


def _name(cell: Cell, characters: int) -> _Lines:
    return _Lines(rf"\name{{{_breakable(cell.value)}{_escaped(cell.mark)}}}", _height(cell.value, characters))


def _heading(text: str, span: int = 1) -> _Lines:
    if len(one_line(text)) <= _SHORT_HEADING:
        return _Lines(_escaped(text), 1)
    return _Lines(rf"\head{{{span * _HEADING_EM}em}}{{{_breakable(text)}}}", _height(text, span * _HEADING_CHARACTERS))


def _figure(cell: Cell) -> _Lines:
    value = _PLACES.get(cell.place, "%s") % _escaped(cell.value)
    if cell.value.startswith("-"):
        value = value.replace("-", "$-$", 1)
    mark = _SUPERSCRIPTS[cell.mark]
    if not cell.spread:
        return _Lines(f"{value}${mark}$" if mark else value, 1)
    return _Lines(rf"{value}${mark}_{{\pm{cell.spread.removeprefix('0')}}}$", 1)


def _side_by_side(cells: list[_Lines]) -> _Lines:
    return _Lines(" & ".join(cell.text for cell in cells) + r"\\", max(cell.height for cell in cells))


def _stacked(*parts: _Lines) -> _Lines:
    return _Lines("\n".join(part.text for part in parts), sum(part.height for part in parts))


def _in_even_parts(units: list[Block], most: int) -> list[Block]:
    """The columns of the units, in as few parts of at most so many units as can be."""
    size = math.ceil(len(units) / math.ceil(len(units) / most))
    return [list(chain(*units[start : start + size])) for start in range(0, len(units), size)]


class _Layout:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.blocks = self._blocks()
        self.column_count = max(map(len, self.blocks))
        self.size = next(size for size in _SIZES if self.column_count <= size.columns)

    def _blocks(self) -> list[Block]:
        """As few as fit the page, with whole groups where they can be. The extras are kept if all fits in one."""
        table = self.table
        every = list(range(len(table.columns)))
        most = _SIZES[-1].columns - table.labels
        if len(every) - table.labels <= most:
            return [every]
        names, figures = every[: table.labels], every[table.labels : len(every) - table.extras]
        groups = [list(own) for _, own in groupby(figures, lambda column: table.columns[column][0] or column)]
        if max(map(len, groups)) > most:
            groups = [[column] for column in figures]
        return [names + part for part in _in_even_parts(groups, most // max(map(len, groups)))]

    def _groups(self, block: Block) -> _Lines:
        cells, rules = [], []
        for group, own in groupby(block, lambda column: self.table.columns[column][0]):
            span = len(list(own))
            rules.append(rf"\multispan{{{span}}}{_GROUP_RULE if group else ''}")
            if group:
                text, height = _heading(group, span)
                cells.append(_Lines(rf"\multicolumn{{{span}}}{{c}}{{{text}}}", height))
            else:
                cells += [_Lines("", 0)] * span
        return _stacked(_side_by_side(cells), _Lines(" & ".join(rules) + r"\cr", 0))

    def _names(self, cells: list[Cell]) -> list[_Lines]:
        return [_name(cell, self.size.name_characters // len(cells) + 1) for cell in cells]

    def _head(self, block: Block) -> _Lines:
        groups, headings = zip(*(self.table.columns[column] for column in block), strict=True)
        names = self._names([Cell(heading) for heading in headings[: self.table.labels]])
        row = _side_by_side([*names, *map(_heading, headings[self.table.labels :])])
        head = _stacked(row, _Lines(r"\midrule", 1))  # the rules take about a line
        return _stacked(self._groups(block), head) if any(groups) else head

    def _row(self, row: list[Cell], block: Block) -> _Lines:
        figures = [_figure(row[column]) for column in block[self.table.labels :]]
        return _side_by_side([*self._names(row[: self.table.labels]), *figures])

    def _parts(self, block: Block) -> Iterator[_Lines]:
        """The block in pieces of at most a page, each with the headings."""
        part = head = self._head(block)
        for index, cells in enumerate(self.table.rows):
            row = self._row(cells, block)
            if index == len(self.table.rows) - self.table.footer:
                row = _stacked(_Lines(r"\midrule", 1), row)
            if part.height + row.height > self.size.page_lines and part is not head:
                yield part
                part = head
            part = _stacked(part, row)
        yield part

    def pages(self) -> list[str]:
        pages: list[list[str]] = []
        room = 0
        for part in chain.from_iterable(map(self._parts, self.blocks)):
            if part.height > room:
                pages.append([])
                room = self.size.page_lines
            pages[-1].append(part.text)
            room -= part.height
        return ["\n\\midrule\n".join(page) for page in pages]


def latex(table: Table) -> str:
    layout = _Layout(table)
    label = re.sub(r"[^A-Za-z0-9_.-]", lambda other: f"{ord(other[0]):x}", table.key)
    alignment = "r" if table.flush_right else "l"  # figures then start at one place, whatever marks follow them
    shared = {
        "size": layout.size.name,
        "padding": layout.size.padding,
        "labels": table.labels,
        "columns": "l" * table.labels + alignment * (layout.column_count - table.labels),
    }
    floats = []
    for number, body in enumerate(layout.pages(), 1):
        if number == 1:
            own = {"caption": _escaped(f"{table.title}. {table.note_with_places}"), "label": label}
        else:
            own = {"caption": _escaped(f"{table.title}, continued."), "label": f"{label}-{number}"}
        floats.append(_FLOAT % (shared | own | {"body": body}))
    return "\n".join(floats)
