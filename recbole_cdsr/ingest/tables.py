"""A frame, a file, a folder of parts or a table of a database, as one column for each role."""

import codecs
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from pydantic import field_validator

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.cells import Cells, joined
from recbole_cdsr.ingest.columns import COLUMN, ColumnOptions, Wanted
from recbole_cdsr.ingest.formats import PARQUET, read_file
from recbole_cdsr.ingest.frames import ArrowStream, from_arrow_stream, read_arrow_table, read_frame
from recbole_cdsr.ingest.parts import Part
from recbole_cdsr.ingest.urls import DatabaseTable, is_url, without_secrets
from recbole_cdsr.storage import PathLike

Table: TypeAlias = PathLike | pd.DataFrame | ArrowStream | DatabaseTable
_MAY_BE_IN_SOME_PARTS = (COLUMN, "available_from", "available_until")
# Tables that keep superseded files beside the current ones, and what each has in its root.
_VERSIONED_TABLES = {"a Delta": "_delta_log", "a Hudi": ".hoodie", "an Iceberg": "metadata/*.metadata.json"}


class NoContent(CDSRError):
    """A file without even a header, or a folder without files."""


class TableOptions(ColumnOptions):
    encoding: str = "utf-8-sig"
    separator: str | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError("use a name such as utf-8, cp1252 or utf-16") from None
        return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name

    @field_validator("separator")
    @classmethod
    def _usable_separator(cls, separator: str | None) -> str | None:
        if separator in (r"\t", "tab"):  # as a shell passes it, and as YAML reads it between single quotes
            return "\t"
        if separator is not None and (not separator or set(separator) & set('\r\n"')):
            raise ValueError("use one or more characters, other than a line break or a double quote")
        return separator


def table_name(table: Table) -> str:
    return str(table) if isinstance(table, str | os.PathLike | DatabaseTable) else f"the {type(table).__name__}"


def read_table(table: Table, wanted: Wanted, options: TableOptions, skipped: Counter[str]) -> dict[str, Cells]:
    """The cells of each wanted column that the table has."""
    parts: list[Part] = []
    rows = 0
    for part in _parts(table, wanted, options, skipped):
        parts.append(part)
        rows += len(part.numbers)
        wanted.check_count(rows, table_name(table))
        for role in parts[0].columns.keys() ^ part.columns.keys():
            if not role.startswith(_MAY_BE_IN_SOME_PARTS):
                raise CDSRError(f"Only one of {parts[0].source} and {part.source} has a {role} column.")
    if not parts:
        raise NoContent(f"{table_name(table)} is empty.")

    def locate(position: int) -> str:
        for part in parts:
            if position < len(part.numbers):
                break
            position -= len(part.numbers)
        return f"{part.source}, {part.unit} {part.numbers[position]}"

    roles = dict.fromkeys(role for part in parts for role in part.columns)
    return {role: Cells(joined([part.column(role) for part in parts]), role, locate) for role in roles}


def _parts(table: Table, wanted: Wanted, options: TableOptions, skipped: Counter[str]) -> Iterator[Part]:
    if isinstance(table, DatabaseTable):
        from recbole_cdsr.ingest.databases import read_database_table  # it needs the extra `serve`

        yield from read_database_table(table, wanted)
        return
    if is_url(table):
        raise CDSRError(
            f"{without_secrets(str(table))} is a URL, and only the logs of a build or an update are read from one. "
            "Give a file or a DataFrame."
        )
    content = from_arrow_stream(table)
    if isinstance(content, pd.DataFrame):
        yield read_frame(content, table_name(table), wanted)
        return
    if isinstance(content, pa.Table):
        yield read_arrow_table(content, table_name(table), wanted)
        return
    if not isinstance(table, str | os.PathLike) or table == "":
        raise _no_table(table, wanted)
    place = Path(os.path.expanduser(table))
    if place.is_dir():
        yield from _parts_of_folder(place, wanted, options, skipped)
        return
    if place.suffix.lower() in PARQUET:  # such as one of those that a shell's * names
        _refuse_a_versioned_table(place, place.parent)
    if part := read_file(place, wanted, options.encoding, options.separator, skipped):
        yield part


def _no_table(given: Any, wanted: Wanted) -> CDSRError:
    kind = "an empty name" if isinstance(given, str) else f"a {type(given).__name__}"
    cure = " Call its collect() first." if hasattr(given, "collect") else ""
    return CDSRError(
        f"Give the path of a file or folder, or a DataFrame with the columns {', '.join(wanted.roles)}, "
        f"and not {kind}. A frame may be of pandas, or of any library with Arrow's stream interface.{cure}"
    )


def _parts_of_folder(folder: Path, wanted: Wanted, options: TableOptions, skipped: Counter[str]) -> Iterator[Part]:
    files = dict(_partitioned_files(folder))
    for inner in sorted({folder, *(path.parent for path in files)}):
        _refuse_a_versioned_table(folder, inner)
    for path, keys in files.items():
        # A role that a folder's name gives, as in domain=food, need not be in the files.
        names, values = list(keys), list(keys.values())
        by_folder = replace(wanted, roles=(), optional=wanted.recognised(names)).resolve(names, path)
        part = read_file(path, replace(wanted, supplied=list(by_folder)), options.encoding, options.separator, skipped)
        if part is None:
            continue
        constants = {
            role: pa.repeat(pa.scalar(values[position], pa.large_string()), len(part.numbers))
            for role, position in by_folder.items()
        }
        yield replace(part, columns=constants | part.columns)


def _refuse_a_versioned_table(given: Path, folder: Path) -> None:
    """`folder` has files of `given`. It may be such a table's root, or lie some partitions below."""
    top = folder.resolve()
    while "=" in top.name:
        top = top.parent
    # Iceberg, and Delta with random prefixes, have one more folder above their files.
    for root in (top, top.parent):
        for kind, marker in _VERSIONED_TABLES.items():
            if any(root.glob(marker)):
                raise CDSRError(
                    f"{given} has files of {kind} table, {root}, which also hold deleted and superseded rows. "
                    "Export the table as Parquet, to a place outside it."
                )


def _partitioned_files(folder: Path) -> Iterator[tuple[Path, dict[str, str | None]]]:
    """The files that do not start with _ or a dot, each with the KEY=VALUE names of its folders."""
    import pyarrow.dataset as ds  # slow to import

    for file in sorted(ds.dataset(folder.resolve(), schema=pa.schema([])).files):
        relative = Path(file).relative_to(folder.resolve())
        # As text, or Arrow would read item=007 as 7.
        keys = {unquote(name.split("=")[0]): pa.string() for name in relative.parent.parts if "=" in name}
        partition = ds.HivePartitioning(pa.schema(keys)).parse(relative.as_posix())
        yield folder / relative, ds.get_partition_keys(partition)
