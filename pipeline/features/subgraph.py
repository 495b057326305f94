"""A store with some edges left out: held-out links, or those after a time."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gnn.graph import Adjacency, Graph
from gnn.schema import Relation
from pipeline.features.examples import EdgeBlock, edge_blocks
from pipeline.store.arrays import create_array, save_array, write_rows
from pipeline.store.artifact import Artifact, fingerprint, publish
from pipeline.store.graph_store import Store


@dataclass(frozen=True)
class Subgraph:
    artifact: Artifact

    def visible(self, store: Store, relation: Relation) -> Path | None:
        """The folder with a relation's remaining edges, if it lost any."""
        folder = self.artifact.path / store.place(relation)
        return folder if folder.exists() else None


def visible_edges(store: Store, subgraph: Subgraph | None) -> dict[Relation, Adjacency]:
    return {
        relation: store.adjacency(relation, subgraph.visible(store, relation) if subgraph else None)
        for relation in store.relations
    }


def bare_graph(store: Store, subgraph: Subgraph | None = None) -> Graph:
    """With no features, and sources in key order: for finding out whether two nodes are linked."""
    return Graph(
        {name: store.array(name, "keys") for name in store.nodes}, {}, visible_edges(store, subgraph)
    )


def write_visible(
    store: Store, relation: Relation, keep: Callable[[EdgeBlock], np.ndarray], root: Path
) -> np.ndarray:
    """Returns which of the stored edges were kept."""
    stored, folder = store.adjacency(relation), root / store.place(relation)
    kept = np.concatenate([keep(block) for block in edge_blocks(store, relation)])
    save_array(folder / "kept.npy", kept)
    columns = {"indices": stored.indices} | ({} if stored.weights is None else {"weights": stored.weights})
    for name, values in columns.items():
        create_array(folder / f"{name}.npy", (int(kept.sum()),), values.dtype)
    counts, written = np.zeros(len(stored.indptr), np.int64), 0
    incoming, outgoing = np.zeros(len(stored.in_degree)), np.zeros(len(stored.out_degree))
    for block in edge_blocks(store, relation):
        rows = np.flatnonzero(kept[block.start : block.start + len(block.src)])
        for name, values in columns.items():
            write_rows(folder / f"{name}.npy", written, values[block.start + rows])
        written += len(rows)
        weights = 1.0 if stored.weights is None else stored.weights[block.start + rows].astype(np.float64)
        np.add.at(counts, block.dst[rows] + 1, 1)
        np.add.at(incoming, block.dst[rows], weights)
        np.add.at(outgoing, block.src[rows], weights)
    save_array(folder / "indptr.npy", np.cumsum(counts))
    save_array(folder / "in_degree.npy", incoming.astype(np.float32))
    save_array(folder / "out_degree.npy", outgoing.astype(np.float32))
    return kept


def snapshot(store: Store, moment: int) -> Subgraph:
    """The graph as it was then."""

    def build(folder: Path) -> dict[str, Any]:
        for relation in store.dated:
            write_visible(store, relation, lambda block: block.times <= moment, folder)
        return {"store": store.artifact.name}

    return Subgraph(publish(store.workdir / "datasets" / fingerprint(store.artifact.content, moment), build))
