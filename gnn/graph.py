"""The read-only view of a graph that sampling, training and inference work on."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gnn.schema import Relation, Schema


@dataclass(frozen=True)
class Adjacency:
    """One relation's incoming edges as CSC: node v hears `indices[indptr[v]:indptr[v + 1]]`.

    Degrees are sums of edge weights, or counts where there are no weights.
    """

    indptr: np.ndarray  # int64 [destinations + 1]
    indices: np.ndarray  # int32 [edges]
    weights: np.ndarray | None  # float32 [edges]
    in_degree: np.ndarray  # float32 [destinations]
    out_degree: np.ndarray  # float32 [sources]


@dataclass(frozen=True)
class Graph:
    """Arrays by node type and by relation, in memory or mapped from disk.

    A node's key is a hash of its user's id. Random draws follow keys and never positions, so they
    don't change when the nodes are renumbered.
    """

    keys: Mapping[str, np.ndarray]  # int64 [nodes]
    features: Mapping[str, np.ndarray]  # float32 or float16 [nodes, width]
    adjacency: Mapping[Relation, Adjacency]

    @property
    def schema(self) -> Schema:
        return Schema({name: rows.shape[1] for name, rows in self.features.items()}, tuple(self.adjacency))

    @property
    def num_edges(self) -> int:
        return sum(len(edges.indices) for edges in self.adjacency.values())

    def num_nodes(self, node_type: str) -> int:
        return len(self.keys[node_type])


def row_ranges(indptr: np.ndarray, max_edges: int, max_rows: int) -> list[tuple[int, int]]:
    """Cut a CSC's rows into ranges within both limits. A row above `max_edges` stands alone."""
    ranges, start, rows = [], 0, len(indptr) - 1
    while start < rows:
        fitting = int(np.searchsorted(indptr, indptr[start] + max_edges, side="right")) - 1
        stop = min(max(fitting, start + 1), start + max_rows, rows)
        ranges.append((start, stop))
        start = stop
    return ranges
