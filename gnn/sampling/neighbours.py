"""Uniform neighbour sampling without replacement, straight into CSC."""

import numpy as np
from numba import njit, prange

from gnn.hashing import draw, mix, unit
from gnn.intrinsics import prefetch

_AHEAD = 16


@njit(inline="always")
def _choose(out: np.ndarray, first: int, degree: int, stream: int) -> None:
    """Fill `out` with distinct positions in [first, first + degree), every subset being as likely."""
    wanted = len(out)
    if wanted == degree:
        for slot in range(wanted):
            out[slot] = first + slot
    elif wanted * wanted > 16 * degree:
        # Selection sampling costs the degree, which here is less than Floyd's fanout squared.
        taken = 0
        for position in range(degree):
            if unit(draw(stream, position)) * (degree - position) < wanted - taken:
                out[taken] = first + position
                taken += 1
    else:
        for slot in range(wanted):
            last = degree - wanted + slot
            pick = first + np.int64(unit(draw(stream, slot)) * (last + 1))
            repeated = False
            for earlier in range(slot):
                repeated |= out[earlier] == pick
            out[slot] = first + last if repeated else pick


@njit(parallel=True, cache=True)
def _fill(
    indices: np.ndarray,
    starts: np.ndarray,
    degrees: np.ndarray,
    streams: np.ndarray,
    offsets: np.ndarray,
    edge_ids: np.ndarray,
    neighbours: np.ndarray,
) -> None:
    for row in prange(len(starts)):
        _choose(edge_ids[offsets[row] : offsets[row + 1]], starts[row], degrees[row], streams[row])
    # A loop of its own lets many cache misses overlap.
    for edge in prange(len(edge_ids)):
        prefetch(indices, edge_ids[min(np.int64(edge) + _AHEAD, len(edge_ids) - 1)])
        neighbours[edge] = indices[edge_ids[edge]]


def sample_neighbours(
    indptr: np.ndarray, indices: np.ndarray, nodes: np.ndarray, keys: np.ndarray, fanout: int, salt: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Up to `fanout` incoming edges of each node (all, if negative): offsets, edge ids and sources."""
    starts = indptr.take(nodes)
    degrees = indptr.take(nodes + 1) - starts
    offsets = np.zeros(len(nodes) + 1, np.int64)
    np.cumsum(degrees if fanout < 0 else np.minimum(degrees, fanout), out=offsets[1:])
    edge_ids, neighbours = np.empty(offsets[-1], np.int64), np.empty(offsets[-1], np.int32)
    _fill(indices, starts, degrees, mix(keys ^ salt), offsets, edge_ids, neighbours)
    return offsets, edge_ids, neighbours


@njit(cache=True)
def renumber(ids: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids in order of first appearance, and each id's place among them.

    `slots` has a zero for every node of the type, and is left so.
    """
    distinct, places, count = np.empty_like(ids), np.empty_like(ids), 0
    for index in range(len(ids)):
        prefetch(slots, ids[min(index + _AHEAD, len(ids) - 1)])
        node = ids[index]
        if slots[node] == 0:
            distinct[count] = node
            count += 1
            slots[node] = count
        places[index] = slots[node] - 1
    for index in range(count):
        slots[distinct[index]] = 0
    return distinct[:count], places
