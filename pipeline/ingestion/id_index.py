"""A hash table from id fingerprints to codes 0, 1, 2, ... in order of arrival."""

import numpy as np
from numba import njit

from gnn.hashing import mix
from gnn.intrinsics import prefetch
from pipeline.errors import UserError
from pipeline.ingestion.ids import Fingerprints

MAX_NODES = 2**31 - 2
_BATCH = 64
_SMALL = 1 << 22  # ids. Up to here the table is kept sparse, so that few look-ups need a second probe.
_LOW = 0xFFFFFFFF
# A slot is two words, so that a look-up touches one cache line: the fingerprint's word, then its
# check above (code + 1). The second word of an empty slot is 0.


@njit(inline="always")
def _home(word: int, capacity: int) -> np.uint64:
    """Unsigned, which spares every access Numba's test for a negative index."""
    return np.uint64((((mix(word) >> 34) & 0x3FFFFFFF) * capacity) >> 30)


@njit(nogil=True, cache=True)
def _look_up(
    slots: np.ndarray, words: np.ndarray, checks: np.ndarray, size: int, add: bool, codes: np.ndarray
) -> int:
    homes, capacity = np.empty(_BATCH, np.uint64), len(slots)
    for first in range(0, len(words), _BATCH):
        count = min(_BATCH, len(words) - first)
        for offset in range(count):
            homes[offset] = _home(words[np.uint64(first + offset)], capacity)
            prefetch(slots, 2 * np.int64(homes[offset]))
        for offset in range(count):
            row, slot = np.uint64(first + offset), homes[offset]
            word, check = words[row], np.int64(checks[row]) << 32
            while slots[slot, 1] != 0 and (slots[slot, 0] ^ word) | ((slots[slot, 1] ^ check) >> 32) != 0:
                slot = slot + np.uint64(1) if slot + np.uint64(1) < np.uint64(capacity) else np.uint64(0)
            if add and slots[slot, 1] == 0:
                size += 1
                slots[slot, 0], slots[slot, 1] = word, check | size
            codes[row] = (slots[slot, 1] & _LOW) - 1
    return size


@njit(nogil=True, cache=True)
def _move(old: np.ndarray, slots: np.ndarray) -> None:
    for row in range(len(old)):
        if old[row, 1] != 0:
            slot = np.int64(_home(old[row, 0], len(slots)))
            while slots[slot, 1] != 0:
                slot = slot + 1 if slot + 1 < len(slots) else np.int64(0)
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
            most, fresh = (0.4, 0.125) if self.size < _SMALL else (0.7, 0.45)  # shares of slots in use
            if self.size + step > most * len(self._slots):
                old, self._slots = self._slots, np.zeros((int((self.size + step) / fresh), 2), np.int64)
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
