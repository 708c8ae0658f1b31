"""The first stage: from each source's best items to the hundred or so that the ranker orders."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from recbole_cdsr.ranking.signals.cells import Cells
from recbole_cdsr.ranking.signals.evidence import Proposer
from recbole_cdsr.ranking.top import MOST_SCANNED

RANK_OFFSET = 32
VOTES = {"model": 3, "trend": 2, "repeats": 2}
"""Of each source of a signal. The other signals' sources are many and alike, and have one vote each."""
_MORE_EACH_TIME = 4

Allow = Callable[[np.ndarray], np.ndarray]
"""Which of [sources, B, K] items, numbered within the domain, the rules let their requests have."""


@dataclass(frozen=True)
class Shortlist:
    """Each array is [B, width]. A request with fewer candidates has empty places."""

    items: np.ndarray
    """Numbered within the domain."""
    is_candidate: np.ndarray
    sole_proposers: np.ndarray
    """The number of the signal that alone proposed each, or -1."""


def shortlisted(
    proposers: Mapping[str, Sequence[Proposer]], allow: Allow, shape: tuple[int, int], size: int
) -> Shortlist:
    """Up to `size` items for each request, from each signal's proposers. `shape` is [B, items of the domain].

    Each source that has an item among its best `size` gives it votes / (32 + its rank). The highest sums are kept.
    So a source that has nothing to say leaves its places to the others.

    Items that tie at a cut are all left out. Choosing among them would make a list depend on how items are numbered.
    """
    signals, items, ranks = _ranked_proposals(proposers, allow, shape[0], size)
    sources, rows, places = np.nonzero(ranks <= size)
    cells = Cells(rows, items[sources, rows, places], shape)
    votes_of_sources = np.array([VOTES.get(name, 1) for name in proposers])[signals]
    votes = cells.sums(votes_of_sources[sources] / (RANK_OFFSET + ranks[sources, rows, places])[None])[0]
    # Entries are in the order of the signals.
    first, last = signals[sources[cells.first_entries()]], signals[sources[cells.last_entries()]]
    sole_proposers = np.where(first == last, first, -1)

    best = cells.proposer(votes)(size + 1)
    is_candidate = best.strengths[:, :size] > best.strengths[:, size:]
    width = max(int(is_candidate.sum(1).max()), 1)
    items = best.items[:, :width]
    return Shortlist(items, is_candidate[:, :width], cells.read(sole_proposers[None], items)[0])


def _ranked_proposals(
    proposers: Mapping[str, Sequence[Proposer]], allow: Allow, request_count: int, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each source's signal, its [sources, B, K] items, and their ranks among those that are allowed.

    The sources are asked for more until the rules leave enough, or they have no more.
    """
    count = size + size // 2 + 1
    while True:
        numbered = [(signal, propose(count)) for signal, own in enumerate(proposers.values()) for propose in own]
        signals = np.repeat(
            [signal for signal, _ in numbered], [len(each.items) // request_count for _, each in numbered]
        )
        strengths = np.concatenate([each.strengths for _, each in numbered]).reshape(-1, request_count, count)
        items = np.concatenate([each.items for _, each in numbered]).reshape(strengths.shape)
        is_proposed = strengths > -np.inf
        is_allowed = is_proposed & allow(items)
        places = is_allowed.cumsum(2)
        is_short = is_proposed[..., -1] & (places[..., -1] <= size)
        if not is_short.any() or count > MOST_SCANNED:
            return signals, items, np.where(is_allowed, _shared_by_ties(places, strengths), size + 1)
        count *= _MORE_EACH_TIME


def _shared_by_ties(places: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Items of one strength all get the place of the last of them."""
    is_tied_with_next = np.zeros(strengths.shape, dtype=bool)
    is_tied_with_next[..., :-1] = strengths[..., :-1] == strengths[..., 1:]
    of_last_ones = np.where(is_tied_with_next, places.shape[-1], places)
    return np.minimum.accumulate(of_last_ones[..., ::-1], axis=-1)[..., ::-1]
