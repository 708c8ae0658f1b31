"""Choosing the half-lives of the lists `Trending` and `Repeat`."""

from dataclasses import replace

import numpy as np

from recbole_cdsr.ranking.decayed_counts import DecayedCounts, one_of_each_step
from recbole_cdsr.ranking.signals import repeats
from recbole_cdsr.ranking.sources.lists import RepeatSource, put_own_items_first
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.training.calibration.sample import FittingSample

FEWEST_TARGETS = 100
_TREND_HALF_LIVES, _CELLS_AT_ONCE = 11, 2**20


def with_half_lives(sample: FittingSample) -> SignalState:
    """The state of the sample's pipeline, with the half-lives that its source has chosen on the sample."""
    state = sample.pipeline.state
    assert state
    state = with_trend_half_life(state, sample)
    if isinstance(sample.pipeline.source, RepeatSource):
        state = with_repeat_half_life(state, sample)
    return state


def with_trend_half_life(state: SignalState, sample: FittingSample) -> SignalState:
    index = sample.pipeline.index
    if not index or len(sample) < FEWEST_TARGETS:
        return state
    choices = index.clock.half_lives(_TREND_HALF_LIVES)
    counts = DecayedCounts(index, choices)
    ranks = np.empty((len(choices), len(sample)))
    for batch in sample.batches():
        most_rows = 1 + _CELLS_AT_ONCE // len(choices) // batch.requests.width
        for start in range(0, len(batch.requests), most_rows):
            rows = slice(start, start + most_rows)
            few, shared = one_of_each_step(batch.requests.take(rows), index.clock.step)
            scores = counts(few).clamp_(min=1e-30)
            ranks[:, batch.batch.indices[rows]] = batch.ranks(scores if len(few) == 1 else scores[:, shared], rows)
    return replace(state, trend_half_life=_best(choices, ranks, sample))


def with_repeat_half_life(state: SignalState, sample: FittingSample) -> SignalState:
    if all(sample.pipeline.dataset.exclude_seen) or len(sample) < FEWEST_TARGETS:
        return state
    choices, trending = repeats.HALF_LIVES, sample.pipeline.trending(state.trend_half_life)
    ranks = np.empty((len(choices), len(sample)))
    for batch in sample.batches():
        scores = trending(batch.requests).values
        for own_ranks, choice in zip(ranks, choices, strict=True):
            put_own_items_first(scores, batch.requests, choice)  # each choice writes over the same items
            own_ranks[batch.batch.indices] = batch.ranks(scores)
    return replace(state, repeat_half_life=_best(choices, ranks, sample))


def _best(choices: np.ndarray, ranks: np.ndarray, sample: FittingSample) -> float:
    return float(choices[np.argmax([sample.score(own) for own in ranks])])
