"""Tables that come as rows of text, with or without a header: delimited text and workbooks."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.cells import joined
from recbole_cdsr.ingest.columns import Wanted, plain_names
from recbole_cdsr.ingest.files import MAX_LINE_LENGTH
from recbole_cdsr.ingest.parts import ROWS_PER_CHUNK, Part

Row: TypeAlias = tuple[int, list[str]]  # with its line, or its number in a sheet
_MAX_EMPTY_ROWS = 2_000_000  # more than a spreadsheet can have
_HEAD_ROWS = 100  # in which a header is looked for
_HEAD_WIDTH = 50_000  # characters of each of them
_MAX_BLOCKS_IN_A_ROW = 200  # quoted line breaks let a row outgrow the limit on a line
_FOOTER = re.compile(r"(?i)\s*((grand |sub)?totals?|sum|```):?\s*")
_STAND_IN = "\x1f"  # for a separator of several characters, which Python's reader does not take


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoted: bool = True
    is_given: bool = False
    """Whether the user named it."""

    def reader(self, lines: Iterable[str], **options: Any) -> Any:
        if len(self.separator) > 1:  # as in MovieLens, which has no quoting
            lines = (line.replace(self.separator, _STAND_IN) for line in lines)
            return csv.reader(lines, delimiter=_STAND_IN, quoting=csv.QUOTE_NONE, **options)
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=self.separator, quoting=quoting, **options)


class _Likeness(NamedTuple):
    """How much a row looks like a header. Earlier fields count first."""

    known_names: int
    cells_that_count: int
    earliness: int
    cells: int

    @property
    def row(self) -> int:
        return -self.earliness


def read_workbook(file: IO[bytes], path: Path, wanted: Wanted, skipped: Counter[str]) -> Part | None:
    book = CalamineWorkbook.from_filelike(file)
    sheets = {}
    for sheet in book.sheets_metadata:
        if sheet.visible != SheetVisibleEnum.Visible:
            continue
        if cells := book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(skip_empty_area=False):
            sheets[sheet.name] = cells
    fitting = [name for name, rows in sheets.items() if any(map(wanted.is_header, rows[:_HEAD_ROWS]))] or list(sheets)
    if not fitting:
        return None
    if len(fitting) > 1:
        raise CDSRError(f"{path} has the sheets {', '.join(fitting)}. Save the one to read as a file of its own.")
    # A spreadsheet keeps 15 digits, so a longer number shows here as the rounded one that it is.
    rows = [[f"{cell:.15G}" if type(cell) in (int, float) else str(cell) for cell in row] for row in sheets[fitting[0]]]
    header_row = _likeliest_header(rows[:_HEAD_ROWS], wanted).row
    return _read_rows(enumerate(rows, 1), header_row, path, "row", wanted, skipped)


def read_delimited(
    blocks: Iterator[IO[str]], path: Path, wanted: Wanted, dialects: list[Dialect], skipped: Counter[str]
) -> Part | None:
    """`blocks` hold whole lines. The dialect is the one under which some line looks most like a header."""
    line = 1  # on which the row being read began

    def bounded_blocks() -> Iterator[IO[str]]:
        last_line, blocks_of_row = 0, 0
        for block in blocks:
            blocks_of_row = blocks_of_row + 1 if line == last_line else 1
            last_line = line
            if blocks_of_row > _MAX_BLOCKS_IN_A_ROW:
                raise csv.Error("the row has no end")
            yield block

    lines = chain.from_iterable(bounded_blocks())
    head = list(islice(lines, _HEAD_ROWS))
    if not head:
        return None
    dialect, head_rows, header_row = _best_dialect(head, dialects, wanted)
    names = _filled(head_rows[header_row])
    # A space after every separator is part of the separator.
    spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
    reader = dialect.reader(chain(head[header_row:], lines), strict=True, skipinitialspace=spaced)

    def numbered_rows() -> Iterator[Row]:
        nonlocal line
        yield from enumerate(head_rows[:header_row], 1)
        line = header_row + 1
        try:
            for row in reader:
                yield line, row
                line = header_row + 1 + reader.line_num
        except csv.Error as error:
            cure = 'A value that starts with " must end with one, and a " inside it is written "".'
            raise CDSRError(f"{path}, line {line}: {error}. {cure}") from None

    callers_limit = csv.field_size_limit(MAX_LINE_LENGTH)
    try:
        return _read_rows(numbered_rows(), header_row, path, "line", wanted, skipped)
    finally:
        csv.field_size_limit(callers_limit)


def _filled(row: Sequence[str]) -> list[str]:
    return [cell for cell in row if cell.strip()]


def _likeliest_header(head: list[list[str]], wanted: Wanted) -> _Likeness:
    enough_cells = max(2, len(wanted.roles))
    return max(
        _Likeness(len(wanted.recognised(cells)), min(len(cells), enough_cells), -index, len(cells))
        for index, cells in enumerate(map(_filled, head))
    )


def _best_dialect(head: list[str], dialects: list[Dialect], wanted: Wanted) -> tuple[Dialect, list[list[str]], int]:
    """The dialect, the rows of the head under it, and the index of their likeliest header."""
    width = len(wanted.assumed_header() or ())
    tried = []
    for dialect in dialects:
        rows: list[list[str]] = [next(dialect.reader([line[:_HEAD_WIDTH]]), []) for line in head]
        header = _likeliest_header(rows, wanted)
        # Without a header, `1::Heat (1995)::Action|Crime|Thriller` shows its separator only beside other lines.
        rows_that_fit = 0
        if width > 1 and not wanted.is_header(rows[header.row]):
            rows_that_fit = sum(len(row) == width for row in rows)
        merit = (header.known_names, dialect.is_given, rows_that_fit, header)
        tried.append((merit, (dialect, rows, header.row)))
    return max(tried, key=itemgetter(0))[1]


def _read_rows(
    rows: Iterator[Row], header_row: int, path: Path, unit: str, wanted: Wanted, skipped: Counter[str]
) -> Part | None:
    """`header_row` is the index of the row that looks most like a header."""
    head = list(islice(rows, header_row + 1))
    header = head[header_row][1]
    if not _filled(header):
        return None
    fewest_cells = min(2, len(wanted.roles))
    first_row = next((index for index, (_, row) in enumerate(head) if len(_filled(row)) >= fewest_cells), header_row)
    # In a list of one column, a word such as "product" further down is an id.
    has_header = wanted.is_header(header) and (header_row == first_row or len(_filled(header)) > 1)
    assumed = wanted.assumed_header()
    if assumed and len(assumed) == 1 and len(_filled(head[first_row][1])) > 1:
        assumed = None  # this is no plain list, but a table that lacks the wanted name
    if has_header or not assumed:
        skipped["title rows"] += header_row
        return _Body(header, plain_names(_filled(header)), path, unit).read(rows, wanted, skipped)
    skipped["title rows"] += first_row
    return _Body(assumed, None, path, unit).read(chain(head[first_row:], rows), wanted, skipped)


def _refuse_a_footer(items: Part) -> None:
    """A row of totals would become a new product. In a log it is refused for its missing cells."""
    last = items.columns["item"][-1].as_py()
    if _FOOTER.fullmatch(last):
        raise CDSRError(
            f"{items.source}, {items.unit} {items.numbers[-1]}: the last row, {last!r}, looks like no item. "
            "Remove it, or move it up if it is one."
        )


@dataclass(frozen=True)
class _Body:
    """The rows below a header."""

    header: list[str]
    names_in_file: list[str] | None
    """The plain names by which a repeated header is known. None if the header is only assumed."""
    path: Path
    unit: str

    def read(self, rows: Iterator[Row], wanted: Wanted, skipped: Counter[str]) -> Part:
        positions = wanted.resolve(self.header, self.path)
        chunks: list[Part] = []
        kept = left_out = 0
        while True:
            chunk, empty = self._read_chunk(islice(rows, ROWS_PER_CHUNK), positions, skipped)
            chunks.append(chunk)
            kept += len(chunk.numbers)
            left_out += empty
            wanted.check_count(kept, self.path)
            if left_out > _MAX_EMPTY_ROWS + kept:
                raise CDSRError(f"{self.path} has more than {_MAX_EMPTY_ROWS:,} rows without an event. Remove them.")
            if len(chunk.numbers) + empty < ROWS_PER_CHUNK:
                break
        columns = {role: joined([chunk.columns[role] for chunk in chunks]) for role in positions}
        part = Part(columns, self.path, self.unit, np.concatenate([chunk.numbers for chunk in chunks]))
        if wanted.further and "item" in columns and len(self.header) > 1 and kept:
            _refuse_a_footer(part)
        return part

    def _read_chunk(self, rows: Iterator[Row], positions: dict[str, int], skipped: Counter[str]) -> tuple[Part, int]:
        """The rows that hold something, and the number of the others."""
        width = len(self.header)
        # One cell tells nearly every row from an empty one and from a repeated header.
        probe = min(positions.values())
        probe_name = self.header[probe]
        pick = itemgetter(*positions.values(), 0)  # the extra cell makes it a tuple even for one column
        cells: list[str] = []
        numbers, left_out = [], 0
        for number, row in rows:
            if len(row) != width or not row[probe].strip() or row[probe].lstrip("\ufeff") == probe_name:
                if reason := self._reason_to_skip(row):
                    skipped[reason] += 1
                    left_out += 1
                    continue
                row = self._padded(row, number)
            cells += pick(row)
            numbers.append(number)
        step = len(positions) + 1
        columns = {role: pa.array(cells[index::step], pa.large_string()) for index, role in enumerate(positions)}
        return Part(columns, self.path, self.unit, np.array(numbers, np.int64)), left_out

    def _reason_to_skip(self, row: list[str]) -> str | None:
        filled = _filled(row)
        if not filled:
            return "empty rows"
        if len(filled) == len(self.names_in_file or ()) and plain_names(filled) == self.names_in_file:
            return "repeated headers"
        return None

    def _padded(self, row: list[str], number: int) -> list[str]:
        width = len(self.header)
        if _filled(row[width:]):
            raise CDSRError(
                f"{self.path}, {self.unit} {number} has {len(row)} cells, and the header has {width}. "
                "Put double quotes around a value that holds the separator, or name every column in a header."
            )
        return row + [""] * (width - len(row))
