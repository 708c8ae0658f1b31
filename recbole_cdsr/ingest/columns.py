"""Which column of a table holds what."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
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
# These are also found by the last part of a dotted name. Others are not: `page.domain` is no domain of ours.
_FOUND_WHEN_NESTED = ("user", "item", "time", "quantity")
COLUMN = "column:"  # before the name of an item file's further column
NO_COLUMN = [""]  # as the name of a column, it says that a log has none for that role
MAX_EVENTS, MAX_ITEMS = 30_000_000, 5_000_000
_LONGEST_NAME = 200  # a cell that is tried as a name may hold a whole review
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
    folded = unicodedata.normalize("NFKC", name).strip().casefold()
    return re.sub(r"[\W_]", "", _RECBOLE_TYPE.sub("", folded))


def plain_names(header: Sequence[object]) -> list[str]:
    return [plain(str(name)[:_LONGEST_NAME]) for name in header]


def words_of(name: str) -> list[str]:
    """`unitPrice` and `Unit price` both give unit and price."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name[:_LONGEST_NAME])]


class ColumnOptions(Settings):
    user_column: ListOf[str] | None = None
    item_column: ListOf[str] | None = None
    time_column: ListOf[str] | None = None
    domain_column: ListOf[str] | None = None
    rating_column: ListOf[str] | None = None
    split_column: ListOf[str] | None = None
    event_column: ListOf[str] | None = None
    quantity_column: ListOf[str] | None = None
    return_column: ListOf[str] | None = None
    """Further columns of a log that mark returns, where their names or values leave that unclear."""
    columns: ListOf[str] | None = None
    layout: str | None = None
    item_file_id: ListOf[str] | None = None
    """The id column of item files, vectors and lists. Logs do not look for it."""
    item_file_columns: ListOf[str] | None = None
    """The columns of an item file without a header."""
    _choices_of_the_build: Mapping[str, Any] = PrivateAttr(default={})

    def also_as_built(self, choices: Mapping[str, Any]) -> Self:
        """Options under which a column that a build named wins where a table has it, and the usual names still do."""
        copy = self.model_copy()
        copy._choices_of_the_build = choices
        return copy

    def names_given(self, role: str) -> list[str]:
        return getattr(self, f"{role}_column", None) or []

    def names_as_built(self, role: str) -> list[str]:
        return self._choices_of_the_build.get(f"{role}_column") or []

    def item_file_ids(self) -> list[str]:
        return [*(self.item_file_id or ()), *(self._choices_of_the_build.get("item_file_id") or ())]

    def all_names(self) -> list[str]:
        """Every column that an option names."""
        names = [*self.item_file_ids(), *(getattr(self, "text_columns", None) or ())]
        for role in _USUAL_NAMES:
            names += self.names_given(role) + self.names_as_built(role)
        return names


def _matching(names: list[str], first_choices: list[str], others: list[str]) -> list[int]:
    """The positions of the earliest first choice among the names, or else of all the others."""
    for choice in first_choices:
        if choice in names:
            return [position for position, name in enumerate(names) if name == choice]
    return [position for position, name in enumerate(names) if name in others]


@dataclass(frozen=True)
class Wanted:
    """The roles whose columns a table must have, and those that it may have. A role whose column is named is a must."""

    roles: Sequence[str]
    optional: Sequence[str]
    options: ColumnOptions
    supplied: Sequence[str] = ()
    """Roles that are known from elsewhere, such as a folder's name, and so are never a must."""
    of_items: bool = False
    """A table of items, or a list, need not use the names that were given for the log."""
    further: bool = False
    """Whether every other column is wanted too."""

    def assumed_header(self) -> list[str] | None:
        """The header of a file that has none."""
        layout = self.options.layout
        if layout and layout not in LAYOUTS:
            raise unknown("layout", layout, LAYOUTS)
        if self.of_items:
            return self.options.item_file_columns
        return self.options.columns or LAYOUTS.get(layout or "")

    def check_count(self, rows: int, source: object) -> None:
        if self.further and rows > MAX_ITEMS:
            raise CDSRError(f"{source} passes the limit of {MAX_ITEMS:,} items.")
        if rows > MAX_EVENTS:
            raise CDSRError(f"{source} passes the limit of {MAX_EVENTS:,} events. Use a shorter period or fewer users.")

    def candidates(self, role: str, header: Sequence[object]) -> list[int]:
        """The positions of the columns that could have this role."""
        first_choices, others = self._names_for(role)
        found = _matching(plain_names(header), first_choices, others)
        if found or self.of_items or role not in _FOUND_WHEN_NESTED:
            return found
        last_parts = [str(name).rpartition(".")[2] for name in header]
        return _matching(plain_names(last_parts), first_choices, others)

    def _names_for(self, role: str) -> tuple[list[str], list[str]]:
        """Plain names, in the form of `_USUAL_NAMES`."""
        given = self.options.names_given(role)
        if given and not self.of_items:
            return plain_names(given), []
        named = given + self.options.names_as_built(role)
        first_choices, others = map(str.split, _USUAL_NAMES[role])
        if self.of_items and role == "item":
            # In the output of `similar`, item_id is the item that was asked about.
            named = [*self.options.item_file_ids(), *named, "similar_item_id"]
        if self.of_items and (role == "item" or role in self.roles):
            others.append("id")
        return plain_names(named) + first_choices, others

    def recognised(self, header: Sequence[object]) -> list[str]:
        return [role for role in (*self.roles, *self.optional) if self.candidates(role, header)]

    def may_want(self, name: str) -> bool:
        """Whether a column of this name may be wanted, whatever the others are."""
        return self.of_items or bool(self.recognised([name]))

    def is_header(self, row: Sequence[object]) -> bool:
        return set(self.roles) <= {*self.recognised(row), *self.supplied}

    def resolve(self, header: Sequence[object], source: object) -> dict[str, int]:
        """The position of each role's column."""
        positions: dict[str, int] = {}
        self.refuse_sequences(header, source)
        for role in (*self.roles, *self.optional):
            found = self.candidates(role, header)
            if len(found) > 1:
                names = " and ".join(repr(header[position]) for position in found)
                raise CDSRError(f"{source}: {names} could each be the {role}. {self._how_to_name(role)}")
            if found and found[0] in positions.values():
                raise CDSRError(f"{source}: the column {header[found[0]]!r} is named for two purposes.")
            if found:
                positions[role] = found[0]
            elif self._is_a_must(role):
                raise self._no_column(role, header, source)
        if self.further:
            positions |= _further_columns(header, positions, source)
        return positions

    def refuse_sequences(self, header: Sequence[object], source: object) -> None:
        """RecBole's type `token_seq` has several ids in a cell, which would pass for one id with spaces."""
        sequences = [position for position, name in enumerate(header) if str(name).strip().endswith(":token_seq")]
        if not sequences:
            return
        for role in self.recognised(header):
            position = self.candidates(role, header)[0]
            if position in sequences:
                raise CDSRError(
                    f"{source}: the column {header[position]!r} holds sequences, and a row has one {role}. "
                    f"Give each {role} a row of its own, and the column the type token."
                )
        if self.of_items:
            return
        for name in (str(header[position]) for position in sequences):
            if plain(name).endswith("list") and self.candidates("item", [plain(name).removesuffix("list")]):
                raise CDSRError(
                    f"{source} has the histories of RecBole's ready-split sessions in {name!r}, so it is no log. "
                    "Name the files DATA_PATH/NAME/NAME.train.inter, NAME.valid.inter and NAME.test.inter, "
                    f"and give {option('dataset', 'NAME')}. If each row is just one event, remove that column."
                )

    def _is_a_must(self, role: str) -> bool:
        if role in self.supplied:
            return False
        return role in self.roles or (bool(self.options.names_given(role)) and not self.of_items)

    def _no_column(self, role: str, header: Sequence[object], source: object) -> CDSRError:
        given = self.options.item_file_id if self.of_items and role == "item" else self.options.names_given(role)
        column = f"column {' or '.join(map(repr, given))}" if given else f"{role} column with a usual name"
        names = ", ".join(str(name)[:40] for name in header[:80])
        cure = self._how_to_name(role)
        if not self.recognised(header):
            cure += f" {self._how_to_do_without_a_header()}"
        return CDSRError(f"{source} has no {column}. Columns found: {names}. {cure}")

    def _how_to_name(self, role: str) -> str:
        # An option for the log's columns would be a must for the log too, whose names may differ.
        if self.of_items and role == "item":
            return f"Name the right one with {option('item_file_id', 'NAME')}, or rename it to item_id."
        if self.of_items:
            return f"Rename the right one to {'user_id' if role == 'user' else role}."
        return f"Name the right one with {option(f'{role}_column', 'NAME')}."

    def _how_to_do_without_a_header(self) -> str:
        if self.of_items:
            return f"For a file without a header, give {option('item_file_columns', 'item,title,genres')} or the like."
        return (
            f"For a file without a header, give {option('columns', 'user,item,rating,time')} or the like, "
            f"or {option('layout')} with one of {', '.join(LAYOUTS)}."
        )


def item_columns(keys: Iterable[str]) -> dict[str, str]:
    """Among the `keys` of a table of items, those of the item file's further columns, by the user's name for each."""
    return {key.removeprefix(COLUMN): key for key in keys if key.startswith(COLUMN)}


def _further_columns(header: Sequence[object], roles: Mapping[str, int], source: object) -> dict[str, int]:
    """The position of each column that has no role, under `COLUMN` and its name."""
    positions, taken = {}, set()
    for position, typed_name in enumerate(header):
        name = _RECBOLE_TYPE.sub("", str(typed_name).strip())
        if position in roles.values() or _INDEX.fullmatch(name):
            continue
        if name.casefold() in taken:
            raise CDSRError(f"{source} has two columns named {name!r}. Rename one.")
        taken.add(name.casefold())
        positions[COLUMN + name] = position
    return positions
