"""Neighbour sampling without replacement, straight into CSC."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit, prange
from numba.extending import register_jitable

from gnn.arrays import Array
from gnn.graph import Adjacency
from gnn.hashing import below, draw, mix, unit
from gnn.intrinsics import prefetch
from gnn.spread import Spread, beside_edges, local

_AHEAD = 16
_GROUP = 256
_NONE = np.empty(0, np.int64)


@dataclass(frozen=True)
class Drawn:
    """Edges by destination, in the stored graph's numbers."""

    offsets: Array
    edge_ids: Array
    neighbours: Array
    available: Array  # how many edges each destination had to choose from
    weights: np.ndarray | None  # from weighted sampling: in place of the stored ones


@register_jitable
def pick(stream: Any, slot: Any, count: Any, degree: Any) -> Any:
    """The position of sample number `slot`, of `count` from `degree` edges.

    The edges form a ring, cut at a random place into `count` arcs, and each arc gives one. So the samples
    are distinct, every edge is as likely, and no sample waits for another. All edges come in their order.
    """
    start = slot * degree // count
    position = start + below(draw(stream, slot), (slot + 1) * degree // count - start)
    position += below(stream, degree) * (count < degree)
    return position - degree * (position >= degree)


@njit(parallel=True, nogil=True, cache=True)
def _uniform(
    starts: np.ndarray, degrees: np.ndarray, streams: np.ndarray, offsets: np.ndarray, out: np.ndarray
) -> None:
    for row in prange(len(starts)):
        first, count, degree = offsets[row], offsets[row + 1] - offsets[row], degrees[row]
        for slot in range(count):
            out[first + slot] = starts[row] + (
                pick(streams[row], slot, count, degree) if count < degree else slot
            )


@njit(inline="always")
def _stored_id(visible: int, gaps: np.ndarray) -> Any:
    """The stored id of an edge that is numbered as if the hidden ones didn't exist."""
    return visible + np.searchsorted(gaps, visible, side="right") if len(gaps) else visible


@njit(parallel=True, nogil=True, cache=True)
def _lowest(
    starts: np.ndarray,
    degrees: np.ndarray,
    streams: np.ndarray,
    out: np.ndarray,
    gaps: np.ndarray,
    indices: np.ndarray,
    keys: np.ndarray,
    weights: np.ndarray,
    thresholds: np.ndarray,
) -> None:
    """The edges with the lowest priorities, and the lowest priority left out.

    With weights, a priority is the edge's own draw over its weight (Duffield et al. 2007). Without,
    it is the source's draw, which all destinations share (Balin and Çatalyürek 2023).
    """
    for group in prange((len(starts) + _GROUP - 1) // _GROUP):
        rows = range(group * _GROUP, min(group * _GROUP + _GROUP, len(starts)))
        most = 1 + out.shape[1]
        priorities, chosen = np.empty(most), np.empty(most, np.int64)
        for row in rows:
            wanted, held = min(out.shape[1], degrees[row]), 0
            for position in range(degrees[row]):
                edge, priority = _stored_id(starts[row] + position, gaps), 0.0
                if wanted < degrees[row] and len(weights):
                    priority = unit(draw(streams[row], position)) / max(weights[edge], 1e-30)
                elif wanted < degrees[row]:
                    prefetch(keys, np.int64(indices[min(edge + _AHEAD, len(indices) - 1)]))
                    priority = unit(mix(keys[indices[edge]] ^ streams[row]))
                if held <= wanted or priority < priorities[wanted]:
                    slot = held if held < wanted else wanted
                    while slot and priorities[slot - 1] > priority:
                        priorities[slot], chosen[slot] = priorities[slot - 1], chosen[slot - 1]
                        slot -= 1
                    priorities[slot], chosen[slot], held = priority, starts[row] + position, held + 1
            for slot in range(wanted):
                out[row, slot] = chosen[slot]
            thresholds[row] = priorities[wanted] if wanted < degrees[row] else np.inf


@njit(parallel=True, nogil=True, cache=True)
def _look_up(indices: np.ndarray, edge_ids: np.ndarray) -> np.ndarray:
    """A loop of its own, in which many cache misses overlap."""
    neighbours = np.empty(len(edge_ids), np.int32)
    for edge in prange(len(edge_ids)):
        prefetch(indices, edge_ids[np.minimum(np.int64(edge) + _AHEAD, len(edge_ids) - 1)])
        neighbours[edge] = indices[edge_ids[edge]]
    return neighbours


@njit(parallel=True, nogil=True, cache=True)
def _skip_gaps(edge_ids: np.ndarray, gaps: np.ndarray) -> None:
    for edge in prange(len(edge_ids)):
        edge_ids[edge] = _stored_id(edge_ids[edge], gaps)


def sample_neighbours(
    stored: Adjacency,
    nodes: np.ndarray,
    node_keys: np.ndarray,
    source_keys: np.ndarray,
    fanout: int,
    salt: int,
    kind: str = "uniform",
    hidden: np.ndarray = _NONE,
    times: np.ndarray | None = None,
) -> Drawn:
    """Up to `fanout` incoming edges of each node (all, if negative): none hidden, and none after its time."""
    if stored.incoming:
        assert times is not None
        starts, stops = stored.incoming.span(nodes, times)
        if kind == "recent" and fanout > 0:  # older edges are not estimated: they are left out
            starts = np.maximum(starts, stops - fanout)
    else:
        starts, stops = stored.indptr.take(nodes), stored.indptr.take(nodes + 1)
    gaps = hidden - np.arange(len(hidden))
    if len(hidden):
        starts, stops = starts - np.searchsorted(hidden, starts), stops - np.searchsorted(hidden, stops)
    degrees, offsets = stops - starts, np.zeros(len(nodes) + 1, np.int64)
    np.cumsum(degrees if fanout < 0 else np.minimum(degrees, fanout), out=offsets[1:])
    by_weight = stored.weights if kind == "weighted" and fanout > 0 else None
    streams = np.full(len(nodes), salt) if kind == "labor" else mix(node_keys ^ salt)
    if by_weight is not None or (kind == "labor" and fanout > 0):
        weights = np.empty(0, np.float32) if by_weight is None else local(by_weight)

        def choose(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            chosen, left_out = np.full((len(columns[0]), fanout), -1), np.empty(len(columns[0]))
            _lowest(*columns, chosen, gaps, local(stored.indices), source_keys, weights, left_out)
            return chosen, left_out

        chosen, thresholds = beside_edges(
            stored.indices, stored.indptr, nodes, choose, starts, degrees, streams
        )
        edge_ids = chosen[chosen >= 0]
    else:
        edge_ids = np.empty(offsets[-1], np.int64)
        _uniform(starts, degrees, streams, offsets, edge_ids)
    if len(gaps):
        _skip_gaps(edge_ids, gaps)
    indices: Array = stored.indices
    neighbours = indices.take(edge_ids) if isinstance(indices, Spread) else _look_up(indices, edge_ids)
    if by_weight is not None:
        # A light edge that was drawn stands for the light ones that were not.
        by_weight = np.maximum(by_weight.take(edge_ids), np.repeat(1 / thresholds, np.diff(offsets))).astype(
            np.float32
        )
    return Drawn(offsets, edge_ids, neighbours, degrees, by_weight)
