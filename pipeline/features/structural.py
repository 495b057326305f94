"""Features for a node type that has none: its degrees, and where it lies in the graph.

Every node gets random signs from its key, and these are averaged over neighbours a few times, so
that nodes of one community end up alike (FastRP, Chen et al. 2019). Nothing is fitted, and a graph
that changes a little changes them a little.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba import njit, prange

from gnn.degrees import degree_features
from gnn.graph import Adjacency
from gnn.hashing import draw
from gnn.intrinsics import prefetch
from gnn.options import Level
from gnn.schema import GRAPH, Relation
from pipeline.store.arrays import create_array, map_array, write_rows

POSITION_WIDTH = 128
_ROUNDS = 3
_BLOCK = 1 << 16
Edges = Mapping[Relation, Adjacency]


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


class Strengths(NamedTuple):
    """What degrees and positions are multiplied by. 0 leaves them out."""

    degrees: float
    positions: float

    @classmethod
    def of(cls, level: Level, timed: bool, has_features: bool) -> "Strengths":
        """`has_features` says whether some node type has its own."""
        if timed:  # both would tell of the future, so the model counts degrees itself
            return cls(0, 0)
        if level == "link":  # as it does here, without a batch's links. Positions still hint at those.
            return cls(0, 1)
        # Beside real features, positions would only let a model memorise its training nodes.
        return cls(0.3, 0) if has_features else cls(1, POSITION_WIDTH**0.5 / 2)


def structural_features(
    keys: Mapping[str, np.ndarray], edges: Edges, types: list[str], strengths: Strengths, scratch: Path
) -> Iterator[tuple[str, slice, np.ndarray]]:
    """Blocks of rows for each of these types. Among many small graphs a position means nothing."""
    where = positions(keys, edges, scratch) if types and strengths.positions and GRAPH not in keys else {}
    for name in types:
        for rows in list(blocks(len(keys[name]))) or [slice(0, 0)]:
            nodes = np.arange(rows.start, rows.stop)
            degrees = degree_features(edges if strengths.degrees else {}, name, nodes) * strengths.degrees
            values = np.hstack([degrees, where[name][rows] * strengths.positions]) if where else degrees
            yield name, rows, values if values.shape[1] else np.ones((len(nodes), 1))
