"""Features that outgrow memory. Left alone, the system reads far more than a row, one fault at a time."""

import ctypes
import mmap

import numpy as np

_GAP = 4  # pages between wanted ones that cost less to read than to skip
_LONGEST = 32  # pages in one request. Linux cuts longer ones short.
_LIBC = ctypes.CDLL(None)


def _advise(start: int, size: int, advice: int) -> None:
    _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), advice)


def read_at_random(table: np.ndarray) -> None:
    skew = table.ctypes.data % mmap.PAGESIZE
    _advise(table.ctypes.data - skew, table.nbytes + skew, mmap.MADV_RANDOM)


def read_ahead(table: np.ndarray, ids: np.ndarray) -> None:
    """Starts reading these rows of a mapped table, in the order of the file, and all at once."""
    starts = table.ctypes.data + np.sort(ids).astype(np.int64) * table.strides[0]
    firsts, lasts = starts // mmap.PAGESIZE, (starts + table.strides[0] - 1) // mmap.PAGESIZE
    breaks = np.flatnonzero((firsts[1:] > lasts[:-1] + _GAP + 1) | (np.diff(firsts // _LONGEST) > 0))
    if len(ids):
        runs = zip(
            firsts[np.append(0, breaks + 1)].tolist(), lasts[np.append(breaks, -1)].tolist(), strict=True
        )
        for first, last in runs:
            _advise(first * mmap.PAGESIZE, (last + 1 - first) * mmap.PAGESIZE, mmap.MADV_WILLNEED)
