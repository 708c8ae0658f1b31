"""Tables whose columns have types: pandas frames, Parquet files, and whatever offers Arrow's stream interface."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.cells import values_of
from recbole_cdsr.ingest.columns import Wanted
from recbole_cdsr.ingest.nested import Field, dotted, fields_of_type, fields_of_values, offered, unnested
from recbole_cdsr.ingest.parts import Part

_LIST_LEVELS = re.compile(r"\.(list\.(element|item)|bag\.array(_element)?|array)(?=\.)")  # in Parquet's paths


class ArrowStream(Protocol):
    """Such as a polars frame, an Arrow table or a DuckDB relation."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def from_arrow_stream(given: Any) -> Any:
    """A stream of rows as an Arrow table, and a stream of one column as an array. Anything else is left as it is."""
    if isinstance(given, pd.DataFrame | pd.Series | pa.Table) or not hasattr(type(given), "__arrow_c_stream__"):
        return given
    try:
        content = pa.chunked_array(given)
    except (pa.ArrowException, OSError) as error:
        raise CDSRError(f"Cannot read the {type(given).__name__} through Arrow: {error}") from None
    if not pa.types.is_struct(content.type):
        return content
    return pa.Table.from_arrays(content.flatten(), [field.name for field in content.type])


def read_frame(frame: pd.DataFrame, source: str, wanted: Wanted) -> Part:
    if levels := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(levels)
    names = frame.columns.tolist()
    assumed = wanted.assumed_header() if frame.columns.dtype.kind == "i" else None  # numbers are no header
    if assumed and (len(assumed) >= len(names) or not wanted.further):
        names = assumed[: len(names)]

    series = [column for _, column in frame.items()]
    fields = []
    for position, column in enumerate(series[: len(names)]):
        if isinstance(column.dtype, pd.ArrowDtype):
            fields += _at(position, fields_of_type((names[position],), column.dtype.pyarrow_dtype, wanted))
        elif column.dtype == object:
            fields += _at(position, fields_of_values((names[position],), column.to_numpy()))
        else:
            fields.append((position,))
    chosen = _chosen_fields(fields, names, wanted, source)

    columns = {}
    for position, *keys in chosen.values():
        column = series[position]
        if isinstance(column.dtype, pd.ArrowDtype):
            columns[position] = _without_views(pa.array(column.array))
        else:
            columns[position] = column.to_numpy() if keys else values_of(column)
    values, rows = _role_values(columns, chosen)
    return Part(values, source, "position", range(len(frame)) if rows is None else rows)


def read_arrow_table(table: pa.Table, source: str, wanted: Wanted) -> Part:
    chosen = _chosen_in_schema(table.schema, wanted, source)
    columns = {position: _without_views(table.column(position)) for position, *_ in chosen.values()}
    values, rows = _role_values(columns, chosen)
    return Part(values, source, "position", range(len(table)) if rows is None else rows)


def read_parquet(file: IO[bytes], path: Path, wanted: Wanted) -> Part:
    # Spark's 96-bit times wrap around when read as nanoseconds.
    parquet = pyarrow.parquet.ParquetFile(file, coerce_int96_timestamp_unit="us")
    wanted.check_count(parquet.metadata.num_rows, path)
    names = parquet.schema_arrow.names
    chosen = _chosen_in_schema(parquet.schema_arrow, wanted, path)
    table = parquet.read(list({names[position] for position, *_ in chosen.values()}))
    columns = {position: _without_views(table[names[position]]) for position, *_ in chosen.values()}
    values, rows = _role_values(columns, chosen)

    # Those times are in UTC, though the file does not say so.
    in_utc = {_LIST_LEVELS.sub("", column.path) for column in parquet.schema if column.physical_type == "INT96"}
    for role, (position, *keys) in chosen.items():
        if dotted((names[position], *keys)) in in_utc and isinstance(values[role], pa.TimestampArray):
            values[role] = values[role].cast(pa.timestamp("us", "UTC"))
    return Part(values, path, "row", range(1, len(table) + 1) if rows is None else rows + 1)


def _at(position: int, fields: Iterable[Field]) -> list[Field]:
    """The fields with their column's position in place of its name, which two columns may share."""
    return [(position, *field[1:]) for field in fields]


def _chosen_in_schema(schema: pa.Schema, wanted: Wanted, source: object) -> dict[str, Field]:
    fields = []
    for position, column in enumerate(schema):
        fields += _at(position, fields_of_type((column.name,), column.type, wanted))
    return _chosen_fields(fields, schema.names, wanted, source)


def _chosen_fields(fields: list[Field], names: list[Any], wanted: Wanted, source: object) -> dict[str, Field]:
    """The field of each role. Each field starts with a position in `names`."""

    def name_of(field: Field) -> str:
        return dotted((names[field[0]], *field[1:]))

    fields = offered(fields, wanted, name_of)
    positions = wanted.resolve([name_of(field) for field in fields], source)
    return {role: fields[position] for role, position in positions.items()}


def _role_values(columns: dict[int, Any], chosen: dict[str, Field]) -> tuple[dict[str, Any], np.ndarray | None]:
    values, rows = unnested(columns, chosen, chosen.get("item", ()))
    return {role: each if isinstance(each, np.ndarray) else values_of(each) for role, each in values.items()}, rows


def _without_views(column: Any) -> Any:
    """Polars has its text as views, from which Arrow cannot take rows."""
    kind = _type_without_views(column.type)
    return column if kind == column.type else column.cast(kind)


def _type_without_views(kind: pa.DataType) -> pa.DataType:
    if kind == pa.string_view():
        return pa.large_string()
    if kind == pa.binary_view():
        return pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _type_without_views(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_type_without_views(field.type)) for field in kind])
    if pa.types.is_large_list(kind):
        return pa.large_list(kind.value_field.with_type(_type_without_views(kind.value_type)))
    return kind
