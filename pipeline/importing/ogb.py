"""OGB's raw folders."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.importing.imported import Columns, Imported, add_features, add_label, needed_matrix, read_matrix
from pipeline.tables.values import SPLITS


def _ogb_splits(raw: Path, node_type: str = "") -> dict[str, np.ndarray]:
    found = sorted((raw.parent / "split").glob(str(Path("*", node_type, "train.csv.gz"))))
    names = zip(SPLITS, ("train", "valid", "test"), strict=True) if found else ()
    return {split: needed_matrix(found[0].with_name(f"{name}.csv.gz"))[:, 0] for split, name in names}


def _read_typed_ogb(raw: Path) -> Imported:
    graph = Imported()
    for name, count in pd.read_csv(raw / "num-node-dict.csv.gz").iloc[0].items():
        nodes = {"id": np.arange(count)}
        features = add_features(nodes, read_matrix(raw / "node-feat" / name / "node-feat.csv.gz"))
        graph.nodes.append((nodes, {"type": name, "features": features}))
        labels = read_matrix(raw / "node-label" / name / "node-label.csv.gz")
        if labels is not None and "label" not in graph.task:
            add_label(graph, "node", nodes, labels, _ogb_splits(raw, name))
            graph.task["type"] = name
    for folder in sorted((raw / "relations").iterdir()):
        (src, relation, dst), pairs = folder.name.split("___"), needed_matrix(folder / "edge.csv.gz")
        options = {"relation": relation, "src_type": src, "dst_type": dst, "undirected": src == dst}
        graph.edges.append(({"src": pairs[:, 0], "dst": pairs[:, 1]}, options))
    if "label" not in graph.task:
        graph.task["relation"] = graph.edges[0][1]["relation"]
    return graph


def read_ogb(folder: Path) -> Imported:
    """Edges are taken as undirected, as OGB's baselines take them."""
    raw = folder / "raw" if (folder / "raw").is_dir() else folder
    if (raw / "relations").is_dir():
        return _read_typed_ogb(raw)
    if (raw / "data.npz").exists():
        data = dict(np.load(raw / "data.npz"))
        data["edge_index"] = data["edge_index"].T
        node_labels = (
            np.load(raw / "node-label.npz")["node_label"] if (raw / "node-label.npz").exists() else None
        )
    else:
        data = {"edge_index": needed_matrix(raw / "edge.csv.gz")}
        data |= {
            f"num_{what}s_list": needed_matrix(raw / f"num-{what}-list.csv.gz")[:, 0]
            for what in ("node", "edge")
        }
        data |= {f"{what}_feat": read_matrix(raw / f"{what}-feat.csv.gz") for what in ("node", "edge")}
        node_labels = read_matrix(raw / "node-label.csv.gz")
    sizes, graph_labels = data["num_nodes_list"], read_matrix(raw / "graph-label.csv.gz")
    # Each graph numbers its nodes from 0.
    pairs = data["edge_index"] + np.repeat(np.cumsum(sizes) - sizes, data["num_edges_list"])[:, None]
    nodes, edges = {"id": np.arange(sizes.sum())}, {"src": pairs[:, 0], "dst": pairs[:, 1]}

    def features(columns: Columns, values: np.ndarray | None) -> list[Any]:
        # A molecule's whole numbers name atoms and bonds.
        are_codes = graph_labels is not None and values is not None and values.dtype.kind == "i"
        return add_features(columns, None, values) if are_codes else add_features(columns, values)

    graph = Imported(
        [(nodes, {"features": features(nodes, data.get("node_feat"))})],
        [(edges, {"undirected": True, "features": features(edges, data.get("edge_feat"))})],
    )
    if graph_labels is not None:
        nodes["graph"], graph.nodes[0][1]["graph"] = np.repeat(np.arange(len(sizes)), sizes), "graph"
        graph.graphs.append(({"id": np.arange(len(sizes))}, {}))
        add_label(graph, "graph", graph.graphs[0][0], graph_labels, _ogb_splits(raw))
    elif node_labels is not None:
        add_label(graph, "node", nodes, node_labels, _ogb_splits(raw))
    return graph
