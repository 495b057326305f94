"""A TU folder: many small graphs."""

from pathlib import Path

import numpy as np

from pipeline.importing.imported import Imported, add_features, add_label, needed_matrix, read_matrix


def read_tu(folder: Path) -> Imported:
    prefix = next(folder.glob("*_A.txt")).name.removesuffix("A.txt")

    def part(name: str) -> np.ndarray | None:
        return read_matrix(folder / f"{prefix}{name}.txt")

    pairs = needed_matrix(folder / f"{prefix}A.txt")
    members = needed_matrix(folder / f"{prefix}graph_indicator.txt")
    nodes = {"id": np.arange(1, len(members) + 1), "graph": members}
    edges = {"src": pairs[:, 0], "dst": pairs[:, 1]}
    classes = part("graph_labels")
    labels = needed_matrix(folder / f"{prefix}graph_attributes.txt")[:, 0] if classes is None else classes
    node_features = add_features(nodes, part("node_attributes"), part("node_labels"))
    edge_features = add_features(edges, part("edge_attributes"), part("edge_labels"))
    graph = Imported(
        [(nodes, {"graph": "graph", "features": node_features})],
        [(edges, {"undirected": True, "features": edge_features})],
        [({"id": np.arange(1, len(labels) + 1)}, {})],
    )
    add_label(graph, "graph", graph.graphs[0][0], labels, {})
    return graph
