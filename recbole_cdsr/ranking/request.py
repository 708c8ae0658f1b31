"""What is asked of ranking, and what comes back."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from recbole_cdsr.data.sequences import Sequences, offsets_of
from recbole_cdsr.ranking.candidates import Candidates
from recbole_cdsr.ranking.sources.standard_scores import StandardScores
from recbole_cdsr.ranking.top import top

# No signal looks further back in a history than this.
HISTORY_REACH = 256


class OwnEvents(NamedTuple):
    """The histories' events that are in the requests' domain."""

    events: np.ndarray
    rows: np.ndarray
    items: np.ndarray
    steps_back: np.ndarray
    """How many events of the domain follow each in its history."""


@dataclass(frozen=True)
class Requests:
    """B requests for items of one domain."""

    histories: Sequences
    times: np.ndarray
    user_ids: np.ndarray
    """The stored user behind each request, or 0. Nobody is their own neighbour."""
    domain: int
    candidates: Candidates
    model_scores: StandardScores | None = None
    """None until the blend has asked for them, and where the model is silent."""
    eligible: np.ndarray | None = None
    """Marks the only items of the domain that are worth proposing, where a filter rules out the others."""

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: np.ndarray | slice) -> "Requests":
        return replace(
            self,
            histories=self.histories.take(rows),
            times=self.times[rows],
            user_ids=self.user_ids[rows],
            candidates=self.candidates.take(rows),
            model_scores=None if self.model_scores is None else self.model_scores.take(rows),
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
    def own(self) -> OwnEvents:
        items = self.histories.items
        events = np.flatnonzero((items >= self.span.start) & (items < self.span.stop))
        rows = self.rows[events]
        newest = rows.searchsorted(rows, side="right") - 1
        return OwnEvents(events, rows, items[events], newest - np.arange(len(rows)))

    @cached_property
    def twice(self) -> "Requests":
        """These requests, and then the same again with only the events of their own domain."""
        histories, own = self.histories, self.own
        events = np.concatenate([np.arange(len(histories.items)), own.events])
        lengths = np.concatenate([histories.lengths, np.bincount(own.rows, minlength=len(self))])
        both = histories.select(events, offsets_of(lengths), np.tile(histories.users, 2))
        times, user_ids = np.tile(self.times, 2), np.tile(self.user_ids, 2)
        return Requests(both, times, user_ids, self.domain, Candidates(self.span), eligible=self.eligible)

    def with_sample(self, items: np.ndarray) -> "Requests":
        return replace(self, candidates=Candidates(self.span, items))

    def own_items(self) -> np.ndarray:
        """[B, width] whether the history has the item."""
        marks = np.zeros((len(self), self.width), dtype=bool)
        marks.ravel()[self.candidates.find(self.own.rows, self.own.items)[1]] = True
        return marks


class Scores(NamedTuple):
    values: Tensor
    """[B, width]"""
    from_history: np.ndarray
    """For each request, whether its history had anything usable. The others get the list for new users."""


class Lists(NamedTuple):
    """Each request's best items, best first."""

    scores: np.ndarray
    """[B, count] with minus infinity where the rules leave no more."""
    items: np.ndarray
    """[B, count] item ids."""
    from_history: np.ndarray
    filled_from: np.ndarray
    """For each request, the place from which other items follow a shortlist that was too short."""

    @staticmethod
    def empty(rows: int, count: int, span: slice) -> "Lists":
        scores = np.full((rows, count), -np.inf, dtype=np.float32)
        return Lists(scores, np.full((rows, count), span.start), np.zeros(rows, dtype=bool), np.full(rows, count))

    def put(self, rows: np.ndarray, scores: Scores, candidates: Candidates) -> None:
        """These requests' lists become the best of these candidates."""
        values, columns = (each.cpu().numpy() for each in top(scores.values, self.scores.shape[1]))
        width = values.shape[1]
        self.scores[rows, :width], self.items[rows, :width] = values, candidates.items_at(columns)
        self.from_history[rows] = scores.from_history


class Source(Protocol):
    """It scores every candidate, and leaves it to the rules which may be listed."""

    def __call__(self, requests: Requests) -> Scores: ...
