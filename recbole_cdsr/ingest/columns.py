"""Which column of a log holds what."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from pydantic import PrivateAttr

from recbole_cdsr.config.settings import ListOf, Settings
from recbole_cdsr.errors import CDSRError, option, unknown

# For each role: the names that win outright, in order, and those that count only when one alone is present.
_USUAL_NAMES = {
    "user": ("userid reviewerid", "user uid customerid customer visitorid memberid accountid clientid username"),
    "item": ("itemid parentasin asin", "item iid productid product sku movieid bookid trackid articleid contentid"),
    "time": (
        "timestamp unixreviewtime",
        "time ts datetime date eventtime eventdate eventtimestamp createdat unixtime timestampms orderdate",
    ),
    "domain": ("domain", "domainid domainname"),
    "rating": ("rating overall", "stars score"),
    "split": ("split", ""),
    "event": ("event eventtype", "eventname action behavior behaviortype type"),
    "quantity": ("quantity qty", "units itemquantity productquantity orderquantity"),
    "available_from": ("availablefrom", ""),
    "available_until": ("availableuntil", ""),
}
COLUMN = "column:"  # before the name of an item file's further column
MAX_EVENTS, MAX_ITEMS = 30_000_000, 5_000_000
_INDEX = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # as pandas saves one
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")
LAYOUTS = {
    "amazon2014": ["user", "item", "rating", "time"],
    "amazon2018": ["item", "user", "rating", "time"],
    "amazon2023": ["user", "item", "rating", "time"],
}


@lru_cache(4096)
def plain(name: str) -> str:
    """A column name without its letter case, its punctuation or RecBole's type suffix."""
    return re.sub(r"[\W_]", "", _RECBOLE_TYPE.sub("", unicodedata.normalize("NFKC", name).strip().casefold()))


class ColumnOptions(Settings):
    user_column: ListOf[str] | None = None
    item_column: ListOf[str] | None = None
    time_column: ListOf[str] | None = None
    domain_column: ListOf[str] | None = None
    rating_column: ListOf[str] | None = None
    split_column: ListOf[str] | None = None
    event_column: ListOf[str] | None = None
    quantity_column: ListOf[str] | None = None
    columns: ListOf[str] | None = None
    layout: str | None = None
    _choices_of_the_build: Mapping[str, Any] = PrivateAttr(default={})

    def also_as_built(self, choices: Mapping[str, Any]) -> Self:
        """Options under which a column that a build named wins where a table has it, and the usual names still do."""
        copy = self.model_copy()
        copy._choices_of_the_build = choices
        return copy

    def names_as_built(self, role: str) -> list[str]:
        return [plain(name) for name in self._choices_of_the_build.get(f"{role}_column") or ()]


@dataclass(frozen=True)
class Wanted:
    """The roles whose columns a table must have, and those that it may have. A role whose column is named is a must."""

    roles: Sequence[str]
    optional: Sequence[str]
    options: ColumnOptions
    supplied: Sequence[str] = ()  # known from elsewhere, so never a must
    of_items: bool = False
    """A table of items need not use the names that were given for the log."""
    further: bool = False
    """Whether every other column is wanted too, so that a header is a must."""

    def assumed_header(self) -> list[str] | None:
        """The header of a file that has none."""
        layout = self.options.layout
        if layout and layout not in LAYOUTS:
            raise unknown("layout", layout, LAYOUTS)
        return None if self.further else self.options.columns or LAYOUTS.get(layout or "")

    def check_count(self, rows: int, source: object) -> None:
        if rows > (limit := MAX_ITEMS if self.further else MAX_EVENTS):
            cure = "items." if self.further else "events. Use a shorter period or fewer users."
            raise CDSRError(f"{source} passes the limit of {limit:,} {cure}")

    def candidates(self, role: str, header: Sequence[object]) -> list[int]:
        names = [plain(str(name)[:200]) for name in header]
        given = [plain(name) for name in getattr(self.options, f"{role}_column", None) or ()]
        first_choices, others = map(str.split, _USUAL_NAMES[role])
        if self.of_items:
            first_choices = given + ["similaritemid"] * (role == "item") + first_choices
            others += ["id"] * (role == "item")
        elif given:
            first_choices, others = given, []
        else:
            first_choices = self.options.names_as_built(role) + first_choices
        best = next((choice for choice in first_choices if choice in names), None)
        return [index for index, name in enumerate(names) if name == best or (best is None and name in others)]

    def recognised(self, header: Sequence[object]) -> list[str]:
        return [role for role in (*self.roles, *self.optional) if self.candidates(role, header)]

    def is_header(self, row: Sequence[object]) -> bool:
        return set(self.roles) <= {*self.recognised(row), *self.supplied}

    def resolve(self, header: Sequence[object], source: object) -> dict[str, int]:
        """The position of each role's column."""
        positions: dict[str, int] = {}
        for role in (*self.roles, *self.optional):
            found = self.candidates(role, header)
            if not found and self.of_items and role in self.roles and len(header) == 1 and not self.further:
                found = [0]
            given = None if self.of_items else getattr(self.options, f"{role}_column")
            if len(found) > 1:
                names = " and ".join(repr(header[index]) for index in found)
                raise CDSRError(
                    f"{source}: {names} could each be the {role}. Name one with {option(f'{role}_column', 'NAME')}."
                )
            if found and found[0] in positions.values():
                raise CDSRError(f"{source}: the column {header[found[0]]!r} is named for two purposes.")
            if found:
                positions[role] = found[0]
            elif (given or role in self.roles) and role not in self.supplied:
                wanted = f"column {' or '.join(map(repr, given))}" if given else f"{role} column with a usual name"
                cure = f"Name the right one with {option(f'{role}_column', 'NAME')}."
                if self.of_items:
                    cure += " A file with several columns needs a header."
                elif not self.recognised(header):
                    cure += (
                        f" For a file without a header, give {option('columns', 'user,item,rating,time')} "
                        f"or the like, or {option('layout')} with one of {', '.join(LAYOUTS)}."
                    )
                names = ", ".join(str(name)[:40] for name in header[:40])
                raise CDSRError(f"{source} has no {wanted}. Columns found: {names}. {cure}")
        if self.further:
            further = {n: _RECBOLE_TYPE.sub("", str(name).strip()) for n, name in enumerate(header)}
            for position, name in further.items():
                if position not in positions.values() and not _INDEX.fullmatch(name):
                    if (COLUMN + name).casefold() in map(str.casefold, positions):
                        raise CDSRError(f"{source} has two columns named {name!r}. Rename one.")
                    positions[COLUMN + name] = position
        return positions
