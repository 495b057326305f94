"""Finding given edges, by bisection among a node's sources, and hiding them from a batch."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from gnn.arrays import Array, search, take
from gnn.graph import Graph
from gnn.schema import Relation


@njit(inline="always")
def first_edge(indptr: np.ndarray, indices: np.ndarray, keys: np.ndarray, src: int, dst: int) -> int:
    """The id of the first edge from `src` to `dst`, or -1."""
    low, high = indptr[dst], indptr[dst + 1]
    while low < high:
        middle = (low + high) // 2
        if keys[indices[middle]] < keys[src]:
            low = middle + 1
        else:
            high = middle
    return low if low < indptr[dst + 1] and indices[low] == src else -1


@njit(cache=True)
def _find_all(
    indptr: np.ndarray, indices: np.ndarray, keys: np.ndarray, src: np.ndarray, dst: np.ndarray
) -> np.ndarray:
    found = [np.int64(0) for _ in range(0)]
    for pair in range(len(src)):
        edge = first_edge(indptr, indices, keys, src[pair], dst[pair])
        while 0 <= edge < indptr[dst[pair] + 1] and indices[edge] == src[pair]:
            found.append(edge)
            edge += 1
    return np.array(found)


@njit(cache=True)
def sole_edges(
    indptr: np.ndarray, indices: np.ndarray, keys: np.ndarray, src: np.ndarray, dst: np.ndarray
) -> np.ndarray:
    """The id of each pair's edge, or -1 where it has none or several."""
    found = np.empty(len(src), np.int64)
    for pair in range(len(src)):
        edge = first_edge(indptr, indices, keys, src[pair], dst[pair])
        is_repeated = edge >= 0 and edge + 1 < indptr[dst[pair] + 1] and indices[edge + 1] == src[pair]
        found[pair] = -1 if is_repeated else edge
    return found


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
        if stored and len(
            ids := np.unique(_find_all(stored.indptr, stored.indices, graph.keys[name.src], *ends))
        ):
            weights = None if stored.weights is None else stored.weights[ids]
            destinations = np.searchsorted(stored.indptr, ids, side="right") - 1
            hidden[name] = Hidden(
                ids, Losses.of(destinations, weights), Losses.of(stored.indices[ids], weights)
            )
    return hidden
