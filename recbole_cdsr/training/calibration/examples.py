"""What a ranker is fitted on: requests with their candidates' features, and which of those were chosen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.evaluation.batches import EvalBatch, negative_count
from recbole_cdsr.ranking.blend import Blend, Group
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.rules import Filters
from recbole_cdsr.training.calibration.sample import FittingSample
from recbole_cdsr.training.calibration.threads import for_each_domain

_DRAWN_FROM_THE_DOMAIN = 24
_NOT_SHORTLISTED = -2
_IMPOSSIBLE = -1e4


@dataclass(frozen=True)
class Examples:
    """N requests with K places each."""

    of_items: Tensor
    """[N, K, F] in 16 bits."""
    of_requests: Tensor
    """[N, R]"""
    stands_for: Tensor
    """[N, K] how many items each place stands for: 1 for a candidate, more for a drawn item, and 0 if it is empty."""
    chosen: Tensor
    """[N, K] how many of the request's targets are this item."""
    sole_proposers: Tensor
    """[N, K] as a shortlist has them, or -2 for an item that is on none."""
    halves: Tensor
    """[N] 0 or 1, by the user."""

    has_levels: ClassVar[bool] = False
    """Whether the loss depends on what all of a request's scores share. A softmax does not."""

    def __len__(self) -> int:
        return len(self.halves)

    @property
    def target_count(self) -> int:
        return int(self.chosen.sum())

    @property
    def shortlisted_targets(self) -> int:
        return int(self.chosen[self.sole_proposers != _NOT_SHORTLISTED].sum())

    def without(self, signal: int) -> Self:
        """As if the signal of this number had proposed nothing."""
        stays = self.sole_proposers != signal
        return replace(self, stands_for=self.stands_for * stays, chosen=self.chosen * stays)

    def loss(self, scores: Tensor) -> Tensor:
        """The cross-entropy of a softmax over each request's places, summed."""
        return -(self.log_shares(scores) * self.chosen).sum()

    def log_shares(self, scores: Tensor) -> Tensor:
        return (scores + self.stands_for.log().clamp(min=_IMPOSSIBLE)).log_softmax(1)

    def take(self, rows: Tensor | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> Self:
        if not parts:
            return cls(*(torch.empty(0) for _ in fields(cls)))
        return cls(*(_below_each_other([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def _below_each_other(tables: list[Tensor]) -> Tensor:
    """Narrower ones get empty places."""
    if tables[0].dim() == 1:
        return torch.cat(tables)
    heights, widths = zip(*(table.shape[:2] for table in tables), strict=True)
    joined = tables[0].new_zeros(sum(heights), max(widths), *tables[0].shape[2:])
    for rows, table in zip(joined.split(heights), tables, strict=True):
        rows[:, : table.shape[1]] = table
    return joined


@dataclass(frozen=True)
class Places:
    """As in `Examples`, before the features are worked out."""

    items: np.ndarray
    stands_for: np.ndarray
    sole_proposers: np.ndarray

    def with_features(self, blend: Blend, group: Group, chosen: np.ndarray, halves: np.ndarray) -> list[Tensor]:
        """The fields of `Examples`."""
        of_items, of_requests = blend.features(group, self.items)
        by_request = torch.from_numpy(of_items * (self.stands_for > 0)).permute(1, 2, 0)
        others = of_requests, self.stands_for, chosen, self.sole_proposers, halves
        return [by_request.to(torch.float16, memory_format=torch.contiguous_format), *map(torch.from_numpy, others)]


def examples_of(sample: FittingSample) -> Examples:
    """The sample's requests that have a target among their candidates."""
    loader = sample.loader(sampled=False)
    by_domain = for_each_domain(sample.pipeline, lambda domain: _of_batches(sample, loader.of_domain(domain)))
    return Examples.joined([part for parts in by_domain for part in parts])


def _of_batches(sample: FittingSample, batches: Iterable[EvalBatch]) -> list[Examples]:
    pipeline, blend = sample.pipeline, sample.pipeline.blend
    assert blend
    random, parts = np.random.default_rng(0), []
    for batch in batches:
        first_lines = batch.first_lines
        requests = batch.requests(pipeline).take(first_lines)
        for group in blend.groups(requests, with_model=not sample.model_has_seen_it):
            places = places_of(blend, group)
            if negative_count(pipeline.config):
                first_targets = batch.columns[first_lines[group.rows]]
                places = _with_the_rest_of_the_domain(places, pipeline, group, first_targets, random)
            if not pipeline.counts_held_out_events:
                # An item with no training event may be in the catalogue only because it is somebody's held-out target.
                places.stands_for[pipeline.dataset.popularity[requests.span][places.items] == 0] = 0
            chosen = _chosen(batch, group, places)
            kept = np.flatnonzero(chosen.any(1))
            if len(kept):
                halves = sample.halves[batch.indices[first_lines[group.rows]]]
                parts.append(Examples(*places.with_features(blend, group, chosen, halves)).take(torch.from_numpy(kept)))
    return parts


def places_of(blend: Blend, group: Group) -> Places:
    found = blend.shortlist(group, Filters())
    return Places(found.items, found.is_candidate.astype(np.float32), found.sole_proposers.astype(np.int8))


def _with_the_rest_of_the_domain(
    places: Places, pipeline: Pipeline, group: Group, targets: np.ndarray, random: np.random.Generator
) -> Places:
    """In a sampled mode the ranker scores any item. So it also gets the target, and a few items for all the others."""
    span = group.requests.span
    pool = np.flatnonzero(pipeline.dataset.popularity[span] > 0)
    if not len(pool):
        pool = np.arange(span.stop - span.start)
    drawn = pool[random.integers(len(pool), size=(len(targets), _DRAWN_FROM_THE_DOMAIN))]
    items = np.column_stack([targets, drawn])
    is_shortlisted = ((items[:, :, None] == places.items[:, None]) & (places.stands_for[:, None] > 0)).any(2)
    is_further = pipeline.rules.allow(group.requests, Filters(), items + span.start) & ~is_shortlisted
    stands_for = is_further.astype(np.float32)
    stands_for[:, 1:] *= (drawn != targets[:, None]) * len(pool) / _DRAWN_FROM_THE_DOMAIN
    return Places(
        np.hstack([places.items, items]),
        np.hstack([places.stands_for, stands_for]),
        np.hstack([places.sole_proposers, np.full(items.shape, _NOT_SHORTLISTED, dtype=np.int8)]),
    )


def _chosen(batch: EvalBatch, group: Group, places: Places) -> np.ndarray:
    """The lines of an order share one request."""
    lines, rows = batch.lines_of(group.rows)
    targets = batch.columns[lines]
    chosen = np.zeros(places.items.shape, dtype=np.float32)
    np.add.at(chosen, rows, (places.items[rows] == targets[:, None]) & (places.stands_for[rows] > 0))
    return chosen
