"""Partitioning a graph that doesn't fit: its communities become the nodes of one that does."""

from pathlib import Path

import numpy as np
from numba import njit

from gnn.hashing import draw, unit
from gnn.intrinsics import prefetch
from pipeline.partitioning.multilevel import partition_blocks
from pipeline.store.csc import Csc
from pipeline.store.radix import order_of

_BYTES_PER_PAIR = 256  # both directions, our sorting and KaMinPar's levels, in half of the budget
_FEWEST_PAIRS = 1 << 16


@njit(nogil=True, cache=True)
def _crossings(
    start: int, offsets: np.ndarray, sources: np.ndarray, labels: np.ndarray, rate: float
) -> np.ndarray:
    """A share `rate` of the edges between communities, each once, as (label << 32) | label."""
    pairs, size = np.empty(len(sources), np.int64), 0
    for row in range(len(offsets) - 1):
        node = start + row
        for edge in range(offsets[row], offsets[row + 1]):
            other = np.int64(sources[edge])
            if other >= node:  # sources are sorted, and the other end counts the rest
                break
            prefetch(labels, np.int64(sources[min(edge + 16, len(sources) - 1)]))
            a, b = np.int64(labels[node]), np.int64(labels[other])
            if a != b and unit(draw(node, other)) < rate:
                pairs[size] = (max(a, b) << 32) | min(a, b)
                size += 1
    return pairs[:size].copy()


def _coarse_pairs(graph: Csc, labels: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of communities and their edge counts. Past `limit` pairs, edges are sampled ever more thinly."""
    rng, rate = np.random.default_rng(0), 1.0
    pairs, counts = np.empty(0, np.int64), np.empty(0, np.int64)
    waiting: list[np.ndarray] = []
    unread = len(graph.indptr) - 1
    for start, offsets, sources in graph.blocks():
        waiting.append(_crossings(start, offsets, sources, labels, rate))
        unread -= len(offsets) - 1
        if sum(map(len, waiting)) >= limit // 2 or not unread:
            fresh, fresh_counts = np.unique(np.concatenate(waiting), return_counts=True)
            pairs = np.concatenate([pairs, fresh])
            counts = np.concatenate([counts, fresh_counts])
            waiting = []
            order = np.argsort(pairs, kind="stable")  # two sorted runs: a merge
            pairs, counts = pairs[order], counts[order]
            starts = np.flatnonzero(np.diff(pairs, prepend=-1))
            pairs, counts = pairs[starts], np.add.reduceat(counts, starts)
            while len(pairs) > limit:
                rate, counts = rate / 2, rng.binomial(counts, 0.5)
                pairs, counts = pairs[counts > 0], counts[counts > 0]
    return pairs, counts


class CoarseGraph:
    def __init__(self, graph: Csc, labels: np.ndarray, memory: int) -> None:
        pairs, counts = _coarse_pairs(graph, labels, max(memory // _BYTES_PER_PAIR, _FEWEST_PAIRS))
        pairs = np.concatenate([pairs, (pairs << 32) | (pairs >> 32)])
        order = order_of(pairs)
        pairs, self._weights, self._labels = pairs[order], np.tile(counts, 2)[order], labels
        self._block = (
            0,
            np.searchsorted(pairs, np.arange(int(labels.max()) + 2) << 32),
            pairs.astype(np.int32),
        )

    def partition(self, parts: int, threads: int, scratch: Path, loads: np.ndarray) -> np.ndarray:
        """Each node goes where its community does."""
        totals = np.bincount(self._labels, loads)
        return partition_blocks([self._block], self._weights, parts, threads, scratch, totals)[self._labels]
