"""Ids: the one rule that turns a user's value into one, and finding them among those that a run stores."""

import re
import unicodedata
from collections.abc import Collection, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from recbole_cdsr.errors import CDSRError, unknown
from recbole_cdsr.ingest.cells import NULLS, Cells, objects
from recbole_cdsr.storage import FORMULA

MAX_ID_LENGTH = 1000
_FEW_IDS = 32  # pandas takes longer to set up a search than to look so many up one by one
PLACEHOLDERS = NULLS | {"undefined", "unknown", "anonymous", "guest", "(not set)", "-1", str(UUID(int=0))}
_ELEMENT = r"""(?:[\w.-]+|'[^']*'|"[^"]*")"""
# Text that was a number or a list before it was saved: 1001.0, 9.78014E+12, ['a', 'b'].
_ODD = re.compile(
    r"(?P<whole>-?(?:0|[1-9]\d*))\.0+"
    r"|(?P<rounded>-?\d(?:[.,]\d+)?[eE]\+\d\d)"
    rf"|(?P<list>[\[{{]\s*{_ELEMENT}(?:(?:,\s*|(?<=[\d'])\s+){_ELEMENT})+\s*[\]}}])"
)
_PADDING = re.compile(r"^[\s\ufeff\u200b]+|(?<![\s\ufeff\u200b])[\s\ufeff\u200b]+$")
_FORBIDDEN = re.compile("[\t\r\n\0\ud800-\udfff]")
_ROUNDED = "is a floating-point number, which may be rounded. Export the ids again as text."
_SEVERAL = "holds several values. Give each a row of its own, as DataFrame.explode does."


def _as_text(value: Any) -> str:
    if isinstance(value, int | np.integer):
        return str(value)
    if isinstance(value, bytes):
        with suppress(UnicodeError):
            if (text := value.decode()).isprintable():
                return text
        return str(UUID(bytes=value)) if len(value) == 16 else value.hex()
    if isinstance(value, Collection):
        raise CDSRError(_SEVERAL)
    if pd.isna(value):
        return ""
    if isinstance(value, date | np.datetime64):
        raise CDSRError("is a date. Store ids as text.")
    if isinstance(value, float | np.floating):
        # pandas turns a column of whole numbers into floats as soon as one is missing.
        exact_below = 2 ** (np.finfo(type(value)).nmant + 1)
        if not value.is_integer() or abs(float(value)) >= exact_below:
            raise CDSRError(_ROUNDED)
        return str(int(value))
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        return str(int(value))
    return str(value)


def as_id(value: Any, stored: Container[str] = ()) -> str | None:
    """The id that a value names, or None for a missing one. An error's text continues "the user '...'".

    A data set of an earlier release may hold an id that this rule changes or refuses. Those in `stored` pass as typed.
    """
    typed = str(value) if isinstance(value, str) else _as_text(value)
    text = typed.strip() if typed.isascii() else unicodedata.normalize("NFC", _PADDING.sub("", typed))
    if text[:1] == "'" and FORMULA.match(text[1:]):  # as our own CSV files write it
        text = text[1:].strip()
    odd = _ODD.fullmatch(text) if len(text) <= MAX_ID_LENGTH else None
    is_changed = odd is not None or text != typed or text == "\\N"
    if is_changed and typed in stored:
        return typed
    if len(text) > MAX_ID_LENGTH:
        raise CDSRError(f"is longer than {MAX_ID_LENGTH} characters.")
    if _FORBIDDEN.search(text):
        raise CDSRError("holds a tab, a line break, a NUL or half a character. Remove it.")
    if odd is None:
        return None if text in ("", "\\N") else text
    if odd["list"]:
        raise CDSRError(_SEVERAL)
    if odd["rounded"] or abs(int(odd["whole"])) >= 2**53:
        raise CDSRError("was rounded by a spreadsheet or as a floating-point number. Export the ids again as text.")
    return odd["whole"]


def folded(name: str) -> str:
    """What the spellings of one domain or event type have in common."""
    return unicodedata.normalize("NFKC", name).strip().casefold().removesuffix(".") or name


def domain_numbers(names: Iterable[str], domains: Sequence[str], kind: str = "domain", advice: str = "") -> np.ndarray:
    """The index among `domains` of each name, in any of its spellings."""
    indices = {folded(domain): index for index, domain in enumerate(domains)}
    found = []
    for name in names:
        if folded(name) not in indices:
            raise unknown(kind, name, domains, advice)
        found.append(indices[folded(name)])
    return np.array(found, dtype=np.int64)


@dataclass(frozen=True)
class Ids:
    """Row `i` has the id `names[codes[i]]`, or none where its code is -1.

    The rows bob, (none), ann, bob have the codes 0, -1, 1, 0 and the names bob, ann.
    """

    codes: np.ndarray
    names: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray) -> "Ids":
        """These rows, with only their own names, in order of first appearance."""
        old_codes = self.codes[rows]
        has_id = old_codes >= 0
        codes = np.full(len(old_codes), -1)
        codes[has_id], used = pd.factorize(old_codes[has_id])
        return Ids(codes, self.names[used])

    @staticmethod
    def joined(parts: Sequence["Ids"]) -> "Ids":
        """The rows of parts that miss no value, with the names sorted."""
        merged, names = pd.factorize(pd.array(np.concatenate([part.names for part in parts]), "str"), sort=True)
        starts = np.cumsum([0, *(len(part.names) for part in parts)])
        codes = [merged[start + part.codes] for start, part in zip(starts, parts, strict=False)]
        return Ids(np.concatenate(codes), names.to_numpy(object))

    def tolist(self) -> list[str | None]:
        return np.append(self.names, [None])[self.codes].tolist()

    def without(self, names: Iterable[str]) -> "Ids":
        """The same rows, of which those with one of these names now have no id."""
        kept = ~pd.Index(self.names, dtype=object).isin(names)
        new_codes = np.full(len(kept) + 1, -1)  # the last is for the code -1
        new_codes[np.flatnonzero(kept)] = np.arange(kept.sum())
        return Ids(new_codes[self.codes], self.names[kept])

    def placeholders(self, stored: Container[str] = ()) -> list[str]:
        """The words such as NULL that are too frequent to be one user or item. A rarer one is an ordinary id."""
        suspects = np.array([name.lower() in PLACEHOLDERS and name not in stored for name in self.names], dtype=bool)
        if not suspects.any() or suspects.all():
            return []
        counts = np.bincount(self.codes + 1)[1:]
        most_for_one_id = max(7, 3 * np.quantile(counts[~suspects], 0.99))
        return self.names[suspects & (counts > most_for_one_id)].tolist()


def read_ids(cells: Cells, stored: Container[str] = ()) -> Ids:
    """With the names in order of first appearance."""
    codes, values = cells.distinct()
    names: list[str | None] = []
    try:
        for value in values:
            names.append(as_id(value, stored))
    except CDSRError as problem:
        bad_value = len(names)
        cells.refuse(codes == bad_value, str(problem))
    merged, distinct = pd.factorize(objects(names))
    return Ids(merged[codes], distinct)


class IdIndex:
    """Stored ids, found as they are spelt, or else by what `as_id` makes of them."""

    def __init__(self, ids: np.ndarray) -> None:
        self._ids = pd.Index(ids, dtype=object)

    def __contains__(self, name: object) -> bool:
        return name in self._ids

    def find(self, names: np.ndarray) -> np.ndarray:
        """The position of each id, or -1."""
        if len(names) <= _FEW_IDS:
            found = np.array([self._ids.get_loc(name) if name in self._ids else -1 for name in names], np.int64)
        else:
            found = self._ids.get_indexer(pd.Index(names, dtype=object))
        if (found < 0).any() and self._respelt:
            found[found < 0] = [self._respelt.get(name, -1) for name in names[found < 0]]
        return found

    @cached_property
    def _respelt(self) -> dict[str | None, int]:
        positions = {}
        for position, stored in enumerate(self._ids):
            if stored.isascii() and stored.isalnum():  # which the rule never changes
                continue
            with suppress(CDSRError):
                if (name := as_id(stored)) != stored:
                    positions[name] = position
        return positions
