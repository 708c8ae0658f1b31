"""Files of records: JSON Lines, one JSON array, or a Python dict on each line."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import pyarrow as pa

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.cells import Values, joined, objects
from recbole_cdsr.ingest.columns import Wanted
from recbole_cdsr.ingest.files import MAX_LINE_LENGTH, blocks_of_lines
from recbole_cdsr.ingest.nested import Field, dotted, fields_of_values, offered, unnested
from recbole_cdsr.ingest.parts import ROWS_PER_CHUNK, Part

Record: TypeAlias = tuple[int, dict[str, Any]]  # with the line on which it starts
_BETWEEN_RECORDS = re.compile(r"[\s,]*")
_MAX_USELESS_RECORDS = 100_000  # in a row


def json_records(text: IO[str], path: Path, key_of_bare_ids: str | None) -> Iterator[Record]:
    """The objects of JSON Lines or of one array, without holding the whole file.

    With `key_of_bare_ids`, a text or a number stands for an object that has it under that key.
    """
    # Numbers stay as typed, so that long ids and exact times survive.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).raw_decode
    buffer, has_more, in_array = "", True, False
    start = end = 0  # in the buffer, of what was read last
    line = 1  # of `start`
    gap = 0  # characters since the last object
    while True:
        line += buffer.count("\n", start, end)
        if has_more and len(buffer) - end < MAX_LINE_LENGTH:
            block = text.read(MAX_LINE_LENGTH)
            buffer, end = buffer[end:] + block, 0
            has_more = bool(block)

        start = end
        end = _BETWEEN_RECORDS.match(buffer, start).end()  # type: ignore[union-attr]
        gap += end - start + 1
        if gap > MAX_LINE_LENGTH:
            raise CDSRError(f"{path}, line {line}: {MAX_LINE_LENGTH:,} characters follow without a JSON object.")
        if end == len(buffer) and has_more:
            continue
        if end == len(buffer) and not in_array:
            return
        if buffer.startswith("]" if in_array else "[", end):
            in_array = not in_array
            end += 1
            continue

        line += buffer.count("\n", start, end)
        start, gap = end, 0
        try:
            record, end = decode(buffer, start)
        except (ValueError, RecursionError):
            record = None
        if key_of_bare_ids and isinstance(record, str):
            record = {key_of_bare_ids: record}
        if not isinstance(record, dict):
            raise CDSRError(
                f"{path}, line {line}: {buffer[start : start + 40]!r} is not a whole JSON object of up to "
                f"{MAX_LINE_LENGTH:,} characters. Save the log as JSON Lines or as an array, one object an event."
            )
        yield line, record


def python_records(text: IO[str], path: Path) -> Iterator[Record]:
    """Amazon's metadata of 2014 has this form. Only literals are read, so no line can run code."""
    for number, line in enumerate(chain.from_iterable(blocks_of_lines(text, path)), 1):
        if line.isspace():
            continue
        try:
            record = ast.literal_eval(line.strip())
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise CDSRError(
                f"{path}, line {number}: {line[:40]!r} is not a whole Python dict of plain values. "
                "Mend the line, or save the file as JSON Lines."
            )
        yield number, record


def read_records(records: Iterator[Record], path: Path, wanted: Wanted) -> Part | None:
    """A key may be absent from any record, so columns are chosen once all have been seen."""
    is_useful: dict[str, bool] = {}  # for each dotted name so far
    chunks: list[Part] = []
    rows = useless = 0
    while chunk := list(islice(records, ROWS_PER_CHUNK)):
        fields = offered(fields_of_values((), [record for _, record in chunk]), wanted, dotted)
        by_name = {dotted(field): field for field in fields}
        for name in by_name:
            if name not in is_useful:
                is_useful[name] = wanted.may_want(name)
        useful = {name: field for name, field in by_name.items() if is_useful[name]}
        chunks.append(_as_columns(chunk, useful, path, wanted))

        rows += len(chunks[-1].numbers)
        wanted.check_count(rows, path)
        useless = 0 if useful else useless + len(chunk)
        if useless >= _MAX_USELESS_RECORDS:
            wanted.resolve(list(is_useful), path)  # names a column that no record has had
            raise CDSRError(f"{path} has {useless:,} objects in a row without an event. Remove them.")
    if not chunks:
        return None

    header = [name for name in is_useful if not (is_useful[name] and _is_an_absent_object(name, is_useful, chunks))]
    columns = {
        role: joined([chunk.column(header[position]) for chunk in chunks])
        for role, position in wanted.resolve(header, path).items()
    }
    return Part(columns, path, "line", np.concatenate([chunk.numbers for chunk in chunks]))


def _is_an_absent_object(name: str, names: Iterable[str], chunks: list[Part]) -> bool:
    """Where `product` is null throughout a chunk, it looks like a column beside the other chunks' `product.id`."""
    columns = (chunk.columns[name] for chunk in chunks if name in chunk.columns)
    if not all(isinstance(column, pa.Array) and column.null_count == len(column) for column in columns):
        return False
    return any(other.startswith(f"{name}.") for other in names)


def _as_columns(chunk: list[Record], fields: dict[str, Field], path: Path, wanted: Wanted) -> Part:
    """The values of the fields, under their dotted names."""
    lines = np.array([line for line, _ in chunk])
    keys = {field[0] for field in fields.values()}
    columns = {key: objects([record.get(key) for _, record in chunk]) for key in keys}
    items = wanted.candidates("item", list(fields))
    item = list(fields.values())[items[0]] if items else ()
    values, rows = unnested(columns, fields, item)
    as_text = {name: _as_text_if_it_is(each) for name, each in values.items()}
    return Part(as_text, path, "line", lines if rows is None else lines[rows])


def _as_text_if_it_is(values: np.ndarray) -> Values:
    try:
        return pa.array(values, pa.large_string())
    except (pa.ArrowException, UnicodeError):
        return values
