"""Sorting int64 keys by their digits."""

import numpy as np
from numba import njit

from gnn import processor

_BITS = 11  # in a digit. Its 2,048 places to write to stay in the nearest cache.
_SIGN = -(2**63)


@njit(nogil=True, cache=True)
def _deal(keys: np.ndarray, rows: np.ndarray, shift: int, out: np.ndarray, out_rows: np.ndarray) -> None:
    """Orders the keys by one digit, and any `rows` with them. Ties stay as they were."""
    places, mask = np.zeros(1 << _BITS, np.uint64), np.uint64((1 << _BITS) - 1)
    for key in keys:
        places[(np.uint64(key ^ _SIGN) >> np.uint64(shift)) & mask] += np.uint64(1)
    places = np.cumsum(places) - places
    for row, key in enumerate(keys):
        digit = (np.uint64(key ^ _SIGN) >> np.uint64(shift)) & mask
        place, places[digit] = places[digit], places[digit] + np.uint64(1)
        out[place] = key
        if len(rows):
            out_rows[place] = rows[np.uint64(row)]


def _sort(keys: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Overwrites both. Bits in which all keys agree are skipped."""
    varying = int(np.bitwise_or.reduce(keys) & ~np.bitwise_and.reduce(keys)) % 2**64
    spare, spare_rows = np.empty_like(keys), np.empty_like(rows)
    while varying:
        shift = (varying & -varying).bit_length() - 1
        _deal(keys, rows, shift, spare, spare_rows)
        keys, spare, rows, spare_rows = spare, keys, spare_rows, rows
        varying &= -1 << (shift + _BITS)
    return keys, rows


def sorted_keys(keys: np.ndarray) -> np.ndarray:
    """May overwrite `keys`. NumPy's sort is the quicker, except on Zen 4, where it is 3x slower."""
    keys = np.require(keys, np.int64, ["C", "W"])
    if processor.is_zen4():
        return _sort(keys, np.empty(0, np.int32))[0]
    keys.sort()
    return keys


def order_of(keys: np.ndarray) -> np.ndarray:
    """A stable argsort, of under 2^31 keys, that is quicker than NumPy's."""
    return _sort(np.array(keys, np.int64), np.arange(len(keys), dtype=np.int32))[1]
