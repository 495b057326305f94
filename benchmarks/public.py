"""Configs for the public graphs, and training on them without MLflow."""

import json
import os
from pathlib import Path

from benchmarks.workloads import DATA
from pipeline.job import start
from pipeline.stages.dataset import prepare
from pipeline.stages.fit import fit
from pipeline.stages.measure import measure

PUBLIC = Path(os.environ.get("GRAPHMILL_PUBLIC_DATA", Path(__file__).parents[2] / "shared" / "data"))


def public_config(name, task, features=("features",), nodes=(), **edges):
    folder = PUBLIC / name
    graph = {
        "nodes": {"path": str(folder / "nodes.parquet"), "features": list(features), **dict(nodes)},
        "edges": {"path": str(folder / "edges.parquet"), "undirected": True, **edges},
    }
    return {"name": name, "workdir": str(DATA / "public" / name), "graph": graph, "task": task}


def train(config, settings=()):
    """The metrics by split, and the `epochs`. A model that was trained before is reused."""
    with start(config, tuple(f"{key}={json.dumps(value)}" for key, value in dict(settings).items())) as job:
        store = job.partition()
        data, epochs = (*prepare(job.config, store, job.workers), job.launcher), []
        return measure(job.config, fit(job.config, *data, epochs), *data)["metrics"] | {"epochs": epochs}
