"""Tables on disk, configs for them, and what a store says."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pipeline
from pipeline.store.artifact import Artifact
from pipeline.store.graph_store import Store

COMMAND = [sys.executable, "-m", "pipeline"]


def write(path, content):
    """Text, bytes, or a dict of columns as Parquet."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict | pa.Table):
        pq.write_table(pa.table(content), path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def config_for(folder, edges, nodes=None, graph=(), **sections):
    tables = {"edges": edges} | ({"nodes": nodes} if nodes else {}) | dict(graph)
    return {
        "name": "test",
        "workdir": str(folder / "work"),
        "graph": tables,
        "task": {"level": "link"},
        **sections,
    }


def store_of(config, *overrides):
    return Store(Artifact.open(Path(pipeline.partition(config, *overrides)["graph"]["path"])))


def nodes_of(store, name="node"):
    rows = store.rows(name)
    return rows.slice(0, len(rows))


def edges_of(store, number=0):
    """Sorted (src, dst) or (src, dst, weight), under the user's ids."""
    relation = list(store.relations)[number]
    stored = store.adjacency(relation)
    dst = np.repeat(np.arange(len(stored.indptr) - 1), np.diff(stored.indptr))
    columns = [store.ids(relation.src, stored.indices).to_pylist(), store.ids(relation.dst, dst).to_pylist()]
    return sorted(zip(*columns, *([] if stored.weights is None else [stored.weights.tolist()]), strict=True))


def communities(nodes=300, classes=3, seed=0):
    """Node and edge columns. A node's features hint at its class, and its neighbours mostly share it."""
    rng = np.random.default_rng(seed)
    label = np.arange(nodes) % classes
    src = rng.integers(nodes, size=6 * nodes)
    dst = (src + classes * rng.integers(1, 12, len(src)) + (rng.random(len(src)) < 0.1)) % nodes
    ids = np.array([f"n{number}" for number in range(nodes)])
    x = np.eye(classes)[label] + rng.normal(size=(nodes, classes))
    names = np.array(["red", "green", "blue", "grey"])[label]
    return {"id": ids, "x": list(x), "size": rng.normal(size=nodes), "colour": names}, {
        "src": ids[src],
        "dst": ids[dst],
    }


def node_job(folder, nodes=None, edges=None, **sections):
    usual_nodes, usual_edges = communities()
    settings = {
        "task": {"level": "node", "label": "colour", "split": [0.6, 0.2, 0.2]},
        "model": {"hidden": 16},
        "train": {"epochs": 15, "batch_size": 64},
    }
    return config_for(
        folder,
        {"path": write(folder / "edges.parquet", edges or usual_edges), "undirected": True},
        {"path": write(folder / "nodes.parquet", nodes or usual_nodes), "features": ["x", "size"]},
        **settings | sections,
    )


def save_config(folder, config):
    return write(folder / "job.yaml", json.dumps(config))


def command(*arguments, **options):
    environment = os.environ | options.pop("env", {})
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=environment,
        check=False,
        **options,
    )


def predictions(result, key="id"):
    return pq.read_table(result["predictions"]).to_pandas().set_index(key).sort_index()


def graph_job(folder):
    """Stars and rings of seven nodes, with no features."""
    nodes = np.arange(630)
    graph, place = np.divmod(nodes, 7)
    edges = {"src": nodes, "dst": 7 * graph + np.where(graph % 2, (place + 1) % 7, 0)}
    graphs = {"id": [f"g{n}" for n in range(90)], "shape": ["star", "ring"] * 45}
    return config_for(
        folder,
        {"path": write(folder / "edges.parquet", edges), "undirected": True},
        {
            "path": write(folder / "nodes.parquet", {"id": nodes, "of": [f"g{n}" for n in graph]}),
            "graph": "of",
        },
        {"graphs": write(folder / "graphs.parquet", graphs)},
        task={"level": "graph", "label": "shape", "split": [0.6, 0.2, 0.2]},
        model={"hidden": 16},
        train={"epochs": 15},
    )


def job_at(level, folder):
    if level == "graph":
        return graph_job(folder)
    nodes, edges = communities()
    amount = np.random.default_rng(1).normal(size=1800)
    config = node_job(
        folder,
        nodes,
        edges
        | {"amount": amount, "y": (amount > 0) ^ (np.array([int(u[1:]) for u in edges["src"]]) % 3 == 0)},
    )
    if level != "node":
        config["graph"]["edges"]["features"] = ["amount"]
        config["task"] = {"level": "edge", "label": "y"} if level == "edge" else {"level": "link"}
        config["train"] = {"epochs": 15, "batch_size": 128}
    return config


def typed_job(folder):
    """Users with features that say little, and shops with none, whose customers are mostly of one class."""
    rng, (nodes, _) = np.random.default_rng(0), communities()
    user = np.repeat(np.arange(300), 4)
    edges = {"src": nodes["id"][user], "dst": user % 3 + 3 * rng.integers(10, size=1200)}
    config = node_job(folder, nodes, edges)
    config["graph"]["nodes"]["type"] = "user"
    config["graph"]["edges"] |= {"src_type": "user", "dst_type": "shop", "relation": "visits"}
    return config
