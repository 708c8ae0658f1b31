"""Which column of a log holds what."""

import re
from collections.abc import Sequence

from recbole_cdsr.config.settings import ListOf, Settings
from recbole_cdsr.errors import CDSRError, unknown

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


def plain(name: object) -> str:
    """A column name without its letter case, its punctuation or RecBole's type suffix."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", str(name).strip().casefold())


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

    def candidates(self, role: str, header: Sequence[object]) -> list[int]:
        names = [plain(name) for name in header]
        given = getattr(self, f"{role}_column")
        first_choices, others = ([plain(name) for name in given], []) if given else map(str.split, _USUAL_NAMES[role])
        best = next((choice for choice in first_choices if choice in names), None)
        return [index for index, name in enumerate(names) if name == best or (best is None and name in others)]

    def recognised(self, roles: Sequence[str], header: Sequence[object]) -> int:
        return sum(bool(self.candidates(role, header)) for role in roles)

    def resolve(self, roles: Sequence[str], header: Sequence[object], source: str) -> dict[str, int]:
        """The position of each role's column."""
        positions: dict[str, int] = {}
        for role in roles:
            found, given = self.candidates(role, header), getattr(self, f"{role}_column")
            if len(found) > 1:
                names = " and ".join(repr(header[index]) for index in found)
                raise CDSRError(f"{source}: {names} could each be the {role}. Name one with --{role}_column.")
            if not found:
                wanted = f"column {' or '.join(map(repr, given))}" if given else f"{role} column with a usual name"
                cure = f"Name the right one with --{role}_column."
                if not self.recognised(roles, header):
                    layouts = ", ".join(LAYOUTS)
                    cure += f" Without a header, give --columns, such as user,item,rating,time, or --layout: {layouts}."
                names = ", ".join(str(name)[:40] for name in header[:40])
                raise CDSRError(f"{source} has no {wanted}. Columns found: {names}. {cure}")
            if found[0] in positions.values():
                raise CDSRError(f"{source}: the column {header[found[0]]!r} is named for two purposes.")
            positions[role] = found[0]
        return positions
