"""Further columns of a log that mark returns, such as order_status, is_return or Net quantity.

A column's name decides whether it is read, and its values which rows are returns.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Literal

import numpy as np

from recbole_cdsr.errors import option
from recbole_cdsr.ingest import returns
from recbole_cdsr.ingest.cells import Cells
from recbole_cdsr.ingest.columns import COLUMN, ColumnOptions, plain, plain_names, words_of

MARK = f"{COLUMN}mark:"  # before such a column's name, as its role

# Words of a column's name.
_TYPE = frozenset(["type", "kind"])
_STATUS = frozenset(["status", "state"])
_QUANTITY = frozenset(["quantity", "qty"])
_RETURN = re.compile(r"(is)?(return(s|ed)?|refund(s|ed)?|cancel(l?ed|l?ation)?|chargeback|void(ed)?)")
_OF_THE_SALE = frozenset(
    """
    order ordered transaction txn trans purchase sale sales sold invoice document doc financial payment fulfillment
    fulfilment delivery shipping line lines lineitem item items event entry record row net total
    is was has flag properties token float
    """.split()  # noqa: SIM905
)
_OF_SOMETHING_ELSE = frozenset(
    """
    user customer visitor visit member membership account subscription subscriber plan session device browser page
    content ticket trip fare stock inventory hand available url uri link path to policy window days period rate free
    eligible allowed
    """.split()  # noqa: SIM905
)
# Values, folded.
_YES = frozenset(["1", "true", "t", "yes", "y", "x"])
_NO = re.compile(r"false|f|no?|\[\]|\W*0[0.,]*\W*")
_NOT_UNDONE = re.compile(r"^(not|no[\W_]|non|un)|able$|denied|declined|rejected")


def _kind_of(name: str) -> Literal["flag", "quantity", "status"] | None:
    words = words_of(name)
    if any(map(_RETURN.fullmatch, words)):
        return "flag"
    if _QUANTITY.intersection(words):
        return "quantity"
    if (_TYPE | _STATUS).intersection(words):
        return "status"
    return None


def _answers(options: ColumnOptions) -> list[str]:
    """The plain names of the columns that the user has said mark returns. An empty one stands for none."""
    return plain_names(options.names_given("return") + options.names_as_built("return"))


def may_mark_returns(name: str, options: ColumnOptions) -> bool:
    if plain(name) and plain(name) in _answers(options):
        return True
    kind = _kind_of(name)
    if kind == "quantity" and (options.quantity_column or options.names_as_built("quantity")):
        return False
    return kind is not None and not _OF_SOMETHING_ELSE.intersection(words_of(name))


def without_marked(
    table: Mapping[str, Cells], is_wanted: np.ndarray, options: ColumnOptions, keep: bool, skipped: Counter[str]
) -> np.ndarray:
    """`is_wanted` without the rows that are marked as returns, which are counted. Where a mark is unclear, it asks.

    With `keep`, the user wants the events that undo others, and only quantities are looked at.
    """
    answers = _answers(options)
    unclear: list[tuple[Cells, np.ndarray]] = []
    for role, cells in table.items():
        name = role.removeprefix(MARK)
        if name == role or (keep and _kind_of(name) != "quantity"):
            continue
        codes, reasons, is_clear = _marks(name, cells)
        is_marked = is_wanted & (reasons != "")[codes]
        is_return = is_marked if plain(name) in answers else is_marked & is_clear[codes]
        skipped.update(reasons[codes[is_return]].tolist())
        is_wanted = is_wanted & ~is_return
        unclear.append((Cells(cells.values, name, cells.locate), is_marked))
    if not answers:
        _ask([(cells, is_marked & is_wanted) for cells, is_marked in unclear])
    return is_wanted


def _marks(name: str, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's index among the column's values. For each value, what its rows are counted as if they are returns
    (empty if they cannot be), and whether they clearly are."""
    kind, words = _kind_of(name), set(words_of(name))
    subject = {word for word in words - _TYPE - _STATUS if not _RETURN.fullmatch(word)}
    if kind == "quantity":
        codes = returns.are_negative(cells).astype(np.int8)
        return codes, np.array(["", returns.NEGATIVE]), np.full(2, subject - _QUANTITY <= _OF_THE_SALE)

    values = returns.folded_types(cells)
    is_of_the_sale = subject <= _OF_THE_SALE
    if kind == "status":
        if not subject and words & _TYPE:  # perhaps of tickets, single or return
            is_of_the_sale = returns.could_be_types(values.names, ())
        is_mark = [returns.undoes(value) and not _NOT_UNDONE.search(value) for value in values.names]
        is_clear = [is_of_the_sale and "partial" not in value for value in values.names]
        labels = list(values.names)
    else:
        is_mark = [not _NO.fullmatch(value) and not _NOT_UNDONE.search(value) for value in values.names]
        # A date or an amount may be that of a rental's end, or of a partial refund.
        is_clear = [is_of_the_sale and value in _YES for value in values.names]
        labels = [name.casefold()] * len(values.names)
    reasons = [returns.OF_TYPE + label if marks else "" for label, marks in zip(labels, is_mark, strict=True)]
    # The last of each is for rows without a value.
    return values.codes, np.array([*reasons, ""], object), np.array([*is_clear, False])


def _ask(unclear: list[tuple[Cells, np.ndarray]]) -> None:
    names = ",".join(cells.role for cells, is_marked in unclear if is_marked.any())
    for cells, is_marked in unclear:
        cells.refuse(
            is_marked,
            f"may mark a return ({is_marked.sum():,} such rows in all). To leave such rows out, give "
            f"{option('return_column', names)}. To keep them, give {option('return_column', '')}.",
        )
