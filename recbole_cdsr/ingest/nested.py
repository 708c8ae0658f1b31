"""Fields within columns of objects, under dotted names.

The row `{"user": "ann", "items": [{"sku": "a"}, {"sku": "b"}]}` has the fields `user` and `items.sku`. If the second
is the item, it gives two events: (ann, a) and (ann, b).

A column here is an Arrow array, or a NumPy array of Python's dicts and lists.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_cdsr.ingest.cells import objects
from recbole_cdsr.ingest.columns import Wanted, plain, plain_names

Field: TypeAlias = tuple[Any, ...]  # a column's name, and the keys that lead into it
_MAX_DEPTH = 8
_LISTS = (list, np.ndarray)  # pandas has Parquet's lists as arrays
_ARROW_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def dotted(field: Field) -> str:
    return ".".join(map(str, field))


def fields_of_type(column: Field, kind: pa.DataType, wanted: Wanted) -> Iterator[Field]:
    """The innermost fields of an Arrow column. A map's keys are not in its type, so it has those that are named."""
    if pa.types.is_map(kind):
        prefix = dotted(column) + "."
        keys = [name.removeprefix(prefix) for name in wanted.options.all_names() if name.startswith(prefix)]
        if keys and kind.key_type in (pa.string(), pa.large_string()):
            yield from ((*column, key) for key in dict.fromkeys(keys))
            return
    inner = kind.value_type if isinstance(kind, _ARROW_LISTS) and not pa.types.is_map(kind) else kind
    if not pa.types.is_struct(inner):
        yield column
        return
    for child in inner:
        yield from fields_of_type((*column, child.name), child.type, wanted)


def fields_of_values(column: Field, values: Iterable[Any]) -> Iterator[Field]:
    """The innermost fields of a column of Python values. With `column` empty, those of whole records."""
    if len(column) == _MAX_DEPTH or {dict, *_LISTS}.isdisjoint(map(type, values)):
        yield column
        return
    by_key: defaultdict[Any, list[Any]] = defaultdict(list)
    has_plain_values = False
    for value in values:
        for element in value if isinstance(value, _LISTS) else [value]:
            if isinstance(element, dict):
                for key, inner in element.items():
                    by_key[key].append(inner)
            elif pd.isna(element) is not True:
                has_plain_values = True
                break
    if column and (has_plain_values or not by_key):
        yield column
    for key, inner_values in by_key.items():
        yield from fields_of_values((*column, key), inner_values)


def offered(fields: Iterable[Field], wanted: Wanted, name_of: Callable[[Field], str]) -> list[Field]:
    """What stands for a table's header. A table of items keeps its columns whole, and adds the named fields."""
    fields = list(fields)
    if not wanted.of_items:
        return fields
    named = plain_names(wanted.options.all_names())
    whole_columns = dict.fromkeys(field[:1] for field in fields)
    return [*whole_columns, *(field for field in fields if len(field) > 1 and plain(name_of(field)) in named)]


def unnested(
    columns: Mapping[Any, Any], fields: Mapping[Any, Field], item: Field
) -> tuple[dict[Any, Any], np.ndarray | None]:
    """The values of each of `fields`, with a row for each object of the lists that the field `item` is in.

    Also the row of `columns` that each comes from, or None if there are no such lists.
    """
    values = {name: columns[field[0]] for name, field in fields.items()}
    rows = None
    for depth in range(1, max(map(len, fields.values()), default=0)):
        inside = [name for name, field in fields.items() if len(field) > depth]
        beside_item = [name for name in inside if fields[name][:depth] == item[:depth]]
        if len(item) > depth and _holds_lists(values[beside_item[0]]):
            elements, owners = _elements(values[beside_item[0]])
            values = {name: elements if name in beside_item else each.take(owners) for name, each in values.items()}
            rows = owners if rows is None else rows[owners]
        for name in inside:
            values[name] = _values_under(fields[name][depth], values[name])
    return values, rows


def _holds_lists(column: Any) -> bool:
    if isinstance(column, np.ndarray):
        return any(isinstance(value, _LISTS) for value in column)
    return isinstance(column.type, _ARROW_LISTS) and not pa.types.is_map(column.type)


def _elements(column: Any) -> tuple[Any, np.ndarray]:
    """The elements of a column's lists, and the row of each. An empty list gives a missing one, so no row is lost."""
    if isinstance(column, np.ndarray):
        lists = [(list(value) or [None]) if isinstance(value, _LISTS) else [value] for value in column]
        owners = np.repeat(np.arange(len(lists)), [len(each) for each in lists])
        return objects([element for each in lists for element in each]), owners
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    owners = np.repeat(np.arange(len(lengths)), np.maximum(lengths, 1))
    is_filler = lengths[owners] == 0
    positions = pa.array(np.cumsum(~is_filler) - 1, mask=is_filler)
    return pc.list_flatten(column).take(positions), owners


def _values_under(key: Any, column: Any) -> Any:
    """A list that is not the item's stays a list, and is refused where one value is needed."""
    if isinstance(column, np.ndarray):
        return objects([_value_under(key, value) for value in column])
    if pa.types.is_map(column.type):
        return pc.map_lookup(column, pa.scalar(key, column.type.key_type), "first")
    if pa.types.is_struct(column.type):
        return pc.struct_field(column, [key])
    return _values_under(key, objects(column.to_pylist()))


def _value_under(key: Any, value: Any) -> Any:
    if isinstance(value, _LISTS):
        return [_value_under(key, element) for element in value]
    return value.get(key) if isinstance(value, dict) else None
