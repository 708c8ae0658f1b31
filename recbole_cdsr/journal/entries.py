"""What a journal holds. All of it was checked by a run's reading rules before it was stored."""

from dataclasses import dataclass
from typing import NamedTuple

EVENTS_TABLE = "events"


class Event(NamedTuple):
    user_id: str
    item_id: str
    domain: str
    event_type: str | None
    timestamp: int
    """In nanoseconds."""
    event_id: str | None = None


class Item(NamedTuple):
    """A row of an item file. What it leaves out stays as it was."""

    item_id: str
    domain: str
    available_from: int | None
    available_until: int | None
    columns: dict[str, str]


class Head(NamedTuple):
    journal_id: str
    position: int
    """Of the latest entry. Every entry up to it is visible."""
    run: str | None
    """The name of the run that was last swapped to."""
    swaps: int


@dataclass(frozen=True)
class Entries:
    """Those of a range of positions.

    Forgetting a user deletes their events, so any that are here came later: forget first, and then add the events.
    """

    forgotten: dict[str, int]
    """By user, the time up to which their events are barred."""
    items: list[Item]
    events: list[Event]
