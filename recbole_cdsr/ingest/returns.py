"""The rows of a log that show no interest in an item: returns, and event types that the user leaves out."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_cdsr.ingest.cells import Cells, mask, objects
from recbole_cdsr.ingest.columns import COLUMN
from recbole_cdsr.ingest.ids import Ids, folded

NEGATIVE = "rows with a negative quantity"
OF_TYPE = "events of type "  # before the type's name, in the counts
# Columns that nobody asked for. One called `type` alone may as well hold a kind of product or device.
TYPES, PERHAPS_TYPES, QUANTITIES = (f"{COLUMN}{name}" for name in ("event", "type", "quantity"))

_UNDOING = (
    "refund|cancel|charge.?back|reversal|credit.?(note|memo)|storn|erstatt|rembours|reembols|devolu[cç]|退款|退货"
)
_OFTEN_UNDOING = r"\bremov|removed|returned|\bvoid|\bretour(e|en|s)?$|\breturns?( (item|order|product|request)\w*)?$"
_ACTION = (
    r"\b(view|pageview|pv|click|cart|basket|checkout|buy|bought|purchase|order|sale|sold|invoice|kauf|verkauf)"
    r"(s|e?d)?\b"
)
_PURCHASE = (
    r"((item|product|e?commerce|complete|completed|place|placed) ?)?"
    r"(buy|bought|purchase|order|checkout|sale|sold|paid|transaction|invoice|kauf|verkauf)(s|e?d)?"
    r"( ?(item|product|complete|completed|placed|paid))?"
)
_NEGATIVE_NUMBER = r"^[-−–(] ?[\d.,]*[1-9]|^[\d.,]*[1-9][\d.,]*-$"  # -1, and (1) or 1- as accounts write it


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name).strip()


def undoes(name: str) -> bool:
    """Whether a folded type, such as refund or remove_from_cart, takes an earlier event back."""
    return bool(re.search(f"{_UNDOING}|{_OFTEN_UNDOING}", _words(name)))


def is_purchase(name: str) -> bool:
    """Of a folded type."""
    return bool(re.fullmatch(_PURCHASE, _words(name)))


def could_be_types(names: Collection[str], known: Collection[str]) -> bool:
    """Of the values in a column called `type`. "Return" alone may be a kind of ticket."""
    return any(name in known or re.search(f"{_UNDOING}|{_ACTION}", _words(name)) for name in names)


def folded_types(cells: Cells) -> Ids:
    """Any value passes, since the column may turn out to hold something else."""
    codes, values = cells.scalars().distinct()
    names = [None if value is None else folded(str(value).removesuffix(".0")) for value in values]
    merged, distinct = pd.factorize(objects(names))
    return Ids(merged[codes], distinct)


def of_ignored_types(types: Ids, ignored: Sequence[str], kept: Collection[str], skipped: Counter[str]) -> np.ndarray:
    """Marks and counts the rows of the `ignored` types, and of those that undo an event and are not `kept`.

    An empty name among the `ignored` keeps all of the latter.
    """
    named = {folded(name) for name in ignored}
    is_ignored = np.zeros(len(types.names) + 1, bool)  # the last is for rows without a type
    counts = np.bincount(types.codes + 1, minlength=len(is_ignored))[1:]
    for index, name in enumerate(types.names):
        if name in named or ("" not in named and name not in kept and undoes(name)):
            is_ignored[index] = True
            skipped[OF_TYPE + name] += int(counts[index])
    return is_ignored[types.codes]


def are_negative(quantities: Cells) -> np.ndarray:
    text = quantities.scalars().values.cast(pa.large_string())
    return mask(pc.match_substring_regex(text, _NEGATIVE_NUMBER).fill_null(False))
