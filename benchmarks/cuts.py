"""The cut at 8 partitions beside METIS's, on three public graphs.

python -m benchmarks.cuts
"""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pymetis
from scipy.sparse import coo_array

import pipeline
from benchmarks.measure import publish_table
from benchmarks.public import PUBLIC, public_config

PARTS = 8


def metis(name, balance_edges):
    src, dst = (column.to_numpy() for column in pq.read_table(PUBLIC / name / "edges.parquet").columns)
    src, dst, nodes = src[src != dst], dst[src != dst], max(src.max(), dst.max()) + 1
    matrix = coo_array((np.ones(len(src)), (src, dst)), (nodes, nodes))
    matrix = (matrix + matrix.T).tocsr()
    adjacency, degrees = pymetis.CSRAdjacency(matrix.indptr, matrix.indices), np.diff(matrix.indptr)
    weights = degrees + 1 if balance_edges else None
    part = np.array(pymetis.part_graph(PARTS, adjacency=adjacency, vweights=weights, recursive=False)[1])
    owner = np.repeat(part, degrees)
    return np.mean(owner != part[matrix.indices]), np.bincount(owner).max() * PARTS / len(owner)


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
    header = ["Graphmill", "Graphmill, streaming", "METIS, balancing nodes", "METIS, balancing edges"]
    cells = [[name, *(f"{cut:.2%} ({balance:.2f})" for cut, balance in results)] for name, *results in rows]
    publish_table("cuts", ["Cut (edge balance)", *header], cells)
