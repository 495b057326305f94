"""Buffer reuse: page faults on fresh buffers cost up to half of a training step."""

import ctypes
import mmap
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_ADVISED = 1 << 32


@contextmanager
def reused_buffers() -> Iterator[None]:
    """Have glibc keep freed memory for the next step, and hand it back at the end."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    # Each batch has new shapes, and what oneDNN would cache for them splits the freed buffers.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, -1)
    # The heap keeps this advice after the block is freed. Huge pages make its growth cheap.
    libc.malloc.restype = ctypes.c_void_p
    if block := libc.malloc(ctypes.c_size_t(_ADVISED)):
        libc.madvise(ctypes.c_void_p(block & -mmap.PAGESIZE), ctypes.c_size_t(_ADVISED), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))
    try:
        yield
    finally:
        # glibc stops tuning its thresholds after any mallopt. These are where its tuning settles.
        libc.mallopt(_MMAP_MAX, 65536)
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
