"""The formats of users' tables. Each reader gives the wanted columns, and the number of each row."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.cells import Values, joined, objects, values_of
from recbole_cdsr.ingest.columns import Wanted, plain
from recbole_cdsr.ingest.files import MAX_LINE_LENGTH, WORKBOOKS, blocks_of_lines, opened

_MAX_EMPTY_ROWS = 2_000_000  # more than a spreadsheet can have
_HEAD_ROWS = 100
_MAX_BLOCKS_IN_A_ROW = 200  # quoted line breaks let a row outgrow the limit on a line
_ROWS_PER_CHUNK = 2000  # Python's strings are large, and slow once they outgrow the cache
_BETWEEN_RECORDS = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Part:
    """The wanted columns of one file or frame. Row `i` is its `unit`, such as its line, number `numbers[i]`."""

    columns: dict[str, Values]
    source: object
    unit: str
    numbers: Sequence[int] | np.ndarray

    def column(self, role: str) -> Values:
        return self.columns[role] if role in self.columns else pa.nulls(len(self.numbers), pa.large_string())


def read_file(path: Path, wanted: Wanted, encoding: str, separator: str | None, skipped: Counter[str]) -> Part | None:
    """None for a file with no content. `skipped` counts the rows that hold no event."""
    with opened(path, encoding) as (file, suffix):
        start = file.peek()[:100]
        if not start:
            return None
        if suffix in (".parquet", ".pq") or start.startswith(b"PAR1\x15"):
            return _read_parquet(file if isinstance(file.raw, io.FileIO) else io.BytesIO(file.read()), path, wanted)
        if suffix in WORKBOOKS:
            return _read_workbook(io.BytesIO(file.read()), path, wanted, skipped)
        text = io.TextIOWrapper(file, encoding=encoding, newline="")
        if suffix in (".json", ".jsonl", ".ndjson") or re.match(rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"', start):
            return _read_json(text, path, wanted)
        marks = separator or ("\t" if suffix in (".inter", ".item") else ",\t;|")
        quoting = csv.QUOTE_NONE if suffix in (".inter", ".item") else csv.QUOTE_MINIMAL
        dialects = [{"delimiter": mark, "quoting": quoting} for mark in marks]
        return _read_delimited(blocks_of_lines(text, path), path, wanted, dialects, skipped)


def _read_parquet(file: IO[bytes], path: Path, wanted: Wanted) -> Part:
    # Spark's 96-bit times wrap around when read as nanoseconds.
    parquet = pyarrow.parquet.ParquetFile(file, coerce_int96_timestamp_unit="us")
    wanted.check_count(parquet.metadata.num_rows, path)
    header = parquet.schema_arrow.names
    names = {role: header[position] for role, position in wanted.resolve(header, path).items()}
    table = parquet.read(list(names.values()))
    return Part({role: values_of(table[name]) for role, name in names.items()}, path, "row", range(1, len(table) + 1))


def _read_workbook(file: IO[bytes], path: Path, wanted: Wanted, skipped: Counter[str]) -> Part | None:
    book = CalamineWorkbook.from_filelike(file)
    names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    sheets = {
        name: cells
        for name in names
        if (cells := book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False))
    }
    fitting = [name for name, rows in sheets.items() if any(map(wanted.is_header, rows[:_HEAD_ROWS]))] or list(sheets)
    if len(fitting) > 1:
        raise CDSRError(f"{path} has the sheets {', '.join(fitting)}. Save the one to read as a file of its own.")
    # A spreadsheet keeps 15 digits, so a longer number shows here as the rounded one that it is.
    rows = [
        [f"{cell:.15G}" if type(cell) in (int, float) else str(cell) for cell in row]
        for name in fitting
        for row in sheets[name]
    ]
    return _read_rows(enumerate(rows, 1), _header_likeness(rows[:_HEAD_ROWS], wanted)[1], path, "row", wanted, skipped)


def _filled(row: Sequence[str]) -> list[str]:
    return [cell for cell in row if cell.strip()]


def _header_likeness(head: list[list[str]], wanted: Wanted) -> tuple[tuple[int, ...], int]:
    """How much the best of these rows looks like a header, and its index."""
    likeness = (
        ((len(wanted.recognised(cells)), min(len(cells), max(2, len(wanted.roles))), -index, len(cells)), index)
        for index, cells in enumerate(map(_filled, head))
    )
    return max(likeness, default=((), 0))


def _read_delimited(
    blocks: Iterator[IO[str]], path: Path, wanted: Wanted, dialects: list[dict[str, Any]], skipped: Counter[str]
) -> Part | None:
    """The separator is the one under which some line looks most like a header."""
    line = 1  # on which the row being read began

    def bounded() -> Iterator[IO[str]]:
        for _, of_one_row in groupby(blocks, lambda _: line):
            for count, block in enumerate(of_one_row):
                if count == _MAX_BLOCKS_IN_A_ROW:
                    raise csv.Error("the row has no end")
                yield block

    lines = chain.from_iterable(bounded())
    head = list(islice(lines, _HEAD_ROWS))
    tries = [[next(csv.reader([line[:50_000]], **dialect), []) for line in head] for dialect in dialects]
    judged = [_header_likeness(rows, wanted) for rows in tries]
    best = judged.index(max(judged))
    start = judged[best][1]
    cells = _filled(tries[best][start]) if head else []
    # A space after every separator is part of the separator.
    spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
    reader = csv.reader(chain(head[start:], lines), strict=True, skipinitialspace=spaced, **dialects[best])

    def numbered() -> Iterator[tuple[int, list[str]]]:
        nonlocal line
        yield from enumerate(tries[best][:start], 1)
        line = start + 1
        try:
            for row in reader:
                yield line, row
                line = start + 1 + reader.line_num
        except csv.Error as error:
            cure = 'A value that starts with " must end with one, and a " inside it is written "".'
            raise CDSRError(f"{path}, line {line}: {error}. {cure}") from None

    callers_limit = csv.field_size_limit(MAX_LINE_LENGTH)
    try:
        return _read_rows(numbered(), start, path, "line", wanted, skipped)
    finally:
        csv.field_size_limit(callers_limit)


def _read_rows(
    rows: Iterator[tuple[int, list[str]]], start: int, path: Path, unit: str, wanted: Wanted, skipped: Counter[str]
) -> Part | None:
    """`start` is the index of the row that looks most like a header."""
    head = list(islice(rows, start + 1))
    if not head or not _filled(header := head[start][1]):
        return None
    assumed, least = wanted.assumed_header(), min(2, len(wanted.roles))
    first = next((index for index, (_, row) in enumerate(head) if len(_filled(row)) >= least), start)
    # In a list of one column, a word such as "product" further down is an id.
    if assumed and not (wanted.is_header(header) and (start == first or len(_filled(header)) > 1)):
        header, start = assumed, first
        rows = chain(head[start:], rows)
    skipped["title rows"] += start
    positions = wanted.resolve(header, path)
    width, key, pick = len(header), min(positions.values()), itemgetter(*positions.values(), 0)
    names = [plain(name) for name in _filled(header)] if header is not assumed else None
    chunks, count = list[list[Any]](), 0
    while True:
        cells: list[str] = []
        numbers, number = [], 0
        for number, row in islice(rows, _ROWS_PER_CHUNK):
            if len(row) != width or not row[key].strip() or row[key].lstrip("\ufeff") == header[key]:
                filled = _filled(row)
                if not filled or (len(filled) == len(names or ()) and [plain(cell[:200]) for cell in filled] == names):
                    skipped["repeated headers" if filled else "empty rows"] += 1
                    continue
                if _filled(row[width:]):
                    raise CDSRError(
                        f"{path}, {unit} {number} has {len(row)} cells, and the header has {width}. "
                        "Put double quotes around a value that holds the separator, or name every column in a header."
                    )
                row += [""] * (width - len(row))
            cells += pick(row)
            numbers.append(number)
        columns = (pa.array(cells[index :: len(positions) + 1], pa.large_string()) for index in range(len(positions)))
        chunks.append([np.array(numbers, np.int64), *columns])
        wanted.check_count(count := count + len(numbers), path)
        if len(chunks) * _ROWS_PER_CHUNK - count > _MAX_EMPTY_ROWS + count:
            raise CDSRError(f"{path} has more than {_MAX_EMPTY_ROWS:,} rows without an event. Remove them.")
        if not number:
            lines, *parts = zip(*chunks, strict=True)
            return Part(dict(zip(positions, map(joined, parts), strict=True)), path, unit, np.concatenate(lines))


def _json_records(text: IO[str], path: Path, of_items: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of JSON Lines or of one array, with their lines, without holding the whole file."""
    # Numbers stay as typed, so that long ids and exact times survive.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).raw_decode
    buffer, start, end, line, in_array, more, gap = "", 0, 0, 1, False, True, 0
    while True:
        line += buffer.count("\n", start, end)
        if more and len(buffer) - end < MAX_LINE_LENGTH:
            buffer, end, more = buffer[end:] + (block := text.read(MAX_LINE_LENGTH)), 0, bool(block)
        start, end = end, _BETWEEN_RECORDS.match(buffer, end).end()  # type: ignore[union-attr]
        if (gap := gap + end - start + 1) > MAX_LINE_LENGTH:
            raise CDSRError(f"{path}, line {line}: {MAX_LINE_LENGTH:,} characters follow without a JSON object.")
        if end == len(buffer) and more:
            continue
        if end == len(buffer) and not in_array:
            return
        if buffer.startswith("]" if in_array else "[", end):
            end, in_array = end + 1, not in_array
            continue
        line, start, gap = line + buffer.count("\n", start, end), end, 0
        try:
            record, end = decode(buffer, start)
        except (ValueError, RecursionError):
            record = None
        if of_items and isinstance(record, str):  # a list of ids
            record = {"item": record}
        if not isinstance(record, dict):
            raise CDSRError(
                f"{path}, line {line}: {buffer[start : start + 40]!r} is not a whole JSON object of up to "
                f"{MAX_LINE_LENGTH:,} characters. Save the log as JSON Lines or as an array, one object an event."
            )
        yield line, record


def _json_values(values: Iterable[Any]) -> Values:
    try:
        return pa.array(values, pa.large_string())
    except (pa.ArrowException, UnicodeError):
        return objects(values)


def _read_json(text: IO[str], path: Path, wanted: Wanted) -> Part | None:
    """A key may be absent from any record, so columns are chosen once all have been seen."""
    records, useful, lines = _json_records(text, path, wanted.of_items), dict[str, bool](), []
    chunks: list[dict[str, Values]] = []
    while chunk := list(islice(records, _ROWS_PER_CHUNK)):
        wanted.check_count(len(chunks) * _ROWS_PER_CHUNK + len(chunk), path)
        numbers, rows = zip(*chunk, strict=True)
        for key in dict.fromkeys(chain.from_iterable(rows)):
            useful[key] = wanted.of_items or bool(wanted.recognised([key]))
        chunks.append({key: _json_values([row.get(key) for row in rows]) for key in useful if useful[key]})
        lines.append(np.array(numbers))
    if not chunks:
        return None
    header, blanks = list(useful), [pa.nulls(len(numbers), pa.large_string()) for numbers in lines]
    columns = {
        role: joined([chunk.get(header[position], blank) for chunk, blank in zip(chunks, blanks, strict=True)])
        for role, position in wanted.resolve(header, path).items()
    }
    return Part(columns, path, "line", np.concatenate(lines))
