"""An item file's times: the launch and the end of each item."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_cdsr.ingest.cells import Cells, mask
from recbole_cdsr.ingest.dates import LAST_YEAR
from recbole_cdsr.ingest.times import TimeOptions, parse_times

LAUNCH, END = "available_from", "available_until"
NO_END = np.iinfo(np.int64).max
_YEAR = "|".join(
    [
        r"^(\d{4})[-/. 年]\w+[-/. 月]",  # 9999-12-31
        r"^(?:\D*\d{1,2}\D+\d{1,2}\D+|\d{1,2}\D{3,}|\D+\d{1,2}\D+)(\d{4})(?:\D|$)",  # 31/12/9999, Dec 31, 9999
        r"^(\d{4})(?:0\d|1[0-2])[0-3]\d(?:\d{6}$|[T ]|$)",  # 99991231
    ]
)
_YEAR_9999_IN_SECONDS = (253_370_764_800, 253_402_387_200)


def read_times(cells: Cells, options: TimeOptions) -> pd.Series:
    """Nanoseconds, missing where a cell is empty. An end that is too far away for 64 bits is NO_END."""
    cells = cells.scalars()
    is_empty = mask(cells.values.is_null())
    is_time = ~is_empty
    if cells.role == END:
        is_time &= ~_stands_for_never(cells.values)
    times = np.full(len(is_time), NO_END)
    times[is_time] = parse_times(cells.keep(is_time), options)
    return pd.Series(pd.arrays.IntegerArray(times, is_empty))


def _stands_for_never(values: pa.Array) -> np.ndarray:
    if pa.types.is_timestamp(values.type):
        return mask(pc.greater(pc.year(values.cast(pa.timestamp(values.type.unit))), LAST_YEAR).fill_null(False))
    codes, distinct = pd.factorize(values.cast(pa.large_string()).fill_null("").to_pandas())
    text = pd.Series(distinct)
    years = text.str.extract(_YEAR).astype(float).max(axis=1)
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    never = years > LAST_YEAR
    never |= text.str.lower() == "infinity"  # PostgreSQL's word
    never |= (numbers == 9_999_999_999) | (numbers >= NO_END)
    for per_second in (1, 10**3, 10**6):
        never |= (numbers / per_second).between(*_YEAR_9999_IN_SECONDS)
    return never.to_numpy()[codes]
