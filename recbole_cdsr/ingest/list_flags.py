"""Further columns of an allow or block list that may say "not this row", such as in_stock, or "only this user".

Every row of a list counts. What such a column means cannot be known, so the list is refused.
"""

import re
from collections.abc import Container

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_cdsr.errors import option
from recbole_cdsr.ingest.cells import Cells
from recbole_cdsr.ingest.columns import plain, words_of

# Parts of a column's plain name.
_SAYS_GONE = re.compile(
    r"outofstock|soldout|discontinued|delisted|deleted|removed|archived|retired|expired|hidden|disabled"
    r"|inactive|unavailable|unpublished"
)
_IS_STATUS = re.compile(r"status|^state$|lifecycle|availab(?!lefrom)|active$|enabled|published$|visib|instock")
_IS_STOCK = re.compile(r"stock(?!code)|inventory|onhand|quantity|qty")
# Words of a name whose column only describes the item. Our own outputs have the first line.
_DESCRIBES = frozenset(
    """
    rank score source reason because similarity
    id index position title name description text note notes comment url image brand category genre genres year
    price cost discount rating ratings reviews weight size color colour country language vector embedding
    """.split()  # noqa: SIM905
)
# Values, in lower case and without spaces or punctuation.
_NO = frozenset(
    """
    false f no n off nein falsch non faux falso nee não нет 否 ✗ ✘ ❌
    inactive disabled discontinued delisted deleted removed archived retired expired hidden draft paused suspended
    unpublished unlisted unavailable notavailable outofstock notinstock oos soldout endoflife eol obsolete
    """.split()  # noqa: SIM905
)
_YES = frozenset(["true", "t", "yes", "y", "on", "x", "ja", "wahr", "oui", "vrai", "✓", "✔", "✅"])
_MOST_STATUS_WORDS = 12  # among more values than this, a "No" is a title or the like
_IS_PERSON = re.compile(
    r"user|cust|client|shopper|buyer|member|visitor|viewer|reader|listener|player|subscriber|recipient|person|account"
    r"|profile|contact|kunde"
)
_NOT_USERS = (_DESCRIBES - {"id", "name"}) | {"item", "product", "sku"}
_SMALL_NUMBER = re.compile(r"-?\d{1,3}")
_SAMPLE = 1000


def refuse_users(name: str, cells: Cells, users: Container[str]) -> None:
    """Stop if this further column holds mostly ids of stored users, in a list without a user column."""
    if _NOT_USERS.intersection(words_of(name)) or _IS_STOCK.search(plain(name)):
        return
    step = len(cells.values) // _SAMPLE + 1
    sample = cells.keep(np.arange(len(cells.values)) % step == 0).scalars()
    values = [None if value is None else str(value).removesuffix(".0") for value in sample.values.to_pylist()]
    filled = [value for value in values if value is not None]
    found = [value for value in filled if value in users]
    if len(found) <= len(filled) / 2:
        return
    # Where users are numbered from 1, any count or code looks like one of them.
    if all(map(_SMALL_NUMBER.fullmatch, found)) and not _IS_PERSON.search(plain(name)):
        return
    Cells(sample.values, name, sample.locate).refuse(
        [value == found[0] for value in values],
        "is a user's id, as most of that column's values are, but without a user column each row holds for everyone. "
        f"If each is for its own user, give {option('user_column', name)} or rename the column to user_id. "
        "Otherwise drop the column.",
    )


def refuse_flags(name: str, cells: Cells) -> None:
    """Stop at the first row that this further column may be meant to leave out."""
    is_known = any(pattern.search(plain(name)) for pattern in (_SAYS_GONE, _IS_STATUS, _IS_STOCK))
    if not is_known and _DESCRIBES.intersection(words_of(name)):
        return
    codes, values = cells.scalars().distinct()
    text = pa.array([None if value is None else str(value) for value in values], pa.large_string()).to_pandas()
    Cells(cells.values, name, cells.locate).refuse(
        _may_say_no(plain(name), text)[codes],
        "may mean that this row does not count, but every row of a list counts. "
        f"Keep only the rows that are meant. If they all are, drop the column {name!r}.",
    )


def _may_say_no(name: str, values: pd.Series) -> np.ndarray:
    """For each of a column's distinct values. `name` is plain."""
    empty = values.isna().to_numpy()
    words = values.str.lower().str.replace(r"[\s_.-]", "", regex=True)
    numbers = pd.to_numeric(values.str.replace(",", "."), errors="coerce").to_numpy(float)
    says_no = words.isin(_NO).to_numpy() | (numbers <= 0)
    says_yes = words.isin(_YES).to_numpy() | (numbers == 1)
    all_numbers = not np.isnan(numbers[~empty]).any()

    if empty.all():
        return np.zeros(len(values), dtype=bool)
    if _SAYS_GONE.search(name):
        return ~empty & ~words.isin(["false", "f", "no", "n"]).to_numpy() & (numbers != 0)
    if (says_yes | empty).all():  # a tick, or none
        return empty
    is_count = all_numbers and "status" not in name
    if _IS_STOCK.search(name) or _IS_STATUS.search(name):
        if is_count or (says_no | empty).any():
            return says_no | empty
        # Of several words or codes that are not known here, any may be the "no".
        return ~says_yes & (len(values) > 1)
    if all_numbers:  # whole ones may be flags or counts
        return says_no & (numbers[~empty] % 1 == 0).all()
    return says_no & (len(values) <= _MOST_STATUS_WORDS)
