"""Readers of OGB's raw folders, TU folders and saved DGL graphs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.tables.values import SPLITS

Columns = dict[str, Any]
Tables = list[tuple[Columns, dict[str, Any]]]  # each with its options for the config


@dataclass
class Imported:
    nodes: Tables = field(default_factory=list)
    edges: Tables = field(default_factory=list)
    graphs: Tables = field(default_factory=list)
    task: dict[str, Any] = field(default_factory=lambda: {"level": "link"})


def _matrix(path: Path) -> np.ndarray | None:
    return pd.read_csv(path, header=None, skipinitialspace=True).to_numpy() if path.exists() else None


def _needed(path: Path) -> np.ndarray:
    if (values := _matrix(path)) is None:
        raise ValueError(f"{path.name} is missing")
    return values


def _features(
    columns: Columns, numbers: np.ndarray | None, categories: np.ndarray | None = None
) -> list[Any]:
    """Adds the columns, and returns the config's list of them."""
    listed: list[Any] = []
    if numbers is not None:
        columns["features"] = numbers.astype(np.float32)
        listed.append("features")
    for number, values in enumerate(() if categories is None else categories.T):
        columns[f"category_{number}"] = values
        listed.append({"column": f"category_{number}", "kind": "category"})
    return listed


def _split_column(count: int, rows: Mapping[str, np.ndarray]) -> pa.Array:
    codes = np.full(count, -1)
    for code, split in enumerate(SPLITS):
        codes[rows.get(split, [])] = code
    return pa.array(SPLITS).take(pa.array(codes, mask=codes < 0))


def _label(
    graph: Imported, level: str, columns: Columns, labels: np.ndarray, rows: Mapping[str, np.ndarray]
) -> None:
    columns["label"], graph.task = labels, {"level": level, "label": "label"}
    if rows:
        columns["split"], graph.task["split"] = _split_column(len(labels), rows), "split"


def read_tu(folder: Path) -> Imported:
    prefix = next(folder.glob("*_A.txt")).name.removesuffix("A.txt")

    def part(name: str) -> np.ndarray | None:
        return _matrix(folder / f"{prefix}{name}.txt")

    pairs, members = _needed(folder / f"{prefix}A.txt"), _needed(folder / f"{prefix}graph_indicator.txt")
    nodes = {"id": np.arange(1, len(members) + 1), "graph": members}
    edges = {"src": pairs[:, 0], "dst": pairs[:, 1]}
    classes = part("graph_labels")
    labels = _needed(folder / f"{prefix}graph_attributes.txt")[:, 0] if classes is None else classes
    graph = Imported(
        [
            (
                nodes,
                {
                    "graph": "graph",
                    "features": _features(nodes, part("node_attributes"), part("node_labels")),
                },
            )
        ],
        [
            (
                edges,
                {
                    "undirected": True,
                    "features": _features(edges, part("edge_attributes"), part("edge_labels")),
                },
            )
        ],
        [({"id": np.arange(1, len(labels) + 1)}, {})],
    )
    _label(graph, "graph", graph.graphs[0][0], labels, {})
    return graph


def _ogb_splits(raw: Path, node_type: str = "") -> dict[str, np.ndarray]:
    scheme = next(
        iter(sorted((raw.parent / "split").glob(f"*/{node_type}{'/' * bool(node_type)}train.csv.gz"))), None
    )
    names = zip(SPLITS, ("train", "valid", "test"), strict=True)
    return (
        {split: _needed(scheme.with_name(f"{name}.csv.gz"))[:, 0] for split, name in names} if scheme else {}
    )


def _read_typed_ogb(raw: Path) -> Imported:
    graph = Imported()
    for name, count in pd.read_csv(raw / "num-node-dict.csv.gz").iloc[0].items():
        nodes = {"id": np.arange(count)}
        graph.nodes.append(
            (
                nodes,
                {
                    "type": name,
                    "features": _features(nodes, _matrix(raw / "node-feat" / name / "node-feat.csv.gz")),
                },
            )
        )
        if (
            labels := _matrix(raw / "node-label" / name / "node-label.csv.gz")
        ) is not None and "label" not in graph.task:
            _label(graph, "node", nodes, labels, _ogb_splits(raw, name))
            graph.task["type"] = name
    for folder in sorted((raw / "relations").iterdir()):
        (src, relation, dst), pairs = folder.name.split("___"), _needed(folder / "edge.csv.gz")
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
        data = {"edge_index": _needed(raw / "edge.csv.gz")}
        data |= {
            f"num_{what}s_list": _needed(raw / f"num-{what}-list.csv.gz")[:, 0] for what in ("node", "edge")
        }
        data |= {f"{what}_feat": _matrix(raw / f"{what}-feat.csv.gz") for what in ("node", "edge")}
        node_labels = _matrix(raw / "node-label.csv.gz")
    sizes, graph_labels = data["num_nodes_list"], _matrix(raw / "graph-label.csv.gz")
    # Each graph numbers its nodes from 0.
    pairs = data["edge_index"] + np.repeat(np.cumsum(sizes) - sizes, data["num_edges_list"])[:, None]
    nodes, edges = {"id": np.arange(sizes.sum())}, {"src": pairs[:, 0], "dst": pairs[:, 1]}

    def features(columns: Columns, values: np.ndarray | None) -> list[Any]:
        # A molecule's whole numbers name atoms and bonds.
        are_codes = graph_labels is not None and values is not None and values.dtype.kind == "i"
        return _features(columns, None, values) if are_codes else _features(columns, values)

    graph = Imported(
        [(nodes, {"features": features(nodes, data.get("node_feat"))})],
        [(edges, {"undirected": True, "features": features(edges, data.get("edge_feat"))})],
    )
    if graph_labels is not None:
        nodes["graph"], graph.nodes[0][1]["graph"] = np.repeat(np.arange(len(sizes)), sizes), "graph"
        graph.graphs.append(({"id": np.arange(len(sizes))}, {}))
        _label(graph, "graph", graph.graphs[0][0], graph_labels, _ogb_splits(raw))
    elif node_labels is not None:
        _label(graph, "node", nodes, node_labels, _ogb_splits(raw))
    return graph


def _dgl_columns(
    data: Mapping[str, Any], skip: tuple[str, ...] = ()
) -> tuple[Columns, list[str], Any, dict[str, np.ndarray]]:
    """Features and their names, the labels, and the rows of each split."""
    arrays = {
        name: values.numpy() for name, values in data.items() if not name.startswith("_") and name not in skip
    }
    labels = next((arrays.pop(name) for name in ("label", "labels") if name in arrays), None)
    rows = {
        split: np.flatnonzero(arrays[f"{split}_mask"].reshape(len(arrays[f"{split}_mask"]), -1)[:, 0])
        for split in SPLITS
        if f"{split}_mask" in arrays
    }
    columns = {
        f"{name}_" if name in ("id", "src", "dst", "graph", "split") else name: values
        for name, values in arrays.items()
        if not name.endswith("_mask")
    }
    return columns, list(columns), labels, rows


def _dgl_edges(
    whole: Any, relation: tuple[str, str, str]
) -> tuple[Columns, dict[str, Any], Any, dict[str, np.ndarray]]:
    """The table and its options, the labels, and the rows of each split."""
    data = whole.edges[relation].data
    is_weighted = "weight" in data and data["weight"].numel() == whole.num_edges(relation)
    columns, features, labels, rows = _dgl_columns(data, ("weight",) * is_weighted)
    src, dst = (end.numpy().astype(np.int64) for end in whole.edges(etype=relation))
    columns |= {"src": src, "dst": dst} | ({"weight": data["weight"].numpy()} if is_weighted else {})
    forward, backward = np.sort((src << 32) | dst), np.sort((dst << 32) | src)
    # DGL stores an undirected graph as both directions.
    is_symmetric = relation[0] == relation[2] and np.array_equal(forward, backward)
    options = {
        "features": features,
        "weight": is_weighted and "weight",
        "undirected": is_symmetric and not is_weighted,
        "repeats": bool((np.diff(forward) == 0).any()) and "keep",
    }
    return columns, options, labels, rows


def read_dgl(source: Path) -> Imported:
    from gnn.dgl_import import dgl

    try:
        graphs, extras = dgl.load_graphs(str(source))
    except dgl.DGLError as error:
        raise ValueError("it was not written by dgl.save_graphs") from error
    many, graph = len(graphs) > 1, Imported()
    whole = dgl.batch(graphs) if many else graphs[0]
    typed = len(whole.ntypes) > 1 or len(whole.etypes) > 1
    for name in whole.ntypes:
        columns, features, labels, rows = _dgl_columns(whole.nodes[name].data)
        columns["id"] = np.arange(whole.num_nodes(name))
        options = {"type": typed and name.lstrip("_"), "features": features, "graph": many and "graph"}
        if many:
            columns["graph"] = np.repeat(np.arange(len(graphs)), whole.batch_num_nodes(name).numpy())
        if labels is not None and "label" not in graph.task:
            _label(graph, "node", columns, labels, rows)
            graph.task |= {"type": options["type"]} if typed else {}
        graph.nodes.append((columns, options))
    for relation in whole.canonical_etypes:
        columns, options, labels, rows = _dgl_edges(whole, relation)
        if typed:
            src_type, name, dst_type = (part.lstrip("_") for part in relation)
            options |= {"src_type": src_type, "relation": name, "dst_type": dst_type}
        if labels is not None and "label" not in graph.task:
            _label(graph, "edge", columns, labels, rows)
        if typed and graph.task["level"] != "node":
            graph.task.setdefault("relation", options["relation"])
        graph.edges.append((columns, options))
    if many and extras:
        graph.graphs.append(({"id": np.arange(len(graphs))}, {}))
        _label(graph, "graph", graph.graphs[0][0], next(iter(extras.values())).numpy(), {})
    return graph
