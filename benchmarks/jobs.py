"""Whole jobs as users run them: the command, a rerun, the pyfunc, and each text format. No peer runs here.

python -m benchmarks.jobs [cora large formats]
"""

import shutil
import sys
import time
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import pipeline
from benchmarks.accuracy import example
from benchmarks.measure import print_header, print_row, run_graphmill
from benchmarks.workloads import DATA, LARGE, TABLES
from pipeline.tracking.client import local_uri

STAGES = ("ingest", "partition", "train", "predict")


def pyfunc_milliseconds(config, ids):
    """For 100 ids, once the model is loaded and has answered once."""
    import mlflow  # after pipeline.tracking, which switches its telemetry off

    mlflow.set_tracking_uri(config["tracking"]["uri"])
    mlflow.set_registry_uri(mlflow.get_tracking_uri())
    model = mlflow.pyfunc.load_model(f"models:/{config['name']}@champion")
    model.predict(pd.DataFrame({"id": ids[:100]}))
    started = time.perf_counter()
    model.predict(pd.DataFrame({"id": ids[100:200]}))
    return 1000 * (time.perf_counter() - started)


def whole_job(name, config):
    config["tracking"] = {"uri": local_uri(Path(config["workdir"]))}
    shutil.rmtree(config["workdir"], ignore_errors=True)
    first, again = run_graphmill("run", config), run_graphmill("run", config)
    ids = (
        pq.read_table(first.output["predictions"], columns=["id"])["id"]
        .to_pandas()
        .sample(200, random_state=0)
    )
    seconds = [*(first.output["seconds"][stage] for stage in STAGES), first.seconds, again.seconds]
    print_row(name, *(f"{value:.1f}" for value in seconds), f"{pyfunc_milliseconds(config, ids):.0f}")


def formats():
    folder = TABLES.write().folder
    edges = pq.read_table(folder / "edges.parquet")
    if not (folder / "edges.jsonl").exists():
        plain = pyarrow.csv.WriteOptions(quoting_style="none")
        pyarrow.csv.write_csv(edges, folder / "edges.csv", plain)
        with pa.CompressedOutputStream(folder / "edges.csv.gz", "gzip") as stream:
            pyarrow.csv.write_csv(edges, stream, plain)
        (folder / "edges.txt").write_bytes((folder / "edges.csv").read_bytes().replace(b",", b"   "))
        edges.to_pandas().to_json(folder / "edges.jsonl", orient="records", lines=True)
    pipeline.ingest(
        {
            "name": "warm-up",
            "workdir": folder / "warm-up",
            "graph": {"edges": {"path": edges[:9]}},
            "task": {"level": "link"},
        }
    )
    print_header("Ingest of 10M edges with text ids", "Seconds")
    for name in ("edges.parquet", "edges.csv", "edges.csv.gz", "edges.txt", "edges.jsonl"):
        work = folder / "edges-only"
        shutil.rmtree(work, ignore_errors=True)
        config = {
            "name": "edges",
            "workdir": work,
            "graph": {"edges": folder / name},
            "task": {"level": "link"},
        }
        print_row(name, f"{pipeline.ingest(config)['seconds']['ingest']:.1f}")


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["cora", "large", "formats"]
    print_header("`graphmill run`, seconds", *STAGES, "Whole process", "Again", "Pyfunc, ms for 100 ids")
    if "cora" in wanted:
        whole_job("conf/cora.yaml", example("cora", "cora") | {"workdir": str(DATA / "cora-job")})
    if "large" in wanted:
        settings = {
            "model": {"layers": 3, "hidden": 256},
            "sampler": {"fanouts": [10, 10, 10]},
            "train": {"epochs": 1},
        }
        whole_job("Large, one epoch", LARGE.write().config(**settings))
    if "formats" in wanted:
        formats()
