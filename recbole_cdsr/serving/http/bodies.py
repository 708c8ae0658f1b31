"""The JSON that routes take and give.

To a Python method, text in place of a table is a file's name. No type here lets text stand there.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any

import pandas as pd
from pydantic import AfterValidator, BaseModel, Field, StrictInt, StrictStr, model_validator

from recbole_cdsr.config.settings import Count
from recbole_cdsr.datasets.assembly import MAX_DOMAINS
from recbole_cdsr.datasets.reading_rules import reading_options
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.columns import Wanted
from recbole_cdsr.ingest.ids import read_ids
from recbole_cdsr.ingest.reading import LogOptions
from recbole_cdsr.ingest.tables import read_table
from recbole_cdsr.serving.http import limits
from recbole_cdsr.serving.list_options import ListOptions
from recbole_cdsr.serving.recommender import RecommendOptions
from recbole_cdsr.serving.service.recorder import Row
from recbole_cdsr.serving.service.service import PlainRequest

_LONGEST_COLUMN_NAME = 200


def _with_usable_columns(rows: list[Row]) -> list[Row]:
    names = set().union(*rows)
    if len(names) > limits.MAX_COLUMNS:
        raise ValueError(f"the rows have {len(names):,} columns, and the limit is {limits.MAX_COLUMNS}")
    if not all(name.isprintable() and len(name) <= _LONGEST_COLUMN_NAME for name in names):
        raise ValueError(f"a column's name must be up to {_LONGEST_COLUMN_NAME} printable characters")
    return rows


Id = StrictStr | StrictInt
# Without a large body of bad entries would get an error for each.
Ids = Annotated[list[Id], Field(fail_fast=True)]
Table = Annotated[list[Row], Field(fail_fast=True), AfterValidator(_with_usable_columns)]
Rows = Annotated[list[Row], Field(max_length=limits.MAX_ROWS), AfterValidator(_with_usable_columns)]
IdsByDomain = Annotated[dict[str, Ids], Field(max_length=MAX_DOMAINS)]
ItemList = Annotated[list[Id | tuple[Id, Id]], Field(fail_fast=True)] | IdsByDomain | Table


class RecommendBody(RecommendOptions):
    """The arguments of `Recommender.recommend`. It needs `users` or `history`."""

    domain: str | None = None
    top_k: Annotated[Count, Field(le=limits.MAX_TOP_K)] = 10
    users: Annotated[list[Id], Field(max_length=limits.MAX_USERS)] | None = None
    history: Annotated[Rows, Field(min_length=1)] | None = None
    """Rows of a log."""
    allow: ItemList | None = None
    """Ids, [domain, id] pairs, ids by domain, or the rows of a table."""
    block: ItemList | None = None

    @model_validator(mode="after")
    def _names_somebody(self) -> "RecommendBody":
        if self.users is None and self.history is None:
            raise ValueError("give users or a history")
        return self

    def as_plain(self) -> PlainRequest | None:
        """If a GET could have asked the same."""
        if self.users and len(self.users) == 1 and self.model_fields_set <= {"users", "domain", "top_k", "at"}:
            return PlainRequest(self.users[0], self.domain, self.top_k, self.at)
        return None

    def arguments(self, manifest: Mapping[str, Any]) -> dict[str, Any]:
        """For the method, under the run with this manifest."""
        given = _given(self)
        if self.history:
            _refuse_many_users(given, manifest)
        return given


class SimilarBody(ListOptions):
    """The arguments of `Recommender.similar`."""

    item: Id | Annotated[list[Id], Field(max_length=limits.MAX_ITEMS_ASKED_ABOUT)]
    item_domain: str | None = None
    domain: str | None = None
    top_k: Annotated[Count, Field(le=limits.MAX_TOP_K)] = 10
    at: Any = None
    allow: ItemList | None = None
    block: ItemList | None = None

    def arguments(self) -> dict[str, Any]:
        """An id is put in a list, where it cannot be taken for a file's name."""
        return _given(self) | {"item": self.item if isinstance(self.item, list) else [self.item]}


def _given(body: BaseModel) -> dict[str, Any]:
    """With a frame for each table."""
    given = {name: getattr(body, name) for name in body.model_fields_set}
    for name in ("history", "allow", "block"):
        entries = given.get(name)
        if isinstance(entries, list) and entries and isinstance(entries[0], dict):
            given[name] = pd.DataFrame(entries, dtype=object)  # or pandas would make floats of some ids
    return given


def _refuse_many_users(given: Mapping[str, Any], manifest: Mapping[str, Any]) -> None:
    if len(given["history"]) <= limits.MAX_USERS:
        return
    reading = {name: value for name, value in given.items() if name in LogOptions.model_fields}
    options = reading_options(manifest, reading, LogOptions)
    users = read_table(given["history"], Wanted(["user"], [], options), options, Counter())["user"]
    if len(read_ids(users).names) > limits.MAX_USERS:
        raise CDSRError(f"A history may have {limits.MAX_USERS} users. Send it in parts.")


def rows_of(frame: pd.DataFrame) -> list[Row]:
    """With None for a missing value, since JSON has no NaN."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


class Lists(BaseModel):
    run: str
    items: list[Row]
    """The rows of the Python method's result."""


class EventCounts(BaseModel):
    received: int
    stored: int
    repeated: int
    left_out: dict[str, int]


class ItemCounts(BaseModel):
    received: int
    stored: int


class Deletion(BaseModel):
    deleted: int


class Swap(BaseModel):
    run: str


class Health(BaseModel):
    status: str
    problems: list[str]
    run: str
    position: int
    seconds_behind: float
    latest_event: str
    latest_event_of_run: str


class Refusal(BaseModel):
    detail: str
