"""Tables to a partitioned graph beside pandas, DGL and METIS, and mapping and sorting beside DuckDB.

python -m benchmarks.building
"""

import shutil
import statistics
import time

import duckdb

import pipeline
from benchmarks.measure import publish_table, run_graphmill, run_python
from benchmarks.workloads import TABLES, TABLES_INTEGER

PARTS, REPEATS = 2, 3
MAP_AND_SORT = """
WITH ids AS (
    SELECT id, (row_number() OVER () - 1)::INTEGER AS code
    FROM (SELECT src AS id FROM edges UNION SELECT dst FROM edges)
)
SELECT a.code AS src, b.code AS dst FROM edges JOIN ids a ON edges.src = a.id JOIN ids b ON edges.dst = b.id
ORDER BY 2, 1
"""


def whole_process():
    config, runs = TABLES.write().config(graph={"partitions": PARTS}), []
    for _ in range(REPEATS):
        shutil.rmtree(config["workdir"], ignore_errors=True)
        runs.append(
            (run_graphmill("partition", config), run_python("-m", "benchmarks.by_hand", TABLES.folder, PARTS))
        )
        assert runs[-1][0].output["graph"]["edges"] == runs[-1][1].output["edges"]
    rows = [
        [
            name,
            f"{statistics.median(run.seconds for run in side):.1f}",
            f"{statistics.median(run.gigabytes for run in side):.2f}",
        ]
        for name, side in zip(
            ("`graphmill partition`", "pandas, DGL and METIS"), zip(*runs, strict=True), strict=True
        )
    ]
    publish_table(
        "building", [f"Tables to {PARTS} partitions, whole process", "Seconds", "Peak resident GB"], rows
    )


def map_and_sort(workload):
    """Warm, in one process. DuckDB's result stays in memory, while ours is written out and flushed."""
    path = str(workload.write().folder / "edges.parquet")
    config = {
        "name": "edges",
        "workdir": str(workload.folder / "edges-only"),
        "graph": {"edges": path},
        "task": {"level": "link"},
    }
    ours, theirs = [], []
    for _ in range(2 * REPEATS + 1):
        shutil.rmtree(config["workdir"], ignore_errors=True)
        started = time.perf_counter()
        pipeline.ingest(config)
        ours.append(time.perf_counter() - started)
        with duckdb.connect() as database:
            started = time.perf_counter()
            database.read_parquet(path).create_view("edges")
            database.sql(MAP_AND_SORT).to_arrow_table()
            theirs.append(time.perf_counter() - started)
    return [f"{statistics.median(times[1:]):.2f}" for times in (ours, theirs)]


if __name__ == "__main__":
    whole_process()
    rows = [["Text ids", *map_and_sort(TABLES)], ["Integer ids", *map_and_sort(TABLES_INTEGER)]]
    publish_table("sorting", ["Mapping and sorting 10M edges, seconds", "Graphmill", "DuckDB"], rows)
