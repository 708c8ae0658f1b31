"""A DataFrame, a file or a folder of parts, as one column for each role."""

import codecs
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from pydantic import Field, field_validator

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.cells import Cells, joined, values_of
from recbole_cdsr.ingest.columns import COLUMN, ColumnOptions, Wanted
from recbole_cdsr.ingest.formats import Part, read_file
from recbole_cdsr.storage import PathLike

Table: TypeAlias = PathLike | pd.DataFrame


class NoContent(CDSRError):
    """A file without even a header, or a folder without files."""


class TableOptions(ColumnOptions):
    encoding: str = "utf-8-sig"
    separator: str | None = Field(default=None, pattern=r'^[^\r\n"]$')

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError("use a name such as utf-8, cp1252 or utf-16") from None
        return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def table_name(table: Table) -> str:
    return "the DataFrame" if isinstance(table, pd.DataFrame) else str(table)


def read_table(table: Table, wanted: Wanted, options: TableOptions, skipped: Counter[str]) -> dict[str, Cells]:
    """The cells of each wanted column that the table has."""
    parts: list[Part] = []
    count = 0
    for part in filter(None, _parts(table, wanted, options, skipped)):
        parts.append(part)
        wanted.check_count(count := count + len(part.numbers), table_name(table))
        for role in parts[0].columns.keys() ^ part.columns.keys():
            if not role.startswith((COLUMN, "available_from", "available_until")):
                raise CDSRError(f"Only one of {parts[0].source} and {part.source} has a {role} column.")

    def locate(position: int) -> str:
        for part in parts:
            if position < len(part.numbers):
                break
            position -= len(part.numbers)
        return f"{part.source}, {part.unit} {part.numbers[position]}"

    if not parts:
        raise NoContent(f"{table_name(table)} is empty.")
    roles = dict.fromkeys(role for part in parts for role in part.columns)
    return {role: Cells(joined([part.column(role) for part in parts]), role, locate) for role in roles}


def _parts(table: Table, wanted: Wanted, options: TableOptions, skipped: Counter[str]) -> Iterator[Part | None]:
    if isinstance(table, pd.DataFrame):
        if levels := [name for name in table.index.names if name is not None and name not in table]:
            table = table.reset_index(levels)
        columns, unique = table.columns, table.columns.is_unique
        header = (columns.dtype.kind == "i" and wanted.assumed_header()) or columns.tolist()
        positions = wanted.resolve(header[: len(columns)], table_name(table))
        values = {role: values_of(table[columns[n]] if unique else table.iloc[:, n]) for role, n in positions.items()}
        yield Part(values, table_name(table), "position", range(len(table)))
    elif not isinstance(table, str | os.PathLike) or table == "":
        raise CDSRError(
            f"Give the path of a file or folder, or a pandas DataFrame with the columns {', '.join(wanted.roles)}, "
            f"and not {'an empty name' if isinstance(table, str) else 'a ' + type(table).__name__}."
        )
    elif not (place := Path(os.path.expanduser(table))).is_dir():
        yield read_file(place, wanted, options.encoding, options.separator, skipped)
    else:
        for path, keys in _partitioned_files(place):
            # A role that a folder's name gives, as in domain=food, need not be in the files.
            by_folder = replace(wanted, roles=(), optional=wanted.recognised(list(keys))).resolve(list(keys), path)
            inside = replace(wanted, supplied=list(by_folder))
            if part := read_file(path, inside, options.encoding, options.separator, skipped):
                constants = {
                    role: pa.scalar(list(keys.values())[n], pa.large_string()) for role, n in by_folder.items()
                }
                filled = {role: pa.repeat(value, len(part.numbers)) for role, value in constants.items()}
                yield replace(part, columns=filled | part.columns)


def _partitioned_files(folder: Path) -> Iterator[tuple[Path, dict[str, str | None]]]:
    """The files that do not start with _ or a dot, each with the KEY=VALUE names of its folders."""
    import pyarrow.dataset as ds  # slow to import

    if (folder / "_delta_log").exists():
        raise CDSRError(f"{folder} is a Delta table, whose files also hold deleted rows. Export it as Parquet.")
    for file in sorted(ds.dataset(folder.resolve(), schema=pa.schema([])).files):
        relative = Path(file).relative_to(folder.resolve())
        # As text, or Arrow would read item=007 as 7.
        keys = {unquote(name.split("=")[0]): pa.string() for name in relative.parent.parts if "=" in name}
        yield folder / relative, ds.get_partition_keys(ds.HivePartitioning(pa.schema(keys)).parse(relative.as_posix()))
