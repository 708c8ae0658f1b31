"""The columns of a log that are read though nobody asked for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from recbole_cdsr.ingest.columns import COLUMN, NO_COLUMN, ColumnOptions, Wanted, plain, plain_names
from recbole_cdsr.ingest.return_marks import MARK, may_mark_returns
from recbole_cdsr.ingest.returns import PERHAPS_TYPES


@dataclass(frozen=True)
class LogColumns(Wanted):
    """Also finds a column of types or quantities under a usual name, and those that may mark returns.

    A column that has another role is none of these.
    """

    def may_want(self, name: str) -> bool:
        return super().may_want(name) or may_mark_returns(name, self.options)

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
        return positions | self._marks(header, set(positions.values()), source)

    def _marks(self, header: Sequence[object], taken: set[int], source: object) -> dict[str, int]:
        if self.options.event_column == NO_COLUMN:  # the user has said that its types all count alike
            taken = taken.union(Wanted((), (), ColumnOptions()).candidates("event", header))
        marks = {
            f"{MARK}{name}": position
            for position, name in enumerate(map(str, header))
            if position not in taken and may_mark_returns(name, self.options)
        }
        named = set(plain_names(self.options.names_given("return"))) - {""}
        found = plain_names([*header, *(role.removeprefix(MARK) for role in self.supplied)])
        if named and self.roles and named.isdisjoint(found):
            raise self._no_column("return", header, source)
        return marks
