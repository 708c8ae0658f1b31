"""Numbers as people write them in an item file, such as `1.299,50 €` and `Rs. 499`.

The patterns are matched by `re`. pandas may hand one to Arrow, which knows only ASCII's spaces and digits.
"""

import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

# Not NFKC, which would also turn the unit m² into a second number.
_AS_ASCII = str.maketrans("．，－−’", ".,--'")
_NUMBER = re.compile(
    r"""
    (?P<minus> - [^\w.,]{0,3} )?
    (?P<digits>
        (?: (?<![\w/]) [.,] )?          # .99 starts with its point, but that of Rs.99 ends the currency
        \d (?: [\d.,'\s]* \d )?
    )
    (?P<exponent> [eE] [-+]? \d+ )?
    """,
    re.VERBOSE,
)
_SPACING = re.compile(r"[\s']")
_PUNCTUATION = re.compile(r"[-.,\s]")
_WITH_DECIMAL_POINT = re.compile(r"(\d*|(?!0)\d{1,3}(,\d{2,3})*,\d{3})(\.\d+)?")  # India also groups in twos
_WITH_DECIMAL_COMMA = re.compile(r"(\d*|(?!0)\d{1,3}(\.\d{3})+)(,\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#.*!|Err:\d+")  # as in #DIV/0!
_SHORT_UNIT = re.compile(r"\D{0,5}0\D{0,8}")  # 0 stands for the number


class _Amount(NamedTuple):
    """The first number of a text. It is NaN under a decimal mark that it does not fit."""

    unit: str
    with_point: float
    with_comma: float


def amounts(texts: pd.Series) -> np.ndarray:
    """Each text's first number, or NaN. Units and currencies are passed over.

    1.299 and 1,299 fit either decimal mark. They get the one that most others in their unit have, or else the point:

    >>> amounts(pd.Series(["1.299 €", "12,50 €", "$1,299", "1.299 kg", "free"])).tolist()
    [1299.0, 12.5, 1299.0, 1.299, nan]
    """
    codes, distinct = pd.factorize(texts)
    found = [_first_amount(text) for text in distinct.tolist()]
    lead_of_comma: Counter[str] = Counter()
    for unit, with_point, with_comma in found:
        lead_of_comma[unit] += math.isnan(with_point) - math.isnan(with_comma)

    numbers = np.empty(len(found))
    for index, (unit, with_point, with_comma) in enumerate(found):
        has_comma = math.isnan(with_point) or (lead_of_comma[unit] > 0 and not math.isnan(with_comma))
        numbers[index] = with_comma if has_comma else with_point
    return np.where(np.isfinite(numbers), numbers, np.nan)[codes]


def is_lone_amount(text: str) -> bool:
    """One number, perhaps with a currency or a unit. A date or a title has digits too, and is none."""
    return bool(_SHORT_UNIT.fullmatch(_NUMBER.sub("0", text.translate(_AS_ASCII), count=1)))


def _first_amount(text: str) -> _Amount:
    text = text.translate(_AS_ASCII)
    match = _NUMBER.search(text)
    if not match or _SPREADSHEET_ERROR.fullmatch(text):
        return _Amount("", math.nan, math.nan)
    digits = _SPACING.sub("", match["digits"])
    sign = "-" if match["minus"] else ""
    number = sign + digits + (match["exponent"] or "")

    with_point = with_comma = math.nan
    if _WITH_DECIMAL_POINT.fullmatch(digits):
        with_point = float(number.replace(",", ""))
    if _WITH_DECIMAL_COMMA.fullmatch(digits):
        with_comma = float(number.replace(".", "").replace(",", "."))
    around = text[: match.start("digits")] + text[match.end() :]
    return _Amount(_PUNCTUATION.sub("", around).casefold(), with_point, with_comma)
