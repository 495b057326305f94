"""The read-only view of a graph that sampling, training and inference work on."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gnn.schema import GRAPH, Relation, Schema, membership
from gnn.spread import Spread
from gnn.timeline import Timeline


@dataclass(frozen=True)
class Adjacency:
    """One relation's incoming edges as CSC: node v hears `indices[indptr[v]:indptr[v + 1]]`.

    A node's sources are in the order of their keys or, given `incoming`, of their edges' times.
    Degrees are sums of edge weights, or counts where there are no weights.
    """

    indptr: np.ndarray  # int64 [destinations + 1]
    indices: np.ndarray  # int32 [edges]
    weights: np.ndarray | None  # float32 [edges]
    in_degree: np.ndarray  # float32 [destinations]
    out_degree: np.ndarray  # float32 [sources]
    features: np.ndarray | None = None  # float32 or float16 [edges, width]
    incoming: Timeline | None = None
    outgoing: Timeline | None = None  # by source


@dataclass(frozen=True)
class Graph:
    """Arrays by node type and by relation, in memory, mapped from disk, or `Spread` over the ranks.

    A node's key is a hash of its user's id. Random draws follow keys and never positions, so they
    don't change when the nodes are renumbered.
    """

    keys: Mapping[str, np.ndarray]  # int64 [nodes]
    features: Mapping[str, np.ndarray]  # float32 or float16 [nodes, width]
    adjacency: Mapping[Relation, Adjacency]

    @property
    def schema(self) -> Schema:
        widths = {name: rows.shape[1] for name, rows in self.features.items()}
        edge_widths = (
            0 if edges.features is None else edges.features.shape[1] for edges in self.adjacency.values()
        )
        timed = tuple(relation for relation, edges in self.adjacency.items() if edges.incoming)
        return Schema(widths, tuple(self.adjacency), tuple(edge_widths), timed)

    @property
    def is_spread(self) -> bool:
        return any(isinstance(edges.indices, Spread) for edges in self.adjacency.values())

    @property
    def num_edges(self) -> int:
        return sum(len(edges.indices) for edges in self.adjacency.values())

    @property
    def total_nodes(self) -> int:
        return sum(map(len, self.keys.values()))

    def num_nodes(self, node_type: str) -> int:
        return len(self.keys[node_type])

    def with_master(self) -> "Graph":
        """This graph, with all its nodes in one GRAPH node unless they already belong to some."""
        if GRAPH in self.keys:
            return self
        [(name, keys)] = self.keys.items()
        count, ones = len(keys), np.ones(len(keys), np.float32)
        total = np.array([count], np.float32)
        up = Adjacency(np.array([0, count]), np.argsort(keys).astype(np.int32), None, total, ones)
        down = Adjacency(np.arange(count + 1), np.zeros(count, np.int32), None, ones, total)
        return Graph(
            {**self.keys, GRAPH: np.zeros(1, np.int64)},
            {**self.features, GRAPH: np.ones((1, 1), np.float32)},
            {**self.adjacency, membership(name): up, membership(name).reversed(): down},
        )


def row_ranges(indptr: np.ndarray, max_edges: int, max_rows: int) -> list[tuple[int, int]]:
    """Cut a CSC's rows into ranges within both limits. A row above `max_edges` stands alone."""
    ranges, start, rows = [], 0, len(indptr) - 1
    while start < rows:
        fitting = int(np.searchsorted(indptr, indptr[start] + max_edges, side="right")) - 1
        stop = min(max(fitting, start + 1), start + max_rows, rows)
        ranges.append((start, stop))
        start = stop
    return ranges
