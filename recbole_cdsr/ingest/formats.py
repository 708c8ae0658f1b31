"""Which format a file has, by its ending or its first bytes."""

import io
import re
from collections import Counter
from pathlib import Path

from recbole_cdsr.ingest.columns import Wanted
from recbole_cdsr.ingest.files import WORKBOOKS, blocks_of_lines, opened
from recbole_cdsr.ingest.frames import read_parquet
from recbole_cdsr.ingest.parts import Part
from recbole_cdsr.ingest.records import json_records, python_records, read_records
from recbole_cdsr.ingest.rows import Dialect, read_delimited, read_workbook

PARQUET = (".parquet", ".pq")
_JSON = (".json", ".jsonl", ".ndjson")
_ATOMIC = (".inter", ".item")
_STARTS_AS_JSON = re.compile(rb'(\xef\xbb\xbf)?[\s\[]*\{\s*["}]')
_STARTS_AS_PYTHON = re.compile(rb"(\xef\xbb\xbf)?\s*\{u?'[^']*':")


def read_file(path: Path, wanted: Wanted, encoding: str, separator: str | None, skipped: Counter[str]) -> Part | None:
    """None for a file with no content. `skipped` counts the rows that hold no event."""
    with opened(path, encoding) as (file, suffix):
        start = file.peek()[:100]
        if not start:
            return None
        if suffix in PARQUET or start.startswith(b"PAR1\x15"):
            is_compressed = not isinstance(file.raw, io.FileIO)  # and so slow to seek in
            return read_parquet(io.BytesIO(file.read()) if is_compressed else file, path, wanted)
        if suffix in WORKBOOKS:
            return read_workbook(io.BytesIO(file.read()), path, wanted, skipped)
        text = io.TextIOWrapper(file, encoding=encoding, newline="")
        if _STARTS_AS_PYTHON.match(start):
            return read_records(python_records(text, path), path, wanted)
        if suffix in _JSON or _STARTS_AS_JSON.match(start):
            key_of_bare_ids = wanted.roles[0] if wanted.of_items else None
            return read_records(json_records(text, path, key_of_bare_ids), path, wanted)
        return read_delimited(blocks_of_lines(text, path), path, wanted, _dialects(suffix, separator, wanted), skipped)


def _dialects(suffix: str, separator: str | None, wanted: Wanted) -> list[Dialect]:
    """The usual ones are tried beside the user's, since a log and its item file may differ."""
    if suffix in _ATOMIC:
        return [Dialect(separator or "\t", quoted=False, is_given=True), Dialect("\t", quoted=False)]
    dialects = [Dialect(mark) for mark in ",\t;|"]
    if len(wanted.assumed_header() or ()) != 1:  # in a plain list, `shop::17` is an id
        dialects.append(Dialect("::"))
    if separator:
        dialects.append(Dialect(separator, is_given=True))
    return dialects
