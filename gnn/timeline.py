"""Each node's edges in order of time, and the stretch of them that an example may see."""

from dataclasses import dataclass

import numpy as np
from numba import njit, prange

from gnn.intrinsics import prefetch
from gnn.spread import beside_edges, local

SECOND = 1_000_000  # times are microseconds since 1970, in UTC
_LANES = 32


@njit(parallel=True, nogil=True, cache=True)
def _advance(times: np.ndarray, moments: np.ndarray, places: np.ndarray, stops: np.ndarray) -> None:
    """Move each place to the first time after its moment, or to its stop.

    Many bisections take their steps in turn, so that their cache misses overlap.
    """
    for group in prange((len(places) + _LANES - 1) // _LANES):
        first = np.int64(group) * _LANES
        low, limits = places[first : first + _LANES], moments[first : first + _LANES]
        left = stops[first : first + _LANES] - low
        for lane in range(len(low)):
            prefetch(times, low[lane] + left[lane] // 2)
        while left.any():
            for lane in range(len(low)):
                if left[lane]:
                    half = left[lane] >> 1
                    passed = np.int64(times[low[lane] + half] <= limits[lane])
                    low[lane] += passed * (half + 1)
                    left[lane] = half - passed * (1 - (left[lane] & 1))
                    prefetch(times, low[lane] + (left[lane] >> 1))


@dataclass(frozen=True)
class Timeline:
    """Node v's edges have the times `times[indptr[v]:indptr[v + 1]]`, in rising order."""

    indptr: np.ndarray
    times: np.ndarray
    totals: np.ndarray | None = None  # with weights: their running sum within each node's edges
    window: int | None = None  # edges this old are forgotten

    def span(self, nodes: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each node's edges up to its moment, that one included, start and stop."""
        starts, stops = beside_edges(self.times, self.indptr, nodes, self._span, nodes, moments)
        return starts, stops

    def _span(self, nodes: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = self.indptr.take(nodes)
        stops = starts.copy()
        _advance(local(self.times), moments, stops, self.indptr.take(nodes + 1))
        if self.window is not None:
            _advance(local(self.times), moments - self.window, starts, stops)
        return starts, stops

    def degree(self, nodes: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """The count of the edges in these nodes' spans, or the sum of their weights."""
        if self.totals is None or not len(self.totals):
            return (stops - starts).astype(np.float32)
        first = self.indptr.take(nodes)
        before, through = (
            np.where(end > first, self.totals.take((end - 1).clip(min=0)), 0) for end in (starts, stops)
        )
        return (through - before).astype(np.float32)

    def degree_at(self, nodes: np.ndarray, moments: np.ndarray) -> np.ndarray:
        return self.degree(nodes, *self.span(nodes, moments))


def log_age(microseconds: np.ndarray) -> np.ndarray:
    """-3 for no time at all, about 0 for two days, and 2 for fifteen years."""
    return np.log1p(microseconds.astype(np.float32) / SECOND) / 4 - 3
