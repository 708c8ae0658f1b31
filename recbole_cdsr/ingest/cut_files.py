"""Noticing an export that was cut inside its last cell, which then passes for an early time or a new id."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_cdsr.errors import option
from recbole_cdsr.ingest.cells import Cells, Values
from recbole_cdsr.ingest.files import opened

_ROWS = 1000  # the times that the last one is compared with
_EPOCH_DIGITS = (10, 13, 16, 19)


def refuse_if_cut(
    source: object, table: Mapping[str, Cells], known: Mapping[str, Collection[str]], encoding: str
) -> None:
    """`known` has, for each role, the ids of the data set that the events will join.

    Many whole files end without a line break, so the last value must look cut as well.
    """
    for role in ("time", "user", "item", "domain", "event"):
        if role not in table:
            continue
        values = table[role].values
        last = _last_as_written(values)
        if not last.strip():  # a missing value is dealt with elsewhere
            continue
        if role == "time":
            others = [str(value) for value in values[-_ROWS:-1].drop_null().to_pylist()]
            is_cut = _is_cut_number(last, others) or (_is_cut_date(last, others) and _ends_with(source, last, encoding))
        else:
            is_cut = (
                values.type == pa.large_string()
                and _is_cut_id(last, values[:-1], known.get(role, ()))
                and _ends_with(source, last, encoding)
            )
        if is_cut:
            table[role].refuse(
                np.arange(len(values)) == len(values) - 1,
                "is the last in the log, and looks like the start of a longer one, so the export seems to have been "
                f"cut short. Export it again, or give {option('insist', True)} if it is whole.",
            )


def _last_as_written(values: Values) -> str:
    """Empty unless it is text or a whole number."""
    if not isinstance(values, pa.Array) or not len(values) or not values[-1].is_valid:
        return ""
    if values.type == pa.large_string() or pa.types.is_integer(values.type):
        return str(values[-1].as_py())
    return ""


def _is_cut_number(last: str, others: list[str]) -> bool:
    """17000 after 1700000050: with the missing digits it would be a time like the others."""
    numbers = [int(other) for other in others if other.isdecimal() and len(other) in _EPOCH_DIGITS]
    if not last.isdecimal() or len(numbers) <= len(others) / 2:
        return False
    usual = sorted(numbers)[len(numbers) // 2]
    missing = len(str(usual)) - len(last)
    if missing <= 0 or len(others[-1]) != len(str(usual)):  # several short ones are in another unit
        return False
    least, most = int(last) * 10**missing, (int(last) + 1) * 10**missing
    return least <= max(numbers) * 1.02 and most >= min(numbers) * 0.98


def _is_cut_date(last: str, others: list[str]) -> bool:
    """2024-01-2 after 2024-01-22: shorter than the others, and laid out as their start."""
    if not others or len(last) >= min(map(len, others)):
        return False
    if others[-1].isdecimal() and len(others[-1]) < 8:  # counters
        return False
    return re.sub(r"\d", "0", others[-1]).startswith(re.sub(r"\d", "0", last))


def _is_cut_id(last: str, others: pa.Array, known: Collection[str]) -> bool:
    if last in known or pc.any(pc.equal(others, last)).as_py():
        return False
    if any(name.startswith(last) for name in known):
        return True
    lengths = pc.min_max(pc.utf8_length(others)).as_py()
    if lengths["min"] is None or len(last) >= lengths["min"]:
        return False
    has_fixed_length = lengths["min"] == lengths["max"] and len(pc.unique(others)) >= 10
    return has_fixed_length or pc.any(pc.starts_with(others, last)).as_py()


def _ends_with(source: object, value: str, encoding: str) -> bool:
    """Whether the source is a text file in which not even a line break follows the value."""
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(path := os.path.expanduser(source)):
        return False
    ending = value.encode(encoding, "replace").removeprefix("".encode(encoding))  # without a byte-order mark
    tail = b""
    with opened(Path(path), encoding) as (file, _):
        while block := file.read(2**20):
            tail = tail[-len(ending) :] + block
    return tail.endswith(ending) and not tail.endswith(b"PAR1")
