"""Which items may be listed, and which go last. The rules write into the scores, whatever their source."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.datasets.sorting import find
from recbole_cdsr.datasets.strays import NO_TIME
from recbole_cdsr.ranking.request import Requests

BARRED = -torch.inf
_BEYOND_ANY_SCORE = 1e12


@dataclass(frozen=True)
class ListedItems:
    """An allow or block list, for a batch of requests."""

    for_everyone: np.ndarray
    """Marks item ids."""
    # Pairs of a request and an item id that is listed for it alone.
    rows: np.ndarray
    items: np.ndarray

    def take(self, rows: np.ndarray) -> "ListedItems":
        """For some distinct requests of the batch, in any order."""
        order = rows.argsort()
        pairs, places = find(rows[order], self.rows)
        return ListedItems(self.for_everyone, order[places], self.items[pairs])


@dataclass(frozen=True)
class Filters:
    """What a caller adds to the run's own rules."""

    exclude_seen: bool | None = None
    """None leaves it as the run has it."""
    allow: ListedItems | None = None
    block: ListedItems | None = None
    where: np.ndarray | None = None
    """Marks the item ids whose columns qualify."""
    only_seen: bool = False

    def __bool__(self) -> bool:
        return self.only_seen or any(
            each is not None for each in (self.exclude_seen, self.allow, self.block, self.where)
        )

    def take(self, rows: np.ndarray) -> "Filters":
        if not any(len(listed.rows) for listed in (self.allow, self.block) if listed):
            return self
        allow, block = (listed.take(rows) if listed else None for listed in (self.allow, self.block))
        return replace(self, allow=allow, block=block)

    @cached_property
    def eligible(self) -> np.ndarray | None:
        """Marks the item ids that any request may have. None stands for all."""
        marks = [] if self.where is None else [self.where]
        if self.allow:
            marks.append(self.allow.for_everyone.copy())
            marks[-1][self.allow.items] = True
        if self.block:
            marks.append(~self.block.for_everyone)
        return reduce(np.logical_and, marks) if marks else None


class Availability:
    """When each item is a candidate: after one moment, and before another."""

    def __init__(self, dataset: CDSRDataset, serving: bool) -> None:
        self.after: np.ndarray | None = None
        """None where all items exist from the start."""
        if serving:
            self.after = dataset.served_after
        elif dataset.in_time:
            self.after = dataset.exists_after
        self.until = dataset.ends

    @cached_property
    def first_moment(self) -> int:
        """Up to which there is no candidate."""
        return NO_TIME if self.after is None else int(self.after[1:].min())

    def is_delisted(self, items: np.ndarray, time: int) -> np.ndarray:
        return np.zeros(len(items), dtype=bool) if self.until is None else self.until[items] <= time

    def is_unavailable(self, items: np.ndarray | slice, times: np.ndarray | int) -> np.ndarray:
        return self.is_ever_unavailable(items, times, times)

    def is_ever_unavailable(
        self, items: np.ndarray | slice, first: np.ndarray | int, last: np.ndarray | int
    ) -> np.ndarray:
        """At any time from `first` to `last`. It is a lone False if no item has a time."""
        lacking = np.array(False)
        if self.after is not None:
            lacking = self.after[items] >= first
        if self.until is not None:
            lacking = lacking | (self.until[items] <= last)
        return lacking


class UnknownItems:
    """The items of which a run knows nothing. They come after all others, and tie."""

    def __init__(self, dataset: CDSRDataset, known: np.ndarray, met_after: np.ndarray | None = None) -> None:
        """A blend also knows a history's own items, and each item after the first event that its signals have."""
        self._known, self._met_after = known, met_after
        self._by_domain = [np.flatnonzero(~known[span]) + span.start for span in dataset.catalogue.spans]

    def put_last(self, scores: Tensor, requests: Requests) -> None:
        if not len(self._by_domain[requests.domain]):
            return
        columns, items = requests.candidates.holding(self._by_domain[requests.domain])
        unknown = ~self._known[items]
        if self._met_after is not None:
            unknown = unknown & (self._met_after[items] >= requests.times[:, None])
            if not unknown.any():
                return
            unknown &= ~requests.own_items()[:, columns]
        lowest = scores.amin(1, keepdim=True)
        below_all = (lowest - lowest.abs().clamp(min=1)).nan_to_num()
        _set_where(scores, columns, unknown, below_all)


class Rules:
    def __init__(self, dataset: CDSRDataset, availability: Availability, unknown: UnknownItems | None) -> None:
        self._dataset, self.availability, self._unknown = dataset, availability, unknown

    def put_unknown_last(self, scores: Tensor, requests: Requests) -> None:
        if self._unknown:
            self._unknown.put_last(scores, requests)

    def bar(self, scores: Tensor, requests: Requests, filters: Filters) -> None:
        """What may not be listed gets minus infinity."""
        _set_cells(scores, requests.candidates.repeated, BARRED)
        self._bar_unavailable(scores, requests)
        _set_cells(scores, requests.candidates.find(*self._seen(requests, filters))[1], BARRED)
        if filters.eligible is not None:
            scores.masked_fill_(~_of_candidates(filters.eligible, requests).to(scores.device), BARRED)
        if filters.only_seen:
            _bar_all_but(scores, requests, ListedItems(np.zeros(requests.span.stop, dtype=bool), *_had(requests)))
        if filters.allow and len(filters.allow.rows):
            _bar_all_but(scores, requests, filters.allow)
        if filters.block:
            _set_cells(scores, _own_cells(filters.block, requests), BARRED)

    def allow(self, requests: Requests, filters: Filters, items: np.ndarray) -> np.ndarray:
        """Which of [..., B, K] item ids `bar` would leave. Its cost does not follow the catalogue."""
        allowed = ~_are_among(items, *self._seen(requests, filters))
        allowed &= ~self.availability.is_unavailable(items, requests.times[:, None])
        if filters.eligible is not None:
            allowed &= filters.eligible[items]
        if filters.only_seen:
            allowed &= _are_among(items, *_had(requests))
        if filters.allow and len(filters.allow.rows):
            allowed &= filters.allow.for_everyone[items] | _are_among(items, filters.allow.rows, filters.allow.items)
        if filters.block and len(filters.block.rows):
            allowed &= ~_are_among(items, filters.block.rows, filters.block.items)
        return allowed

    def named_candidates(self, requests: Requests, filters: Filters, most: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Pairs of a request and an item id, beyond which nothing is allowed, so that no source need propose any.

        None unless each request has items of its own, or the filters leave at `most` so many.
        """
        span = requests.span
        if filters.only_seen:
            return _had(requests)
        if filters.eligible is None:
            return None
        for_everyone = filters.eligible[span]
        own_rows = own_items = np.empty(0, np.int64)
        if filters.allow:
            for_everyone = for_everyone & filters.allow.for_everyone[span]
            own_rows, own_items = _in_domain(filters.allow, requests)
        if np.count_nonzero(for_everyone) > most:
            return None
        items, rows = np.flatnonzero(for_everyone) + span.start, np.arange(len(requests))
        return np.append(own_rows, rows.repeat(len(items))), np.append(own_items, np.tile(items, len(rows)))

    def _seen(self, requests: Requests, filters: Filters) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of a request and an item id that are barred for having been seen."""
        exclude_seen = filters.exclude_seen
        if exclude_seen is None:
            exclude_seen = self._dataset.exclude_seen[requests.domain]
        return _had(requests) if exclude_seen else (np.empty(0, np.int64), np.empty(0, np.int64))

    def mask(self, requests: Requests) -> Tensor:
        """0 for an ordinary candidate, far below any score for an unknown one, and minus infinity for a barred one.

        Adding it applies the rules to many sets of scores of the same requests.
        """
        zeros = torch.zeros(len(requests), requests.width)
        self.put_unknown_last(zeros, requests)
        self.bar(zeros, requests, Filters())
        return zeros.mul_(_BEYOND_ANY_SCORE)

    def _bar_unavailable(self, scores: Tensor, requests: Requests) -> None:
        """Most items are available to all of a batch, so only the others are looked at for each request."""
        if not len(requests):
            return
        span, times, sample = requests.span, requests.times, requests.candidates.sample
        if sample is not None:
            _set_where(
                scores, slice(None), self.availability.is_unavailable(sample + span.start, times[:, None]), BARRED
            )
            return
        suspects = np.flatnonzero(self.availability.is_ever_unavailable(span, times.min(), times.max()))
        if len(suspects):
            unavailable = self.availability.is_unavailable(suspects + span.start, times[:, None])
            _set_where(scores, suspects, unavailable, BARRED)


def _had(requests: Requests) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of a request and an item id that it has seen."""
    own = requests.own
    is_target = requests.histories.can_be_target[own.events]
    return own.rows[is_target], own.items[is_target]


def _are_among(items: np.ndarray, rows: np.ndarray, listed_items: np.ndarray) -> np.ndarray:
    """Whether each of [..., B, K] items is listed for its own row."""
    height = items.shape[-2]
    wanted = items * height + np.arange(height)[:, None]
    marks = np.zeros(items.shape, dtype=bool)
    marks.ravel()[find(np.sort(listed_items * height + rows), wanted.ravel())[0]] = True
    return marks


def _bar_all_but(scores: Tensor, requests: Requests, allowed: ListedItems) -> None:
    own_cells = _rows_and_columns(_own_cells(allowed, requests), requests.width)
    own_scores = scores[own_cells]
    scores.masked_fill_(~_of_candidates(allowed.for_everyone, requests).to(scores.device), BARRED)
    scores[own_cells] = own_scores


def _of_candidates(marks: np.ndarray, requests: Requests) -> Tensor:
    return requests.candidates.narrow(torch.from_numpy(marks[None, requests.span]))


def _own_cells(listed: ListedItems, requests: Requests) -> np.ndarray:
    return requests.candidates.find(*_in_domain(listed, requests))[1]


def _in_domain(listed: ListedItems, requests: Requests) -> tuple[np.ndarray, np.ndarray]:
    in_domain = (listed.items >= requests.span.start) & (listed.items < requests.span.stop)
    return listed.rows[in_domain], listed.items[in_domain]


def _rows_and_columns(cells: np.ndarray, width: int) -> tuple[Tensor, Tensor]:
    rows, columns = np.divmod(cells, width)
    return torch.from_numpy(rows), torch.from_numpy(columns)


def _set_cells(scores: Tensor, cells: np.ndarray, value: float) -> None:
    if len(cells):
        scores[_rows_and_columns(cells, scores.shape[1])] = value


def _set_where(scores: Tensor, columns: np.ndarray | slice, marks: np.ndarray, value: Tensor | float) -> None:
    scores[:, columns] = torch.where(torch.from_numpy(marks).to(scores.device), value, scores[:, columns])
