"""Users' ids as 96-bit fingerprints, so that no process needs to hold the ids themselves.

An integer's fingerprint is the integer, whether it came as a number or as its plain spelling.
Other text gets a hash: among 2^31 ids, two share one with a chance below 10^-10.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit

from gnn.hashing import STRIDE, draw, mix

POSITIVE, NEGATIVE, TEXT = 0, 1, 2  # a check of TEXT or more is part of a hash
_ZERO, _MINUS, _POINT = b"0-."


class Fingerprints(NamedTuple):
    words: np.ndarray  # int64
    checks: np.ndarray  # uint32

    def take(self, rows: np.ndarray) -> "Fingerprints":
        return Fingerprints(self.words[rows], self.checks[rows])

    @property
    def keys(self) -> np.ndarray:
        """What the nodes' random draws and splits are functions of."""
        return draw(self.words, self.checks.astype(np.int64))


@njit(inline="always")
def _integer(data: np.ndarray, start: int, stop: int, whole_floats: bool) -> tuple[Any, int]:
    """The bits and the sign of a plainly spelled integer in [-2^63, 2^64), or a check of TEXT."""
    if whole_floats and stop - start > 2 and data[stop - 1] == _ZERO and data[stop - 2] == _POINT:
        stop -= 2
    negative = stop > start and data[start] == _MINUS
    start += negative
    if not 0 < stop - start <= 20 or (data[start] == _ZERO and (negative or stop - start > 1)):
        return 0, TEXT
    value, ten = np.uint64(0), np.uint64(10)
    for index in range(start, stop):
        digit = np.uint64(data[index]) - np.uint64(_ZERO)
        if digit > np.uint64(9) or (index - start == 19 and value > ~digit // ten):
            return 0, TEXT
        value = value * ten + digit
    if negative:
        return (
            (np.int64(~value + np.uint64(1)), NEGATIVE)
            if value <= np.uint64(1) << np.uint64(63)
            else (0, TEXT)
        )
    return np.int64(value), POSITIVE


@njit(nogil=True, cache=True)
def _fingerprint(
    offsets: np.ndarray, data: np.ndarray, whole_floats: bool, words: np.ndarray, checks: np.ndarray
) -> None:
    for row in range(len(words)):
        start, stop = offsets[row], offsets[row + 1]
        word, check = _integer(data, start, stop, whole_floats)
        if check == TEXT:
            word, other = (stop - start) * STRIDE, STRIDE
            for first in range(start, stop, 8):
                part = 0
                for index in range(first, min(first + 8, stop)):
                    part = (part << 8) | data[np.uint64(index)]
                word, other = mix(word ^ part), mix(other ^ part) * STRIDE
            check = max(TEXT, (other >> 32) & 0xFFFFFFFF)
        words[row], checks[row] = word, check


def fingerprints(ids: pa.Array, whole_floats: bool = False) -> Fingerprints:
    """Of int64 or large_string ids. With `whole_floats`, the text `7.0` is the id 7."""
    if ids.type == pa.int64():
        words = ids.to_numpy(zero_copy_only=False)
        return Fingerprints(words, (words < 0).astype(np.uint32))
    out = Fingerprints(np.empty(len(ids), np.int64), np.empty(len(ids), np.uint32))
    if len(ids):
        _, offsets, data = ids.buffers()
        offsets = np.frombuffer(memoryview(offsets).toreadonly(), np.int64, len(ids) + 1, 8 * ids.offset)
        _fingerprint(
            offsets, np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8), whole_floats, *out
        )
    return out
