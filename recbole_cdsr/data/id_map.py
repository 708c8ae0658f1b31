"""Where ids go when a data set grows, or is cut down to its past."""

from dataclasses import dataclass

import numpy as np

LEFT_BEHIND = -1


@dataclass(frozen=True)
class IdMap:
    """The id i becomes `new_ids[i]`. The padding id, 0, stays 0.

    With the new ids [0, 1, LEFT_BEHIND, 2], the id 1 stays, 2 has no new id, and 3 becomes 2.
    """

    new_ids: np.ndarray

    @staticmethod
    def keeping(kept: np.ndarray) -> "IdMap":
        """The marked ids are numbered from 1, in their order. The mark of the padding id is passed over."""
        numbers = np.where(kept[1:], kept[1:].cumsum(), LEFT_BEHIND)
        return IdMap(np.append(0, numbers))

    @property
    def kept(self) -> np.ndarray:
        """Marks the ids that have a new one, the padding id aside."""
        return self.new_ids > 0

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        """The new ids, with the padding id for those that are left behind."""
        return np.maximum(self.new_ids[ids], 0)

    def only(self, kept: np.ndarray) -> "IdMap":
        """The same map, but ids that are not marked are left behind."""
        return IdMap(np.append(0, np.where(kept[1:], self.new_ids[1:], LEFT_BEHIND)))

    def then(self, later: "IdMap") -> "IdMap":
        return IdMap(np.where(self.new_ids == LEFT_BEHIND, LEFT_BEHIND, later.new_ids[self.new_ids]))

    def inverse(self) -> "IdMap":
        """Of a map that was made by `keeping`."""
        return IdMap(np.append(0, np.flatnonzero(self.kept)))
