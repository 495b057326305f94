"""The cut at 8 partitions beside METIS's, on three public graphs.

python -m benchmarks.cuts
"""

import io
import shutil
from contextlib import redirect_stdout

import pyarrow.parquet as pq
import torch

import pipeline
from benchmarks.measure import print_header, print_row
from benchmarks.public import PUBLIC, public_config
from gnn.dgl_import import dgl

PARTS = 8


def metis(name, balance_edges):
    src, dst = (
        torch.tensor(column.to_numpy()) for column in pq.read_table(PUBLIC / name / "edges.parquet").columns
    )
    graph = dgl.to_bidirected(dgl.graph((src, dst)))
    with redirect_stdout(io.StringIO()):
        part = dgl.metis_partition_assignment(graph, PARTS, balance_edges=balance_edges)
    src, dst = (part[end] for end in graph.edges())
    return (src != dst).float().mean().item(), (dst.bincount().max() * PARTS / len(dst)).item()


def ours(name, override):
    config = public_config(name, {"level": "link"}, features=())
    shutil.rmtree(pipeline.load_config(config).root / "stores", ignore_errors=True)
    graph = pipeline.partition(config, f"graph.partitions={PARTS}", override)["graph"]
    return graph["edge_cut"], graph["edge_balance"]


if __name__ == "__main__":
    rows = [
        (
            name,
            ours(name, "graph.partitioner=auto"),
            ours(name, "graph.partitioner=streaming"),
            metis(name, False),
            metis(name, True),
        )
        for name in ("cnr2000", "pubmed", "blogcatalog")
    ]
    print_header(
        "Cut (edge balance)",
        "Graphmill",
        "Graphmill, streaming",
        "METIS, balancing nodes",
        "METIS, balancing edges too",
    )
    for name, *results in rows:
        print_row(name, *(f"{cut:.2%} ({balance:.2f})" for cut, balance in results))
