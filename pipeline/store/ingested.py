"""Reading the ingest artifact, in which a node's number is the rank of its key."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gnn.schema import Relation
from pipeline.store.arrays import map_array
from pipeline.store.artifact import Artifact
from pipeline.store.csc import Csc
from pipeline.store.shards import Shards


@dataclass(frozen=True)
class GraphArtifact:
    """The layout that the ingest artifact and the store share: a folder for each type and relation."""

    artifact: Artifact

    @property
    def nodes(self) -> dict[str, dict[str, Any]]:
        return {facts["type"]: facts for facts in self.artifact.facts["nodes"]}

    @property
    def relations(self) -> dict[Relation, dict[str, Any]]:
        return {Relation(*facts["relation"]): facts for facts in self.artifact.facts["relations"]}

    def place(self, owner: str | Relation) -> str:
        """Folders are numbered, so that users' names never become paths."""
        if isinstance(owner, Relation):
            return f"edges/{list(self.relations).index(owner)}"
        return f"nodes/{list(self.nodes).index(owner)}"

    def rows(self, owner: str | Relation) -> Shards:
        facts = self.relations[owner] if isinstance(owner, Relation) else self.nodes[owner]
        return Shards(self.artifact.path / self.place(owner), facts["shards"])

    def array(self, owner: str | Relation, name: str) -> np.ndarray:
        return map_array(self.artifact.path / self.place(owner) / f"{name}.npy")

    @property
    def offsets(self) -> dict[str, int]:
        """Where each type starts when all nodes are numbered together."""
        starts = np.cumsum([0, *(facts["count"] for facts in self.nodes.values())]).tolist()
        return dict(zip(self.nodes, starts, strict=False))

    @property
    def num_nodes(self) -> int:
        return sum(facts["count"] for facts in self.nodes.values())

    def numbers(self, node_type: str, start: int, count: int) -> np.ndarray:
        """The nodes that these rows of its table describe."""
        return np.arange(start, start + count)


class Ingested(GraphArtifact):
    def csc(self, relation: Relation) -> Csc:
        return Csc(self.rows(relation))

    def numbers(self, node_type: str, start: int, count: int) -> np.ndarray:
        return self.array(node_type, "ranks")[start : start + count]
