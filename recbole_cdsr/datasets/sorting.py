"""Orders of large arrays, by way of NumPy's plain sort, which is many times as fast as its stable one."""

import numpy as np


def stable_order(keys: np.ndarray) -> np.ndarray:
    """`keys.argsort(kind="stable")`, for whole numbers that are not negative."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return keys.argsort(kind="stable")
    packed = np.left_shift(keys, bits, dtype=np.int64)
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def starts_of_runs(values: np.ndarray) -> np.ndarray:
    """Marks the first value, and each that differs from the one before."""
    marks = np.empty(len(values), dtype=bool)
    marks[:1] = True
    np.not_equal(values[1:], values[:-1], out=marks[1:])
    return marks


def distinct(values: np.ndarray) -> np.ndarray:
    """`np.unique`, which hashes, and is slow where most values differ."""
    values = np.sort(values)
    return values[starts_of_runs(values)]


def find(rising: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of the `wanted` whole numbers are in `rising`, and their first places there.

    >>> find(np.array([2, 5, 5, 9]), np.array([9, 3, 5]))
    (array([0, 2]), array([3, 1]))
    """
    suspects = np.arange(len(wanted))
    if len(rising) < len(wanted):  # a small hashed table clears most of the others, so that few need a search
        mask = (1 << (len(rising).bit_length() + 4)) - 1
        table = np.zeros(mask + 1, dtype=bool)
        table[rising & mask] = True
        suspects = table.take(wanted & mask).nonzero()[0]
    keys = wanted.take(suspects)
    places = rising.searchsorted(keys)
    found = (rising.take(places, mode="clip") == keys).nonzero()[0]
    return suspects.take(found), places.take(found)
