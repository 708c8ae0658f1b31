"""The user's ids of a run, with those that have come since."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from recbole_cdsr.ingest.ids import IdIndex


def unused_names(numbers: np.ndarray) -> np.ndarray:
    """For places that nobody has. No id has a tab inside it, whereas one at an end would count as padding."""
    return np.array([f"vacant\t{number}" for number in numbers.tolist()], dtype=object)


class Names:
    """Each name has a position. A name that is added again has its new one."""

    def __init__(self, stored: np.ndarray) -> None:
        self._stored, self._index = stored, IdIndex(stored)
        self._later: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._stored) + len(self._later)

    def __iter__(self) -> Iterator[str]:
        return chain(self._stored, list(self._later))

    def __contains__(self, name: object) -> bool:
        return name in self._later or name in self._index

    def find(self, names: np.ndarray) -> np.ndarray:
        """The position of each, or -1."""
        found = self._index.find(names)
        if not self._later:
            return found
        return np.fromiter(map(self._later.get, names, found.tolist()), np.int64, len(names))

    def add(self, names: np.ndarray, positions: np.ndarray) -> None:
        self._later.update(zip(names, positions.tolist(), strict=True))
