"""A column of a log as text, which can say where each of its values came from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.errors import CDSRError

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?"


@dataclass(frozen=True)
class Cells:
    """`values` is indexed by row, and `locate` turns a row into words such as "orders.csv, line 7"."""

    values: pd.Series
    role: str
    locate: Callable[[int], str]

    def with_values(self, values: pd.Series) -> "Cells":
        return replace(self, values=values)

    def refuse(self, bad: Any, problem: str) -> None:
        """Stop at the first marked value, if there is one."""
        if np.any(bad):
            first = int(np.argmax(bad))
            value = str(self.values.iloc[first])[:80]
            raise CDSRError(f"{self.locate(self.values.index[first])}: the {self.role} {value!r} {problem}")

    def numerals(self) -> pd.Series:
        """The values with digit grouping removed and a point as the decimal mark, where that is unambiguous."""
        text = self.values.str.strip()
        if not text.str.contains(r"[,' \xa0\x{202f}]|\..*\.").any():
            return text
        for mark in (",", r"\.", "['\xa0\u202f ]"):
            grouped = text.str.fullmatch(rf"\d{{1,3}}(?:{mark}\d{{3}}){{2,}}(?:[.,]\d+)?")
            text = text.mask(grouped, text.str.replace(rf"{mark}(\d{{3}})", r"\1", regex=True))
        self.refuse(
            text.str.fullmatch(r"[1-9]\d{0,2},\d{3}"),
            "is ambiguous: its comma may mark thousands or decimals. Save it without digit grouping.",
        )
        return text.str.replace(r"^([+-]?\d+),(\d+(?:[eE][+-]?\d+)?)$", r"\1.\2", regex=True)
