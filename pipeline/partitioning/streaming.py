"""Partitioning a graph that doesn't fit: its communities become the nodes of one that does."""

from pathlib import Path

import numpy as np
from numba import njit

from gnn.hashing import draw, unit
from gnn.intrinsics import prefetch
from pipeline.partitioning.multilevel import partition_in_memory
from pipeline.store.csc import Csc
from pipeline.workers import Workers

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
            pairs, counts, waiting = (
                np.concatenate([pairs, fresh]),
                np.concatenate([counts, fresh_counts]),
                [],
            )
            order = np.argsort(pairs, kind="stable")  # two sorted runs: a merge
            pairs, counts = pairs[order], counts[order]
            starts = np.flatnonzero(np.diff(pairs, prepend=-1))
            pairs, counts = pairs[starts], np.add.reduceat(counts, starts)
            while len(pairs) > limit:
                rate, counts = rate / 2, rng.binomial(counts, 0.5)
                pairs, counts = pairs[counts > 0], counts[counts > 0]
    return pairs, counts


def partition_coarsened(
    graph: Csc, labels: np.ndarray, loads: np.ndarray, parts: int, workers: Workers, scratch: Path
) -> np.ndarray:
    pairs, counts = _coarse_pairs(graph, labels, max(workers.memory // _BYTES_PER_PAIR, _FEWEST_PAIRS))
    pairs = np.concatenate([pairs, (pairs << 32) | (pairs >> 32)])
    order = np.argsort(pairs)
    coarse_loads = np.bincount(labels, loads).astype(np.int64)
    offsets = np.searchsorted(pairs[order], np.arange(len(coarse_loads) + 1) << 32)
    block = 0, offsets, pairs[order].astype(np.int32)
    weights = np.tile(counts, 2)[order]
    del pairs, order
    return partition_in_memory([block], coarse_loads, weights, parts, workers.cores, scratch)[labels]
