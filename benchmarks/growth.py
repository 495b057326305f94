"""The commands and functions that work on data, on a small job and on ten times its data.

No peer runs here.

python -m benchmarks.growth [functions commands]
"""

import json
import logging
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import pipeline
from benchmarks.measure import GRAPHMILL, publish_table
from benchmarks.workloads import DATA
from conf.payments import write_payments
from pipeline.tracking.client import local_uri

SCALES = (1, 10)


def _skewed(rng, count, size):
    return (rng.random(size) ** 2 * count).astype(int)


def _names(prefix, numbers):
    return np.char.add(prefix, numbers.astype(str))


def _save(folder, **tables):
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)


def nodes(folder, scale, rng):
    count = 20_000 * scale
    people = {
        "id": _names("c", np.arange(count)),
        "spend": rng.lognormal(size=count).round(2),
        "city": _names("town", _skewed(rng, count // 20, count)),
        "joined": np.datetime64("2020-01-01") + rng.integers(1500, size=count),
    }
    src, dst = (_names("c", _skewed(rng, count, 8 * count)) for _ in range(2))
    _save(folder, nodes=people | {"label": people["spend"] > 2}, edges={"src": src, "dst": dst})
    graph = {
        "nodes": {"path": "nodes.csv", "features": ["spend", "city", "joined"]},
        "edges": {"path": "edges.csv", "undirected": True},
    }
    return {"graph": graph, "task": {"label": "label"}}


def dated(folder, scale, rng):
    write_payments(folder, 2000 * scale, 150 * scale, 40_000 * scale)
    ends = {"src": "account", "dst": "merchant", "src_type": "account", "dst_type": "merchant"}
    graph = {
        "nodes": {"path": "accounts.csv", "type": "account", "id": "account", "features": ["age", "plan"]},
        "edges": {"path": "payments.csv", **ends, "time": "time", "features": ["amount"]},
    }
    task = {"labels": {"path": "labels.csv", "id": "account"}, "label": "fraud", "type": "account"}
    return {"graph": graph, "task": task}


def _purchases(folder, scale, rng):
    size = 30_000 * scale
    user, item = rng.integers(3000 * scale, size=size), _skewed(rng, 1000 * scale, size)
    _save(folder, edges={"src": _names("u", user), "dst": _names("i", item), "stars": 1.5 + item % 4})
    return {"edges": {"path": "edges.csv", "src_type": "user", "dst_type": "item"}}


def links(folder, scale, rng):
    return {"graph": _purchases(folder, scale, rng), "task": {"level": "link"}}


def edges(folder, scale, rng):
    return {"graph": _purchases(folder, scale, rng), "task": {"level": "edge", "label": "stars"}}


def graphs(folder, scale, rng):
    sizes = rng.integers(5, 60, 1000 * scale)
    node, graph = np.arange(sizes.sum()), np.repeat(np.arange(len(sizes)), sizes)
    later = np.flatnonzero(np.diff(graph, prepend=-1) == 0)
    _save(
        folder,
        nodes={"id": node, "graph": graph, "atom": rng.choice(list("CNOS"), len(node))},
        edges={"src": later, "dst": later - 1, "bond": rng.choice(["single", "double"], len(later))},
        graphs={"id": np.arange(len(sizes)), "label": sizes > 30},
    )
    tables = {
        "nodes": {"path": "nodes.csv", "graph": "graph", "features": ["atom"]},
        "edges": {"path": "edges.csv", "undirected": True, "features": ["bond"]},
        "graphs": "graphs.csv",
    }
    return {"graph": tables, "task": {"level": "graph", "label": "label"}}


JOBS = {
    "Nodes: 20,000": nodes,
    "Dated: 18,000 labels": dated,
    "Links: 30,000": links,
    "Edges: 30,000": edges,
    "Graphs: 1,000": graphs,
}


def _function(name, *words):
    return getattr(pipeline, {"models list": "list_models"}.get(name, name))(*words)


def _command(name, *words):
    return json.loads(subprocess.check_output([GRAPHMILL, *name.split(), *words, "--json"]))


def measure(job, scale, call):
    """Seconds by step. Each step finds the earlier ones done."""
    seconds = {}

    def timed(name, work):
        started = time.perf_counter()
        result = work()
        seconds[name] = time.perf_counter() - started
        return result

    with tempfile.TemporaryDirectory(dir=DATA) as temporary:
        folder = Path(temporary)
        config = job(folder, scale, np.random.default_rng(7))
        path, uri = folder / "job.yaml", local_uri(folder / "work")
        config |= {"name": "job", "train": {"epochs": 2}, "tune": {"trials": 2}, "tracking": {"uri": uri}}
        path.write_text(json.dumps(config))
        timed("init", partial(call, "init", str(next(folder.glob("[ep]*.csv")))))
        for name in ("doctor", "ingest", "partition", "inspect", "train", "predict"):
            result = timed(name, partial(call, name, path))
        rows = pq.read_table(result["predictions"]).to_pandas().sample(200, random_state=0)
        ids = rows[["id"] if "id" in rows else ["src", "dst"]]
        first = tuple(map(str, ids.iloc[0]))
        timed("run, with all done", partial(call, "run", path))
        timed("explain", partial(call, "explain", path, first if first[1:] else first[0]))
        timed("retrain, with nothing new", partial(call, "retrain", path))
        for name in ("tune", "models list"):
            timed(name, partial(call, name, path))
        if call is _function:
            import mlflow

            mlflow.set_tracking_uri(uri)
            mlflow.set_registry_uri(uri)
            load = partial(mlflow.pyfunc.load_model, "models:/job@champion")
            model = timed("pyfunc, loading", load)
            timed("pyfunc, first 100 ids", partial(model.predict, ids[:100]))
            timed("pyfunc, next 100", partial(model.predict, ids[100:]))
    return seconds


def _table(section, jobs, call):
    columns = []
    for job in jobs.values():
        measure(job, 1, call)  # loads and compiles what it needs
        small, large = (measure(job, scale, call) for scale in SCALES)
        columns.append({step: f"{small[step]:.2f}, {large[step]:.2f}" for step in small})
    rows = [[step, *(column[step] for column in columns)] for step in columns[0]]
    publish_table(section, ["Seconds: small, tenfold", *jobs], rows)


def functions():
    logging.getLogger("graphmill").setLevel(logging.ERROR)
    _table("functions", JOBS, _function)


def commands():
    _table("commands", dict([next(iter(JOBS.items()))]), _command)


if __name__ == "__main__":
    for wanted in sys.argv[1:] or ("functions", "commands"):
        {"functions": functions, "commands": commands}[wanted]()
