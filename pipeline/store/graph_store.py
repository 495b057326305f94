"""The partitioned graph on disk, mapped into memory. docs/store.md describes the format."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from gnn.graph import Adjacency, Graph
from gnn.schema import Relation
from pipeline.ingestion.ids import fingerprints
from pipeline.store.ingested import GraphArtifact
from pipeline.tables.values import to_id


class Store(GraphArtifact):
    """A node's position is its row in every array of its type. A partition is a range of positions."""

    def adjacency(self, relation: Relation) -> Adjacency:
        weights = self.array(relation, "weights") if self.relations[relation]["weighted"] else None
        indptr, indices, in_degree, out_degree = (
            self.array(relation, name) for name in ("indptr", "indices", "in_degree", "out_degree")
        )
        return Adjacency(indptr, indices, weights, in_degree, out_degree)

    def graph(self, features: Mapping[str, np.ndarray]) -> Graph:
        keys = {name: self.array(name, "keys") for name in self.nodes}
        return Graph(keys, features, {relation: self.adjacency(relation) for relation in self.relations})

    def ids(self, node_type: str, positions: np.ndarray) -> pa.ChunkedArray:
        """The user's ids of these nodes."""
        return self.rows(node_type).take(positions, ["id"])["id"]

    def find(self, node_type: str, ids: pa.Array) -> np.ndarray:
        """Each id's position, or -1 where the graph lacks it."""
        ids, unusable = to_id(ids)
        prints = fingerprints(ids, self.nodes[node_type]["whole_floats"])
        keys, positions = self.array(node_type, "sorted_keys"), self.array(node_type, "sorted_positions")
        found, places = np.full(len(ids), -1, np.int32), np.searchsorted(keys, prints.keys)
        waiting = np.arange(len(ids)) if unusable is None else np.flatnonzero(~unusable)
        # Two ids can share a 64-bit key, so each match is checked against the id itself.
        while len(waiting := waiting[places[waiting] < len(keys)]):
            waiting = waiting[keys[places[waiting]] == prints.take(waiting).keys]
            candidates = positions[places[waiting]]
            stored = fingerprints(to_id(self.ids(node_type, candidates).combine_chunks())[0])
            same = (stored.words == prints.words[waiting]) & (stored.checks == prints.checks[waiting])
            found[waiting[same]] = candidates[same]
            waiting = waiting[~same]
            places[waiting] += 1
        return found


def graph_summary(graph: GraphArtifact) -> dict[str, Any]:
    """The `graph` object of a command's result."""
    facts = graph.artifact.facts
    summary = {
        "nodes": sum(nodes["count"] for nodes in graph.nodes.values()),
        "edges": sum(edges["count"] for edges in graph.relations.values()),
        "added_nodes": facts["added_nodes"],
        "rows_set_aside": facts["set_aside"],
    }
    return summary | facts.get("partitioning", {}) | {"path": str(graph.artifact.path)}
