"""Finding given edges, by bisection among a node's sources, and hiding them from a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numba import njit

from gnn.arrays import Array, search, take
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


@dataclass(frozen=True)
class Losses:
    """How much degree a few nodes lose."""

    nodes: Array
    amounts: Array

    @classmethod
    def of(cls, ends: np.ndarray, weights: np.ndarray | None) -> "Losses":
        nodes, places = np.unique(ends, return_inverse=True)
        return cls(nodes, np.bincount(places, weights).astype(np.float32))

    def at(self, ids: Array) -> Array:
        places = search(self.nodes, ids).clip(max=len(self.nodes) - 1)
        return take(self.amounts, places) * (take(self.nodes, places) == ids)


@dataclass(frozen=True)
class Hidden:
    """Edges of one relation that a batch must not see, neither as messages nor in degrees."""

    edge_ids: Array  # sorted
    incoming: Losses
    outgoing: Losses

    def remaining(self, degrees: Array, ids: Array, incoming: bool) -> Array:
        return (degrees - (self.incoming if incoming else self.outgoing).at(ids)).clip(min=0)


def hide_links(graph: Graph, relation: Relation, src: np.ndarray, dst: np.ndarray) -> dict[Relation, Hidden]:
    """Every copy of these links, in both directions."""
    searches = {relation: (src, dst), relation.reversed(): (dst, src)}
    if relation.src == relation.dst:
        searches = dict.fromkeys(searches, (np.concatenate([src, dst]), np.concatenate([dst, src])))
    hidden = {}
    for name, ends in searches.items():
        stored = graph.adjacency.get(name)
        if stored and len(ids := np.unique(runs(*find_edges(graph, name, *ends)))):
            weights = None if stored.weights is None else stored.weights.take(ids)
            destinations = np.searchsorted(stored.indptr, ids, side="right") - 1
            hidden[name] = Hidden(
                ids, Losses.of(destinations, weights), Losses.of(stored.indices.take(ids), weights)
            )
    return hidden
