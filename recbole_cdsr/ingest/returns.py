"""The rows of a log that show no interest in an item: returns, and event types that the user leaves out."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_cdsr.ingest.cells import Cells, mask, objects
from recbole_cdsr.ingest.columns import COLUMN, Wanted, plain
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
_NEGATIVE_NUMBER = r"^[-−–(] ?[\d.,]*[1-9]|^[\d.,]*[1-9][\d.,]*-$"  # -1, and (1) or 1- as accounts write it


@dataclass(frozen=True)
class LogColumns(Wanted):
    """Also finds a column of types or quantities under a usual name, unless that column has another role."""

    def resolve(self, header: Sequence[object], source: object) -> dict[str, int]:
        unasked = [
            role
            for role in ("event", "quantity")
            if role in self.optional and not getattr(self.options, f"{role}_column")
        ]
        asked = replace(self, optional=[role for role in self.optional if role not in unasked])
        positions = Wanted.resolve(asked, header, source)
        for role in unasked:
            free = [position for position in self.candidates(role, header) if position not in positions.values()]
            certain = [position for position in free if plain(str(header[position])) != "type"]
            if certain:
                positions[f"{COLUMN}{role}"] = certain[0]
            elif free:
                positions[PERHAPS_TYPES] = free[0]
        return positions


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name).strip()


def undoes(name: str) -> bool:
    """Whether a folded type, such as refund or remove_from_cart, takes an earlier event back."""
    return bool(re.search(f"{_UNDOING}|{_OFTEN_UNDOING}", _words(name)))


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
