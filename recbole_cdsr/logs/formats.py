"""The file formats of logs. Each reader gives the wanted columns, indexed by line or row number."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.logs.columns import ColumnOptions, plain

MAX_EVENTS = 30_000_000
_HEAD_LINES = 100
_ROWS_PER_CHUNK = 1000

Record = tuple[int, Sequence[Any]]


def check_event_count(count: int, source: object) -> None:
    if count > MAX_EVENTS:
        raise CDSRError(f"{source} passes the limit of {MAX_EVENTS:,} events. Use a shorter period or fewer users.")


def _open_zip(path: Path) -> IO[bytes]:
    archive = zipfile.ZipFile(path)
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(members) != 1:
        raise CDSRError(f"{path} holds {len(members)} files. Unpack it and name each log.")
    return archive.open(members[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
}


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with _OPENERS.get(path.suffix.lower(), lambda path: path.open("rb"))(path) as binary:
            yield binary
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException) as error:
        raise CDSRError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def opened_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    try:
        with _opened(path) as binary:
            yield io.TextIOWrapper(binary, encoding=encoding, newline="")
    except UnicodeError:
        raise CDSRError(
            f"{path} is not {encoding.removesuffix('-sig')} text. "
            "Save it as UTF-8, or give --encoding, such as cp1252 or utf-16."
        ) from None


def read_file(
    path: Path, roles: Sequence[str], options: ColumnOptions, encoding: str, skipped: Counter[str]
) -> tuple[pd.DataFrame, str]:
    """The columns of these roles, and what their index counts. `skipped` counts the rows that hold no event."""
    compressed = path.suffix.lower() in _OPENERS
    suffix = (Path(path.stem) if compressed else path).suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise CDSRError(f"{path} is a spreadsheet. Save it as CSV (UTF-8).")
    if suffix in (".parquet", ".pq"):
        with _opened(path) as binary:
            return _read_parquet(io.BytesIO(binary.read()) if compressed else binary, path, roles, options), "row"
    with opened_text(path, encoding) as text:
        if suffix in (".json", ".jsonl", ".ndjson"):
            records = _json_records(text, path, roles, options, skipped)
        else:
            records = _delimited_records(text, path, roles, options, skipped, atomic=suffix == ".inter")
        return _collect(records, path, roles), "line"


def _collect(records: Iterator[Record], path: Path, roles: Sequence[str]) -> pd.DataFrame:
    """Gather records in small chunks: Python's strings are large, and slow once they outgrow the cache."""
    schema = pa.schema([("line", pa.int64()), *((role, pa.large_string()) for role in roles)])
    batches, count = [], 0
    while chunk := list(islice(records, _ROWS_PER_CHUNK)):
        check_event_count(count := count + len(chunk), path)
        lines, rows = zip(*chunk, strict=True)
        batches.append(pa.record_batch([lines, *zip(*rows, strict=True)], schema=schema))
    return pa.Table.from_batches(batches, schema).combine_chunks().to_pandas().set_index("line")


def _read_parquet(file: IO[bytes], path: Path, roles: Sequence[str], options: ColumnOptions) -> pd.DataFrame:
    parquet = pyarrow.parquet.ParquetFile(file)
    check_event_count(parquet.metadata.num_rows, path)
    header = parquet.schema_arrow.names
    names = [header[position] for position in options.resolve(roles, header, str(path)).values()]
    table = parquet.read(names).select(names).rename_columns(list(roles))
    frame = table.to_pandas(integer_object_nulls=True, ignore_metadata=True)
    return frame.set_axis(frame.index + 1)


def _json_records(
    lines: Iterable[str], path: Path, roles: Sequence[str], options: ColumnOptions, skipped: Counter[str]
) -> Iterator[Record]:
    # Numbers stay as typed, so that long ids and exact times survive.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    keys: list[str] = []
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            skipped["empty rows"] += 1
            continue
        try:
            record = decoder.decode(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise CDSRError(
                f"{path}, line {number} is not a JSON object. Save the log as JSON Lines, one event a line."
            )
        if not keys:
            header = list(record)
            keys = [header[position] for position in options.resolve(roles, header, str(path)).values()]
        values = [record.get(key) for key in keys]
        if any(isinstance(value, list | dict | bool) for value in values):
            raise CDSRError(f"{path}, line {number}: {', '.join(keys)} must each be text or a number.")
        yield number, values
    if not keys:
        raise CDSRError(f"{path} is empty.")


def find_dialect(
    head: list[str], roles: Sequence[str], options: ColumnOptions, atomic: bool = False
) -> tuple[dict, int]:
    """The separator under which some line looks most like a header, and that line's index."""
    dialects: list[dict[str, Any]] = [{"delimiter": mark} for mark in ",\t;|"]
    best: tuple[tuple[int, ...], dict, int] = ((), {}, 0)
    for dialect in [{"delimiter": "\t", "quoting": csv.QUOTE_NONE}] if atomic else dialects:
        for index, line in enumerate(head):
            cells = [cell for cell in next(csv.reader([line[:10_000]], **dialect), []) if cell.strip()]
            likeness = (options.recognised(roles, cells), min(len(cells), len(roles)), -index, len(cells))
            if likeness > best[0]:
                # A space after every separator is part of the separator.
                spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
                best = likeness, {**dialect, "skipinitialspace": spaced}, index
    return best[1], best[2]


def _delimited_records(
    text: IO[str], path: Path, roles: Sequence[str], options: ColumnOptions, skipped: Counter[str], atomic: bool
) -> Iterator[Record]:
    head = list(islice(text, _HEAD_LINES))
    if not "".join(head).strip():
        raise CDSRError(f"{path} is empty.")
    if "\0" in head[0]:
        raise UnicodeError
    dialect, start = find_dialect(head, roles, options, atomic)
    header, assumed = next(csv.reader([head[start][:100_000]], **dialect)), options.assumed_header()
    if assumed and options.recognised(roles, header) < len(roles):
        header, start = assumed, _first_event_line(head, dialect, start)
        skipped["title rows"] += start
    else:
        skipped["title rows"] += start
        start += 1
    positions = list(options.resolve(roles, header, str(path)).values())
    pick, width, line = itemgetter(*positions), len(header), start
    named_width = max(index for index, name in enumerate(header, start=1) if name.strip() or index == 1)
    time_name = header[positions[2]]
    reader = csv.reader(chain(head[start:], text), strict=True, **dialect)
    try:
        for row in reader:
            first_line, line = line + 1, start + reader.line_num
            if len(row) != named_width or not row[0].strip():
                if not "".join(row).strip():
                    skipped["empty rows"] += 1
                    continue
                if "".join(row[width:]).strip():
                    raise CDSRError(
                        f"{path}, line {first_line} has {len(row)} cells, and the header has {width}. "
                        f"Put double quotes around a value that holds {dialect['delimiter']!r}, or name every column."
                    )
                row += [""] * (width - len(row))
            values = pick(row)
            if values[2] == time_name and list(map(plain, row[:named_width])) == list(map(plain, header[:named_width])):
                skipped["repeated headers"] += 1
            else:
                yield first_line, values
    except csv.Error as error:
        raise CDSRError(
            f"{path}, line {line + 1}: {error}. "
            'A value that starts with " must end with one, and a " inside it is written "".'
        ) from None


def _first_event_line(head: list[str], dialect: dict[str, Any], otherwise: int) -> int:
    """In a file without a header, only rows of a single cell can be titles."""
    filled = (sum(bool(cell.strip()) for cell in next(csv.reader([line[:10_000]], **dialect), [])) for line in head)
    return next((index for index, count in enumerate(filled) if count > 1), otherwise)
