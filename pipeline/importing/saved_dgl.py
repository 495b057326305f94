"""A file from `dgl.save_graphs`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.importing.imported import Columns, Imported, add_label
from pipeline.tables.values import SPLITS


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
            add_label(graph, "node", columns, labels, rows)
            graph.task |= {"type": options["type"]} if typed else {}
        graph.nodes.append((columns, options))
    for relation in whole.canonical_etypes:
        columns, options, labels, rows = _dgl_edges(whole, relation)
        if typed:
            src_type, name, dst_type = (part.lstrip("_") for part in relation)
            options |= {"src_type": src_type, "relation": name, "dst_type": dst_type}
        if labels is not None and "label" not in graph.task:
            add_label(graph, "edge", columns, labels, rows)
        if typed and graph.task["level"] != "node":
            graph.task.setdefault("relation", options["relation"])
        graph.edges.append((columns, options))
    if many and extras:
        graph.graphs.append(({"id": np.arange(len(graphs))}, {}))
        add_label(graph, "graph", graph.graphs[0][0], next(iter(extras.values())).numpy(), {})
    return graph
