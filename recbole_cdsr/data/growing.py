"""Arrays that grow in place, at a cost that follows what is added."""

import numpy as np

from recbole_cdsr.data.sequences import offsets_of, ranges

_LONG_STRETCH = 200  # from this length on, a slice is moved more quickly than an array of its places


def spread(values: np.ndarray, new_ids: np.ndarray, count: int, blank: int = 0) -> np.ndarray:
    """So many rows, of which the row `new_ids[i]` is `values[i]`, and the others are blank."""
    rows = np.full((count, *values.shape[1:]), blank, values.dtype)
    rows[new_ids] = values
    return rows


class GrowingColumns:
    """Columns of one length. The arrays that it starts with are never written to by `append`."""

    def __init__(self, **columns: np.ndarray) -> None:
        self._buffers, self._columns = dict(columns), dict(columns)

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name]

    def __setitem__(self, name: str, column: np.ndarray) -> None:
        self._buffers[name] = self._columns[name] = column

    def append(self, count: int, **values: np.ndarray | int) -> None:
        """So many rows. A column that is given no values gets zeros."""
        start = len(self)
        self.reserve(count)
        for name, buffer in self._buffers.items():
            buffer[start : start + count] = values.get(name, 0)
            self._columns[name] = buffer[: start + count]

    def reserve(self, count: int) -> None:
        """Room for at least so many more rows."""
        size = len(self)
        for name, buffer in self._buffers.items():
            if len(buffer) < size + count:
                self._buffers[name] = np.empty((size + count) * 3 // 2, buffer.dtype)
                self._buffers[name][:size] = self._columns[name]
                self._columns[name] = self._buffers[name][:size]


class Slabs:
    """Rows in groups. A group's rows lie together, from its start to its end, and it has room up to its limit.

    A group that outgrows its room moves behind all others. Here b gets a third row, and leaves a hole:

        before   a a . b b c c c .
        after    a a . _ _ c c c . b b b .

    Once the columns are full, all groups are packed anew, without the holes. The arrays that it starts with are never
    written to, as long as `make_room` comes before any change.
    """

    def __init__(self, offsets: np.ndarray, **columns: np.ndarray) -> None:
        self.columns = columns
        self.used = int(offsets[-1])
        """No group has room beyond this place."""
        self._groups = GrowingColumns(starts=offsets[:-1], ends=offsets[1:], limits=offsets[1:])
        self._has_own_arrays = False

    def __len__(self) -> int:
        return len(self._groups)

    @property
    def starts(self) -> np.ndarray:
        return self._groups["starts"]

    @property
    def ends(self) -> np.ndarray:
        return self._groups["ends"]

    @property
    def limits(self) -> np.ndarray:
        return self._groups["limits"]

    def sizes(self, groups: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.ends[groups] - self.starts[groups]

    def places(self, groups: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Of these groups' rows, one group after another."""
        return ranges(self.starts[groups], self.ends[groups])

    def add_groups(self, count: int) -> None:
        """Empty ones."""
        self._groups.append(count)

    def renumber(self, new_numbers: np.ndarray, count: int) -> None:
        """The group g becomes `new_numbers[g]`, of so many groups."""
        for name in ("starts", "ends", "limits"):
            self._groups[name] = spread(self._groups[name], new_numbers, count)

    def make_room(self, groups: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """For these distinct groups to reach these sizes. It returns the groups that have moved."""
        if not self._has_own_arrays:
            return self._pack(groups, sizes)
        is_short = self.starts[groups] + sizes > self.limits[groups]
        if not is_short.any():
            return groups[:0]
        rooms = sizes[is_short] * 3 // 2 + 1
        if self.used + rooms.sum() > len(next(iter(self.columns.values()))):
            return self._pack(groups, sizes)
        self._move(groups[is_short], self.used + offsets_of(rooms), self.columns)
        return groups[is_short]

    def shift(self, starts: np.ndarray, ends: np.ndarray, distances: np.ndarray) -> None:
        """Move stretches of rows within their groups' rooms. They are in order, and all move the same way."""
        filled = np.flatnonzero(ends > starts)
        if not len(filled):
            return
        starts, ends, distances = starts[filled], ends[filled], distances[filled]
        if (ends - starts).mean() < _LONG_STRETCH:
            sources, targets = ranges(starts, ends), ranges(starts + distances, ends + distances)
            for column in self.columns.values():
                column[targets] = column[sources]
            return
        stretches = list(zip(starts.tolist(), ends.tolist(), distances.tolist(), strict=True))
        if distances[0] > 0:  # so that none lands on one that has yet to move
            stretches.reverse()
        for start, end, distance in stretches:
            for column in self.columns.values():
                column[start + distance : end + distance] = column[start:end]

    def _pack(self, groups: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        wanted = self.sizes()
        wanted[groups] = np.maximum(wanted[groups], sizes)
        offsets = offsets_of(wanted + wanted // 4)
        capacity = int(offsets[-1]) * 3 // 2
        self._groups = GrowingColumns(starts=self.starts.copy(), ends=self.ends.copy(), limits=self.limits.copy())
        self._has_own_arrays = True
        everyone = np.arange(len(self))
        self._move(everyone, offsets, {name: np.empty(capacity, old.dtype) for name, old in self.columns.items()})
        return everyone

    def _move(self, groups: np.ndarray, offsets: np.ndarray, columns: dict[str, np.ndarray]) -> None:
        """To the rooms between these offsets of these columns."""
        starts = offsets[:-1]
        ends = starts + self.sizes(groups)
        sources, targets = self.places(groups), ranges(starts, ends)
        for name, column in columns.items():
            column[targets] = self.columns[name][sources]
        self.starts[groups], self.ends[groups], self.limits[groups] = starts, ends, offsets[1:]
        self.columns, self.used = columns, int(offsets[-1])
