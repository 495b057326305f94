"""Life in production: small jobs, updates, warm starts, requests, and too little memory.

python -m benchmarks.operation [small update warm serving memory]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import pipeline
from benchmarks.accuracy import example
from benchmarks.measure import GRAPHMILL, publish_table, run_graphmill, run_python
from benchmarks.peers import run_side
from benchmarks.public import PUBLIC, public_config
from benchmarks.training import case
from benchmarks.workloads import DATA, HEAVY, LARGE, MEDIUM, THIN
from pipeline.tracking.client import local_uri


def _median_seconds(work, repeats):
    def once():
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def small():
    def ours():
        with tempfile.TemporaryDirectory() as work:
            run_graphmill(
                "run", example("cora", "cora") | {"workdir": work, "train": {"epochs": 100, "patience": 100}}
            )

    def theirs():
        with tempfile.TemporaryDirectory() as work:
            quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_LOGGING_LEVEL": "ERROR"}
            run_python("-m", "benchmarks.sides.cora_by_hand", PUBLIC / "cora", work, 100, environment=quiet)

    ways = {
        "`graphmill --help`": lambda: subprocess.check_output([GRAPHMILL, "--help"]),
        "`graphmill run` on Cora, 100 epochs, in an empty workdir": ours,
        "A plain DGL script that logs and registers its model": theirs,
    }
    publish_table(
        "small",
        ["Whole process", "Seconds"],
        [[name, f"{_median_seconds(work, 3):.2f}"] for name, work in ways.items()],
    )


@contextmanager
def _growing(workload, **sections):
    """Yields a config whose edges are a folder, and a function that adds 1% to it."""
    with tempfile.TemporaryDirectory(dir=DATA) as temporary:
        folder = Path(temporary)
        (folder / "edges").mkdir()
        (folder / "edges" / "0.parquet").symlink_to(workload.write().folder / "edges.parquet")

        def grow():
            src, dst = (
                end[: workload.edges // 100].astype(np.int64) for end in next(workload.edge_batches(seed=9))
            )
            src[::100] += workload.nodes  # new nodes
            pd.DataFrame({"src": src, "dst": dst}).to_parquet(folder / "edges" / "1.parquet")

        yield (
            workload.config(edges={"path": str(folder / "edges")}, **sections)
            | {"workdir": str(folder / "work")},
            grow,
        )


def update():
    with _growing(LARGE) as (config, grow):
        run_graphmill("partition", config)
        grow()
        updated, anew = (
            run_graphmill("partition", config | {"workdir": config["workdir"] + end}) for end in ("", "2")
        )
    assert updated.output["graph"]["updated"]
    rows = [
        [
            name,
            f"{one.seconds:.1f}",
            f"{anew.seconds / one.seconds:.1f}x",
            f"{one.output['graph']['edges']:,}",
            f"{one.output['graph']['edge_cut']:.1%}",
        ]
        for name, one in (("Updating the store", updated), ("Building it anew", anew))
    ]
    publish_table("update", ["Large with 1% more edges", "Seconds", "Speed", "Stored edges", "Cut"], rows)


def _warm_and_cold(name, config, change):
    from mlflow import MlflowClient

    pipeline.retrain(config)
    change()
    pipeline.retrain(config)
    pipeline.train(config)
    client, curves = MlflowClient(local_uri(Path(config["workdir"]))), []
    for version in pipeline.list_models(config)["versions"][:2]:
        scores, times = (
            [one.value for one in client.get_metric_history(version["run_id"], key)]
            for key in ("val_accuracy", "epoch_seconds")
        )
        curves.append((np.array(scores[: len(times)]), np.cumsum(times)))
    goal = curves[0][0].max()

    def seconds(curve, slack=0.0):
        scores, times = curve
        return times[np.argmax(scores >= goal - slack)] if scores.max() >= goal - slack else np.inf

    pairs = [[seconds(curve, slack) for curve in curves] for slack in (0, 0.0025)]
    cells = [
        f"{cold:.2f} and " + (f"{warm:.2f} ({warm / cold:.2f})" if warm < np.inf else "never")
        for cold, warm in pairs
    ]
    return [name, f"{100 * goal:.2f} and {100 * curves[1][0].max():.2f}", *cells]


def warm():
    with _growing(MEDIUM, train={"precision": "fp32", "epochs": 30}) as (config, grow):
        rows = [_warm_and_cold("Medium, with 1% more edges", config, grow)]
    for name in ("pubmed", "lastfm_asia"):
        with tempfile.TemporaryDirectory() as folder:
            nodes, path = pd.read_parquet(PUBLIC / name / "nodes.parquet"), f"{folder}/nodes.parquet"
            nodes.assign(label=nodes["label"].astype(str).mask(np.arange(len(nodes)) % 20 == 0)).to_parquet(
                path
            )
            config = public_config(
                name, {"label": "label"}, ["features"] * ("features" in nodes), {"path": path}
            )
            change = partial(nodes.assign(label=nodes["label"].astype(str)).to_parquet, path)
            rows.append(_warm_and_cold(f"{name}, with 5% more labels", config | {"workdir": folder}, change))
    header = [
        "Cold and warm",
        "Best validation accuracy",
        "Seconds to the cold start's best",
        "To within 0.25 points of it",
    ]
    publish_table("warm", header, rows)


def serving():
    import mlflow

    config = THIN.write().config(train={"epochs": 1})
    pipeline.train(config)
    mlflow.set_tracking_uri(local_uri(Path(config["workdir"])))
    model, rng = mlflow.pyfunc.load_model("models:/thin@champion"), np.random.default_rng(0)
    nodes = [{"id": node, "features": rng.normal(size=THIN.width).tolist()} for node in range(100)]
    graph = json.dumps({"nodes": nodes, "edges": [{"src": node, "dst": node // 2} for node in range(100)]})
    ways = {
        "100 ids of Thin": lambda: model.predict(pd.DataFrame({"id": rng.integers(THIN.nodes, size=100)})),
        "A graph of 100 nodes in the request": lambda: model.predict(
            pd.DataFrame({"id": range(100)}), {"graph": graph}
        ),
    }
    publish_table(
        "serving",
        ["The pyfunc, once loaded", "Median ms"],
        [[name, f"{1000 * _median_seconds(work, 9):.0f}"] for name, work in ways.items()],
    )


@contextmanager
def _leaving(gigabytes):
    """Takes all other memory, the system's cache included. It needs a machine with no swap."""
    ballast = []
    while (spare := psutil.virtual_memory().available - gigabytes * 1e9) > 1e7:
        ballast.append(np.ones(int(min(spare, 1e9)), np.uint8))
    yield


def memory():
    config = json.dumps(HEAVY.write().config(train={"precision": "fp32"}))

    def step():
        return run_python("-m", "benchmarks.sides.ranks", config, 12).output["ms"]

    step()
    ample, scoring = step(), case("", LARGE, work="score")
    with _leaving(HEAVY.nodes * HEAVY.width * 4 / 3e9):
        short = step()
    with _leaving(4):
        seconds = run_side("Graphmill", [scoring]).output[""]["seconds"]
    rows = [
        ["A step on Heavy, in memory", f"{ample:,.0f} ms"],
        ["With a third of its features' size free", f"{short:,.0f} ms ({short / ample:.1f}x)"],
        ["Scoring all of Large with 4 GB free", f"{seconds:.0f} s"],
    ]
    publish_table("memory", ["SAGE", "Time"], rows)


if __name__ == "__main__":
    sections = {one.__name__: one for one in (small, update, warm, serving, memory)}
    for wanted in sys.argv[1:] or sections:
        sections[wanted]()
