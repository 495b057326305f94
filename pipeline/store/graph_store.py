"""The partitioned graph on disk, mapped into memory. docs/store.md describes the format."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gnn.graph import Adjacency
from gnn.schema import GRAPH, Relation
from pipeline.ingestion.ids import fingerprints
from pipeline.store.arrays import map_array
from pipeline.store.ingested import GraphArtifact
from pipeline.store.remote import shown
from pipeline.store.sharding import Shard
from pipeline.tables.values import to_id


@dataclass(frozen=True)
class Store(GraphArtifact):
    """A node's position is its row in every array of its type. A partition is a range of positions."""

    shard: Shard | None = None

    def outline(self) -> "Store":
        """For shapes and degrees alone, which fetches no edge or feature."""
        return replace(self, shard=Shard())

    def by_node(self, path: Path, node_type: str) -> Any:
        """An array with a row for each node of the type."""
        return self.shard.open(path, self.nodes[node_type]["bounds"]) if self.shard else map_array(path)

    def by_edge(self, path: Path, node_type: str, indptr: np.ndarray) -> Any:
        """An array with rows `indptr[v]` to `indptr[v + 1]` for node v of the type, if the file exists."""
        if not path.exists():
            return None
        return (
            self.shard.open(path, self.nodes[node_type]["bounds"], indptr) if self.shard else map_array(path)
        )

    def adjacency(self, relation: Relation, folder: Path | None = None) -> Adjacency:
        """`folder` has the relation's edges, if not the store's own."""
        folder = folder or self.artifact.path / self.place(relation)
        indptr, *degrees = (
            map_array(folder / f"{name}.npy") for name in ("indptr", "in_degree", "out_degree")
        )
        indices, weights = (
            self.by_edge(folder / f"{name}.npy", relation.dst, indptr) for name in ("indices", "weights")
        )
        return Adjacency(indptr, indices, weights, degrees[0], degrees[1])

    @property
    def workdir(self) -> Path:
        return self.artifact.path.parent.parent

    @property
    def dated(self) -> list[Relation]:
        """The relations whose edges have times."""
        return [relation for relation, facts in self.relations.items() if "time" in facts["columns"]]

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
        "nodes": sum(nodes["count"] for name, nodes in graph.nodes.items() if name != GRAPH),
        "edges": sum(edges["count"] for name, edges in graph.relations.items() if GRAPH not in name),
        **({"graphs": graph.nodes[GRAPH]["count"]} if GRAPH in graph.nodes else {}),
        "edge_rows": sum(
            edges["rows"]
            for name, edges in graph.relations.items()
            if GRAPH not in name and not edges["reverse_of"]
        ),
        "added_nodes": facts["added_nodes"],
        "rows_set_aside": facts["set_aside"],
        "snapshot": facts["data"],
        "updated": "updated_from" in facts,
        "files_read": facts["files_read"],
    }
    return summary | facts.get("partitioning", {}) | {"path": shown(graph.artifact.path)}
