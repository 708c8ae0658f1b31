"""Each held-out target's sampled candidates."""

import zlib

import numpy as np

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.data.targets import Targets
from recbole_cdsr.datasets.atomic import SPLITS
from recbole_cdsr.datasets.sorting import distinct
from recbole_cdsr.datasets.strays import NO_TIME

_MOST_KEPT = 2**25


def evaluation_negatives(size: int, avoided: np.ndarray, count: int, key: list[int]) -> np.ndarray:
    """Up to `count` distinct numbers below `size`, none of the rising `avoided`. They depend on the arguments alone."""
    free = size - len(avoided)
    chosen = np.random.default_rng(key).choice(free, min(count, free), replace=False, shuffle=False)
    chosen.sort()
    free_before_each_avoided = avoided - np.arange(len(avoided))
    return chosen + free_before_each_avoided.searchsorted(chosen, side="right")


class _Arrivals:
    """A domain's items in the order in which they become candidates, so that a request has the first so many."""

    def __init__(self, dataset: CDSRDataset, domain: int) -> None:
        self.span = dataset.catalogue.span(domain)
        size = self.span.stop - self.span.start
        exists_after = dataset.exists_after[self.span] if dataset.in_time else np.full(size, NO_TIME)
        self.columns = exists_after.argsort(kind="stable")
        self.places = self.columns.argsort()
        self._exists_after = exists_after[self.columns]
        self._ends = None if dataset.ends is None else dataset.ends[self.span][self.columns]

    def counts_at(self, times: np.ndarray) -> np.ndarray:
        return self._exists_after.searchsorted(times)

    def with_ended(self, avoided: np.ndarray, count: int, time: int) -> np.ndarray:
        """The `avoided` places, and those among the first `count` whose items are delisted by this time."""
        if self._ends is None:
            return avoided
        is_avoided = self._ends[:count] <= time
        is_avoided[avoided] = True
        return np.flatnonzero(is_avoided)


class SampledCandidates:
    def __init__(self, dataset: CDSRDataset, targets: Targets, count: int, seed: int) -> None:
        self.dataset, self.targets, self.count, self.seed = dataset, targets, count, seed
        self._kept = dataset.drawn_negatives.setdefault((targets.split, count, seed), {})
        self._arrivals: dict[int, _Arrivals] = {}

    def __call__(self, domain: int, indices: np.ndarray, histories: Sequences) -> np.ndarray:
        """These targets with their negatives, numbered within the domain and rising. A target fills up a short row."""
        positions = self.targets.positions[indices].tolist()
        missing = [row for row, position in enumerate(positions) if position not in self._kept]
        drawn = {}
        if missing:
            samples = self._draw(domain, self.targets.take(indices[missing]), histories.take(np.array(missing)))
            drawn = {positions[row]: sample for row, sample in zip(missing, samples, strict=True)}
        rows = [drawn[position] if position in drawn else self._kept[position] for position in positions]
        if len(self._kept) * self.count < _MOST_KEPT:
            self._kept |= drawn
        return np.array(rows, dtype=np.int64)

    def _draw(self, domain: int, targets: Targets, histories: Sequences) -> np.ndarray:
        if domain not in self._arrivals:
            self._arrivals[domain] = _Arrivals(self.dataset, domain)
        arrivals = self._arrivals[domain]
        size, counts = len(arrivals.columns), arrivals.counts_at(targets.times)
        target_columns = targets.items - arrivals.span.start

        # Each request avoids its target and its seen items. Those of all requests are one sorted array.
        seen = histories.of_target_types().in_domain(self.dataset.catalogue, domain)
        bases = np.arange(len(targets)) * size
        seen_keys = bases[seen.rows] + arrivals.places[seen.items - arrivals.span.start]
        keys = distinct(np.append(seen_keys, bases + arrivals.places[target_columns]))
        starts, ends, places = keys.searchsorted(bases), keys.searchsorted(bases + counts), keys % size

        samples = np.repeat(target_columns.astype(np.int32)[:, None], 1 + min(self.count, size), axis=1)
        for row, (count, seeds) in enumerate(zip(counts.tolist(), self._seeds(targets), strict=True)):
            avoided = arrivals.with_ended(places[starts[row] : ends[row]], count, targets.times[row])
            drawn = evaluation_negatives(count, avoided, self.count, seeds)
            samples[row, : len(drawn)] = arrivals.columns[drawn]
        samples.sort()
        return samples

    def _seeds(self, targets: Targets) -> list[list[int]]:
        users = targets.rows.tolist()
        if self.dataset.in_time:  # a user's row would depend on who joins later
            users = [zlib.crc32(user.encode()) for user in self.dataset.user_ids[targets.users]]
        split, places = SPLITS.index(targets.split), targets.places_in_sequence.tolist()
        return [[self.seed, split, user, place] for user, place in zip(users, places, strict=True)]
