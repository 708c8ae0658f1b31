"""Each held-out target's sampled candidates."""

import zlib
from weakref import WeakKeyDictionary

import numpy as np

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.data.splits import Targets
from recbole_cdsr.datasets.atomic import SPLITS
from recbole_cdsr.datasets.sorting import distinct

_MOST_KEPT = 2**25
_Drawn = dict[tuple[str, int], np.ndarray]
# Validation, the blend's fit, the test and the lists beside it meet the same targets again.
_DRAWN: WeakKeyDictionary[CDSRDataset, dict[tuple[int, int], _Drawn]] = WeakKeyDictionary()


def evaluation_negatives(size: int, avoided: np.ndarray, count: int, key: list[int]) -> np.ndarray:
    """Up to `count` distinct numbers below `size`, none of the rising `avoided`. They depend on the arguments alone."""
    free = size - len(avoided)
    chosen = np.random.default_rng(key).choice(free, min(count, free), replace=False, shuffle=False)
    chosen.sort()
    return chosen + (avoided - np.arange(len(avoided))).searchsorted(chosen, side="right")


class SampledCandidates:
    def __init__(self, dataset: CDSRDataset, targets: Targets, count: int, seed: int) -> None:
        self.dataset, self.targets, self.count, self.seed = dataset, targets, count, seed
        self._kept = _DRAWN.setdefault(dataset, {}).setdefault((count, seed), {})
        self._orders: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def __call__(self, domain: int, indices: np.ndarray, histories: Sequences) -> np.ndarray:
        """These targets with their negatives, numbered within the domain and rising. A target fills up a short row."""
        names = [(self.targets.split, position) for position in self.targets.positions[indices].tolist()]
        rows = {name: self._kept.get(name) for name in names}
        if missing := [place for place, name in enumerate(names) if rows[name] is None]:
            drawn = self._draw(domain, indices[missing], histories.take(np.array(missing)))
            rows |= (new := {names[place]: row for place, row in zip(missing, drawn, strict=True)})
            if len(self._kept) * self.count < _MOST_KEPT:
                self._kept |= new
        return np.array([rows[name] for name in names], dtype=np.int64)

    def _order(self, domain: int) -> tuple[np.ndarray, np.ndarray]:
        """The domain's items in the order in which they become candidates, and each one's place in that."""
        if domain not in self._orders:
            span = self.dataset.catalogue.span(domain)
            order = np.arange(span.stop - span.start)
            order = self.dataset.exists_after[span].argsort(kind="stable") if self.dataset.in_time else order
            self._orders[domain] = order, order.argsort()
        return self._orders[domain]

    def _draw(self, domain: int, indices: np.ndarray, histories: Sequences) -> np.ndarray:
        dataset, targets, (order, places) = self.dataset, self.targets, self._order(domain)
        span, size = dataset.catalogue.span(domain), len(order)
        # The candidates of a request are the first so many of `order`.
        sizes, keys = np.full(len(indices), size), targets.rows[indices]
        if dataset.in_time:
            sizes = dataset.exists_after[span].searchsorted(targets.times[indices], sorter=order)
            # A user's row would depend on who joins later.
            keys = np.array([zlib.crc32(user.encode()) for user in dataset.user_ids[histories.users]])
        seen, starts = histories.of_target_types().in_domain(dataset.catalogue, domain), np.arange(len(indices)) * size
        columns = targets.items[indices] - span.start
        avoided = distinct(np.append(seen.rows * size + places[seen.items - span.start], starts + places[columns]))
        firsts, ends, avoided = avoided.searchsorted(starts), avoided.searchsorted(starts + sizes), avoided % size
        sample = np.repeat(columns.astype(np.int32)[:, None], 1 + min(self.count, size), axis=1)
        shared_key = [self.seed, SPLITS.index(targets.split)]
        own = np.column_stack([sizes, firsts, ends, keys, targets.history_lengths[indices]]).tolist()
        for row, (available, first, end, *key) in zip(sample, own, strict=True):
            drawn = evaluation_negatives(available, avoided[first:end], self.count, shared_key + key)
            row[: len(drawn)] = order[drawn]
        sample.sort()
        return sample
