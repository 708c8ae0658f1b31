"""What is asked of ranking, and what comes back."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.ranking.candidates import Candidates

# No signal looks further back in a history than this.
HISTORY_REACH = 256


class OwnCandidates(NamedTuple):
    """The histories' events whose items are among their request's candidates."""

    events: np.ndarray
    steps_back: np.ndarray
    """How many events of the domain follow each in its history."""
    cells: np.ndarray
    """The place of each one's item among the flattened scores."""


@dataclass(frozen=True)
class Requests:
    """B requests for items of one domain."""

    histories: Sequences
    times: np.ndarray
    user_ids: np.ndarray
    """The stored user behind each request, or 0. Nobody is their own neighbour."""
    domain: int
    candidates: Candidates
    model_scores: Tensor | None = None
    """[B, width] a model's standard scores, once the blend has asked for them."""

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: np.ndarray | slice) -> "Requests":
        return replace(
            self,
            histories=self.histories.take(rows),
            times=self.times[rows],
            user_ids=self.user_ids[rows],
            candidates=self.candidates.take(rows),
            model_scores=None if self.model_scores is None else self.model_scores[rows],
        )

    @property
    def span(self) -> slice:
        """The item ids of the domain."""
        return self.candidates.span

    @property
    def width(self) -> int:
        """The number of candidates of each request."""
        return self.candidates.width

    @property
    def has_history(self) -> np.ndarray:
        return self.histories.lengths > 0

    @cached_property
    def rows(self) -> np.ndarray:
        """For each event of the histories, its request."""
        return self.histories.rows

    @cached_property
    def steps_back(self) -> np.ndarray:
        """For each event of the histories, how many of its history follow it."""
        newest = self.histories.offsets[1:] - 1
        return newest[self.rows] - np.arange(len(self.rows))

    @cached_property
    def own_candidates(self) -> OwnCandidates:
        items = self.histories.items
        events = np.flatnonzero((items >= self.span.start) & (items < self.span.stop))
        rows = self.rows[events]
        newest = rows.searchsorted(rows, side="right") - 1
        steps_back = newest - np.arange(len(rows))
        are_candidates, cells = self.candidates.find(rows, items[events])
        return OwnCandidates(events[are_candidates], steps_back[are_candidates], cells)

    def own_items(self) -> np.ndarray:
        """[B, width] whether the history has the item."""
        marks = np.zeros((len(self), self.width), dtype=bool)
        marks.ravel()[self.own_candidates.cells] = True
        return marks


class Scores(NamedTuple):
    values: Tensor
    """[B, width]"""
    from_history: np.ndarray
    """For each request, whether its history had anything usable. The others get the list for new users."""


class Source(Protocol):
    """It scores every candidate, and leaves it to the rules which may be listed."""

    def __call__(self, requests: Requests) -> Scores: ...
