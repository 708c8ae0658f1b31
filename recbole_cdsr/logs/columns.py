"""Which column of a log holds what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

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
}
LAYOUTS = {
    "amazon2014": ["user", "item", "rating", "time"],
    "amazon2018": ["item", "user", "rating", "time"],
    "amazon2023": ["user", "item", "rating", "time"],
}


@lru_cache(4096)
def plain(name: str) -> str:
    """A column name without its letter case, its punctuation or RecBole's type suffix."""
    return re.sub(r":(token|float)$|[\W_]", "", name.strip().casefold())


class ColumnOptions(Settings):
    user_column: ListOf[str] | None = None
    item_column: ListOf[str] | None = None
    time_column: ListOf[str] | None = None
    domain_column: ListOf[str] | None = None
    rating_column: ListOf[str] | None = None
    split_column: ListOf[str] | None = None
    columns: ListOf[str] | None = None
    layout: str | None = None

    def assumed_header(self) -> list[str] | None:
        """The header of a file that has none."""
        if self.layout and self.layout not in LAYOUTS:
            raise unknown("layout", self.layout, LAYOUTS)
        return self.columns or LAYOUTS.get(self.layout or "")


@dataclass(frozen=True)
class Wanted:
    """The roles whose columns a table must have, and those that it may have. A role whose column is named is a must."""

    roles: Sequence[str]
    optional: Sequence[str]
    options: ColumnOptions
    supplied: Sequence[str] = ()  # known from elsewhere, so never a must

    def candidates(self, role: str, header: Sequence[object]) -> list[int]:
        names = [plain(str(name)[:200]) for name in header]
        given = getattr(self.options, f"{role}_column")
        first_choices, others = ([plain(name) for name in given], []) if given else map(str.split, _USUAL_NAMES[role])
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
            found, given = self.candidates(role, header), getattr(self.options, f"{role}_column")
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
                if not self.recognised(header):
                    cure += (
                        f" For a file without a header, give {option('columns', 'user,item,rating,time')} "
                        f"or the like, or {option('layout')} with one of {', '.join(LAYOUTS)}."
                    )
                names = ", ".join(str(name)[:40] for name in header[:40])
                raise CDSRError(f"{source} has no {wanted}. Columns found: {names}. {cure}")
        return positions
