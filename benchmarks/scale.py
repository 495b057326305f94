"""Ingest and partitioning under an 8 GB budget, checked against the generator.

python -m benchmarks.scale
"""

import json
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.measure import publish_table, run_graphmill
from benchmarks.workloads import BILLION, HUNDRED_MILLION, TEXT
from gnn.graph import row_ranges
from pipeline.store.artifact import Artifact
from pipeline.store.graph_store import Store

BUCKETS = 32


def checksum(src, dst):
    """A sum of hashes, so the edges' order doesn't matter and their direction does."""
    pairs = ((src.astype(np.uint64) << 32) | dst.astype(np.uint64)) * np.uint64(0xD1342543DE82EF95)
    return int(((pairs ^ (pairs >> 29)) * np.uint64(0xAF251AF3B0F025B5)).sum())


def expected(workload):
    """Nodes, stored edges and checksum, from the generator and NumPy alone. They are kept between runs."""
    path = workload.folder / "expected.json"
    if not path.exists():
        seen, edges, total = np.zeros(workload.nodes, bool), 0, 0
        with ExitStack() as stack:
            files = [stack.enter_context(tempfile.TemporaryFile(dir=workload.folder)) for _ in range(BUCKETS)]
            for src, dst in workload.edge_batches():
                seen[src] = seen[dst] = True
                pairs = np.sort((np.minimum(src, dst).astype(np.int64) << 32) | np.maximum(src, dst))
                cuts = np.searchsorted(pairs, (np.arange(1, BUCKETS) * workload.nodes // BUCKETS) << 32)
                for file, part in zip(files, np.split(pairs, cuts), strict=True):
                    file.write(part.data)
            for file in files:
                file.seek(0)
                pairs = np.sort(np.fromfile(file, np.int64))
                high, low = pairs[np.diff(pairs, prepend=-1) != 0].view(np.int32).reshape(-1, 2).T
                apart = high != low
                edges += len(low) + int(apart.sum())
                total += checksum(low, high) + checksum(high[apart], low[apart])
        path.write_text(json.dumps([int(seen.sum()), edges, total % 2**64]))
    return json.loads(path.read_text())


def found(store, workload):
    rows, stored = store.rows("node"), store.adjacency(next(iter(store.relations)))
    ids = rows.slice(0, len(rows))["id"]
    numbers = (
        (pc.utf8_slice_codeunits(ids, len("user-")) if workload.text_ids else ids).cast(pa.int32()).to_numpy()
    )
    total = 0
    for start, stop in row_ranges(stored.indptr, 1 << 18, 1 << 18):
        offsets = stored.indptr[start : stop + 1]
        total += checksum(
            numbers.take(stored.indices[offsets[0] : offsets[-1]]),
            np.repeat(numbers[start:stop], np.diff(offsets)),
        )
    return [len(numbers), len(stored.indices), total % 2**64]


def row(workload):
    config, wanted = workload.write().config(cluster={"memory": "8GB"}), expected(workload)
    shutil.rmtree(config["workdir"], ignore_errors=True)
    run = run_graphmill("partition", config)
    graph = run.output["graph"]
    matches = found(Store(Artifact.open(Path(graph["path"]))), workload) == wanted
    shutil.rmtree(config["workdir"])
    return [
        f"{workload.edges / 1e6:,.0f}M",
        f"{graph['nodes'] / 1e6:.0f}M",
        "text" if workload.text_ids else "integer",
        f"{run.seconds:.0f}",
        f"{run.seconds / workload.edges * 1e9:.0f}",
        f"{run.gigabytes:.1f}",
        f"`{graph['partitioner']}`",
        f"{graph['edge_cut']:.1%}",
        "match" if matches else "DIFFER",
    ]


if __name__ == "__main__":
    size, cost = ["Input edges", "Nodes", "Ids"], ["Seconds", "ns an edge", "Peak resident GB"]
    header = [*size, *cost, "Partitioner", "Cut", "Counts and checksum"]
    publish_table("scale", header, [row(workload) for workload in (HUNDRED_MILLION, BILLION, TEXT)])
