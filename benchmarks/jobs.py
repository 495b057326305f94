"""Whole jobs as users run them: the command, a rerun, the pyfunc, and each text format. No peer runs here.

python -m benchmarks.jobs [jobs formats]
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
from benchmarks.measure import publish_table, run_graphmill
from benchmarks.workloads import DATA, LARGE, TABLES
from pipeline.tracking.client import local_uri

STAGES = ("ingest", "partition", "train", "predict")
FORMATS = {
    "parquet": "Parquet",
    "csv": "CSV",
    "csv.gz": "CSV with gzip",
    "txt": "Runs of spaces",
    "jsonl": "JSON Lines",
}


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
    return [name, *(f"{value:.1f}" for value in seconds), f"{pyfunc_milliseconds(config, ids):.0f}"]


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
    rows = []
    for suffix, kind in FORMATS.items():
        work = folder / "edges-only"
        shutil.rmtree(work, ignore_errors=True)
        config = {
            "name": "edges",
            "workdir": work,
            "graph": {"edges": folder / f"edges.{suffix}"},
            "task": {"level": "link"},
        }
        rows.append([kind, f"{pipeline.ingest(config)['seconds']['ingest']:.1f}"])
    publish_table("formats", ["Ingest of Tables' edges", "Seconds"], rows)


def jobs():
    settings = {
        "model": {"layers": 3, "hidden": 256},
        "sampler": {"fanouts": [10] * 3},
        "train": {"epochs": 1},
    }
    rows = [
        whole_job("conf/cora.yaml", example("cora", "cora") | {"workdir": str(DATA / "cora-job")}),
        whole_job("Large, one epoch", LARGE.write().config(**settings)),
    ]
    header = ["`graphmill run`, seconds", *STAGES, "Whole process", "Again", "Pyfunc, ms for 100 ids"]
    publish_table("jobs", header, rows)


if __name__ == "__main__":
    for wanted in sys.argv[1:] or ("jobs", "formats"):
        {"jobs": jobs, "formats": formats}[wanted]()
