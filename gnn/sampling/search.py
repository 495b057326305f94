"""Finding given edges, by bisection among a node's sources."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numba import njit

from gnn.graph import Graph
from gnn.schema import Relation
from gnn.spread import beside_edges, local


@njit(inline="always")
def _lower_bound(indices: np.ndarray, keys: np.ndarray, key: int, low: int, high: int) -> int:
    while low < high:
        middle = (low + high) // 2
        if keys[indices[middle]] < key:
            low = middle + 1
        else:
            high = middle
    return low


@njit(inline="always")
def first_edge(indptr: np.ndarray, indices: np.ndarray, keys: np.ndarray, src: int, dst: int) -> int:
    """The id of the first edge from `src` to `dst`, or -1."""
    low = _lower_bound(indices, keys, keys[src], indptr[dst], indptr[dst + 1])
    return low if low < indptr[dst + 1] and indices[low] == src else -1


@njit(nogil=True, cache=True)
def locate(
    indptr: np.ndarray, indices: np.ndarray, keys: np.ndarray, wanted: np.ndarray, dst: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where the edges from each wanted key to its `dst` start, or would, and how many there are."""
    firsts, counts = np.empty(len(dst), np.int64), np.zeros(len(dst), np.int64)
    for pair in range(len(dst)):
        stop = indptr[dst[pair] + 1]
        first = firsts[pair] = _lower_bound(indices, keys, wanted[pair], indptr[dst[pair]], stop)
        while first + counts[pair] < stop and keys[indices[first + counts[pair]]] == wanted[pair]:
            counts[pair] += 1
    return firsts, counts


def find_edges(graph: Graph, relation: Relation, src: np.ndarray, dst: np.ndarray) -> Sequence[np.ndarray]:
    """Each pair's first edge, and how many it has."""
    stored, keys = graph.adjacency[relation], graph.keys[relation.src]
    answer = partial(locate, stored.indptr, local(stored.indices), keys)
    return beside_edges(stored.indices, stored.indptr, dst, answer, keys.take(src), np.array(dst, np.int32))


def runs(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The numbers in each of these ranges, one range after another."""
    return np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
