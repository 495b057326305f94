"""A hash table from id fingerprints to codes 0, 1, 2, ... in order of arrival."""

import numpy as np
from numba import njit

from gnn.hashing import mix
from gnn.intrinsics import prefetch
from pipeline.errors import UserError
from pipeline.ingestion.ids import Fingerprints

MAX_NODES = 2**31 - 2
_AHEAD = 24
_MAX_LOAD = 0.7
_LOW = 0xFFFFFFFF
# A slot is two words, so that a look-up touches one cache line: the fingerprint's word, then its
# check above (code + 1). The second word of an empty slot is 0.


@njit(inline="always")
def _home(slots: np.ndarray, word: int) -> int:
    return (((mix(word) >> 34) & 0x3FFFFFFF) * len(slots)) >> 30


@njit(inline="always")
def _probe(slots: np.ndarray, word: int, check: int) -> int:
    """The slot that holds the fingerprint, or the empty one where it belongs."""
    slot = _home(slots, word)
    while slots[slot, 1] != 0 and (slots[slot, 0] != word or (slots[slot, 1] >> 32) & _LOW != check):
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


@njit(nogil=True, cache=True)
def _look_up(
    slots: np.ndarray, words: np.ndarray, checks: np.ndarray, size: int, add: bool, codes: np.ndarray
) -> int:
    for row in range(len(words)):
        prefetch(slots, 2 * _home(slots, words[min(row + _AHEAD, len(words) - 1)]))
        slot = _probe(slots, words[row], checks[row])
        if add and slots[slot, 1] == 0:
            size += 1
            slots[slot, 0], slots[slot, 1] = words[row], (np.int64(checks[row]) << 32) | size
        codes[row] = (slots[slot, 1] & _LOW) - 1
    return size


@njit(nogil=True, cache=True)
def _move(old: np.ndarray, slots: np.ndarray) -> None:
    for row in range(len(old)):
        if old[row, 1] != 0:
            slot = _probe(slots, old[row, 0], (old[row, 1] >> 32) & _LOW)
            slots[slot, 0], slots[slot, 1] = old[row, 0], old[row, 1]


@njit(nogil=True, cache=True)
def _export(slots: np.ndarray, words: np.ndarray, checks: np.ndarray) -> None:
    for row in range(len(slots)):
        if slots[row, 1] != 0:
            code = (slots[row, 1] & _LOW) - 1
            words[code], checks[code] = slots[row, 0], (slots[row, 1] >> 32) & _LOW


def _read_only(values: np.ndarray) -> np.ndarray:
    """Numba compiles once for writable arrays and again for others."""
    view = values.view()
    view.flags.writeable = False
    return view


class IdIndex:
    def __init__(self) -> None:
        self.size = 0
        self._slots = np.zeros((16, 2), np.int64)

    def _codes(self, ids: Fingerprints, add: bool) -> np.ndarray:
        codes = np.empty(len(ids.words), np.int32)
        size = _look_up(self._slots, _read_only(ids.words), _read_only(ids.checks), self.size, add, codes)
        if add:
            self.size = size
        return codes

    def find(self, ids: Fingerprints) -> np.ndarray:
        """Each id's code, or -1. Many threads may call this at once."""
        return self._codes(ids, add=False)

    def add(self, ids: Fingerprints) -> tuple[np.ndarray, np.ndarray]:
        """Each id's code, and the rows at which new ids first appear, in the order of their codes."""
        before, parts, start = self.size, [np.empty(0, np.int32)], 0
        while start < len(ids.words):
            # In steps, so that the table grows with the distinct ids and not with the rows.
            step = min(len(ids.words) - start, max(1 << 16, self.size // 8))
            if self.size + step > _MAX_LOAD * len(self._slots):
                old, self._slots = self._slots, np.zeros((2 * (self.size + step), 2), np.int64)
                _move(old, self._slots)
            parts.append(self._codes(Fingerprints(*(part[start : start + step] for part in ids)), add=True))
            start += step
            if self.size > MAX_NODES:
                raise UserError(f"A node type has more than {MAX_NODES:,} ids, which is the limit.")
        codes = np.concatenate(parts)
        highest = np.maximum.accumulate(np.concatenate([np.array([before - 1], np.int32), codes]))
        return codes, np.flatnonzero(codes > highest[:-1])

    def drain(self) -> Fingerprints:
        """Every fingerprint, by code. The index can't be used afterwards."""
        out = Fingerprints(np.empty(self.size, np.int64), np.empty(self.size, np.uint32))
        _export(self._slots, *out)
        del self._slots
        return out
