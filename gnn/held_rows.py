"""A rank's rows of a spread table: its own, a cache of hot ones, and those that a batch needs."""

import mmap

import numpy as np
import torch
from torch import Tensor

from gnn.spread import Spread

_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE: only touched pages count as memory
_FAR = -1


class HeldRows:
    """Fetched rows arrive right beside the resident ones, so that kernels read one table in place.

    Batches take turns to use the room before and after them: one is fetched while the other is read.
    """

    def __init__(self, spread: Spread, demand: np.ndarray | None = None, hot_share: float = 0) -> None:
        """`hot_share` is the cache's size, against that of the rank's own rows."""
        self._spread, own, (count, width) = spread, spread.own, spread.shape
        dtype, self._first = spread.local.dtype, count - len(own)
        room = mmap.mmap(-1, 2 * count * width * dtype.itemsize + 1, mmap.MAP_PRIVATE | _NO_RESERVE)
        room.madvise(mmap.MADV_HUGEPAGE)
        self._table = np.frombuffer(room, dtype, 2 * count * width).reshape(2 * count, width)
        self._own = self._table[self._first : count]
        self._own[:] = spread.local[own.start : own.stop]
        self._places = np.full(count, _FAR, np.int32)
        self._places[own.start : own.stop] = np.arange(len(own))
        self._resident, self._is_before = len(own), False
        if demand is not None:
            others = np.flatnonzero(self._places == _FAR).astype(np.int32)
            hot = np.sort(others[np.argsort(-demand[others])[: int(hot_share * len(own))]])
            self._fetch(hot, count)
            self._places[hot] = len(own) + np.arange(len(hot))
            self._resident += len(hot)

    def _fetch(self, ordered: np.ndarray, start: int) -> None:
        spread = self._spread
        spread.post.ask(
            np.diff(np.searchsorted(ordered, spread.bounds)),
            lambda asked: [self._own.take(asked - spread.own.start, axis=0)],
            ordered,
            into=self._table[start : start + len(ordered)],
        )

    def hold(self, ids: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """A table, and these nodes' rows in it. It lasts until the next call but one."""
        rows = self._places.take(ids)
        far = np.flatnonzero(rows == _FAR)
        wanted = np.sort(ids[far].astype(np.int32))
        wanted = wanted[np.diff(wanted, prepend=-1) > 0]
        self._is_before = not self._is_before
        start = self._first - len(wanted) * self._is_before
        offset = 0 if self._is_before else self._resident
        self._fetch(wanted, start + offset)
        rows += self._first - start
        self._places[wanted] = offset + np.arange(len(wanted))
        rows[far] = self._places.take(ids[far])
        self._places[wanted] = _FAR
        return torch.from_numpy(self._table[start : start + self._resident + len(wanted)]), rows

    def rows(self, ids: np.ndarray) -> Tensor:
        table, rows = self.hold(ids)
        return table.index_select(0, torch.from_numpy(rows))
