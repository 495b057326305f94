"""Features for a node type that has none: its degrees, and where it lies in the graph.

Every node gets random signs from its key, and these are averaged over neighbours a few times, so
that nodes of one community end up alike (FastRP, Chen et al. 2019). Nothing is fitted, and a graph
that changes a little changes them a little.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numba import njit, prange

from gnn.graph import Adjacency
from gnn.hashing import draw
from gnn.intrinsics import prefetch
from gnn.schema import GRAPH, Relation
from pipeline.store.arrays import create_array, map_array, write_rows

POSITION_WIDTH = 128
_ROUNDS = 3
_BLOCK = 1 << 16
_CENTRES = np.log1p([0, 1, 2, 3, 4, 8, 32, 256])
Edges = Mapping[Relation, Adjacency]


def degree_features(edges: Edges, node_type: str, rows: slice) -> np.ndarray:
    """For each way in and out: the degree's logarithm, and its nearness to a few typical degrees."""
    columns = []
    for relation, stored in edges.items():
        ways = [stored.in_degree] * (relation.dst == node_type) + [stored.out_degree] * (
            relation.src == relation.dst == node_type
        )
        for degrees in ways if GRAPH not in relation else ():
            size = np.log1p(degrees[rows])[:, None]
            columns += [size / 2 - 1, np.exp(-4 * (size - _CENTRES) ** 2)]
    return np.hstack(columns or [np.ones((rows.stop - rows.start, 1))])


def signs(keys: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(draw(keys[:, None], np.arange(POSITION_WIDTH // 64)).view(np.uint8), axis=1)
    return (bits.astype(np.float32) * 2 - 1) * np.float32(POSITION_WIDTH**-0.5)


@njit(parallel=True, cache=True)
def _add_neighbours(
    indptr: np.ndarray, indices: np.ndarray, senders: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    for row in prange(len(out)):
        for edge in range(indptr[row], indptr[row + 1]):
            prefetch(x, np.int64(indices[min(edge + 4, len(indices) - 1)]) * x.shape[1])
            # A hub says little about where a node is.
            weight, source = np.float32((senders[indices[edge]] + 1) ** -0.5), x[indices[edge]]
            for column in range(x.shape[1]):
                out[row, column] += weight * source[column]


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def blocks(count: int) -> Iterator[slice]:
    return (slice(start, min(start + _BLOCK, count)) for start in range(0, count, _BLOCK))


def positions(keys: Mapping[str, np.ndarray], edges: Edges, scratch: Path) -> dict[str, np.ndarray]:
    """A row of length 1 for every node, mapped from files under `scratch`."""
    states: dict[str, np.ndarray] = {}
    for turn in range(_ROUNDS + 1 if edges else 1):
        paths = {name: scratch / f"positions-{turn % 2}-{number}.npy" for number, name in enumerate(keys)}
        for name, path in paths.items():
            create_array(path, (len(keys[name]), POSITION_WIDTH), np.float32)
            for rows in blocks(len(keys[name])):
                heard = np.zeros((rows.stop - rows.start, POSITION_WIDTH), np.float32)
                for relation, stored in edges.items():
                    if turn and relation.dst == name:
                        indptr = stored.indptr[rows.start : rows.stop + 1]
                        _add_neighbours(
                            indptr, stored.indices, stored.out_degree, states[relation.src], heard
                        )
                own = states[name][rows] / 3 if turn else signs(keys[name][rows])
                write_rows(path, rows.start, _unit_rows(_unit_rows(heard) + own))
        states = {name: map_array(path) for name, path in paths.items()}
    return states


def structural_features(
    keys: Mapping[str, np.ndarray], edges: Edges, types: list[str], scratch: Path
) -> Iterator[tuple[str, slice, np.ndarray]]:
    """Blocks of rows for each of these types. Among many small graphs a position means nothing."""
    where = positions(keys, edges, scratch) if types and GRAPH not in keys else {}
    for name in types:
        for rows in list(blocks(len(keys[name]))) or [slice(0, 0)]:
            place = [where[name][rows] * POSITION_WIDTH**0.5 / 2] if where else []
            yield name, rows, np.hstack([degree_features(edges, name, rows), *place])
