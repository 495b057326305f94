"""All relations as one simple, undirected graph, which is what a partitioner takes."""

from pathlib import Path

import numpy as np

from gnn.schema import Relation
from pipeline.ingestion.edges import merge_runs, spill_edges
from pipeline.store.csc import Csc
from pipeline.store.ingested import Ingested
from pipeline.store.sorting import Run
from pipeline.workers import Workers


def _spill_block(job: tuple[int, tuple[Relation, int, int]], graph: Ingested, scratch: Path) -> Run:
    number, (relation, start, stop) = job
    offsets, edges = graph.csc(relation).block(start, stop)
    src = edges["src"].to_numpy() + graph.offsets[relation.src]
    dst = np.repeat(np.arange(start, stop, dtype=np.int32) + graph.offsets[relation.dst], np.diff(offsets))
    return spill_edges(
        scratch / f"union-{number}", src, dst, None, not graph.relations[relation]["undirected"], "max"
    )


def union(graph: Ingested, workers: Workers, scratch: Path) -> Csc:
    """Nodes are numbered as in `graph.offsets`. Self-loops may remain."""
    [(first, facts), *others] = graph.relations.items()
    if not others and len(graph.nodes) == 1 and facts["undirected"] and facts["repeats"] != "keep":
        return graph.csc(first)
    blocks = [
        (relation, start, stop)
        for relation, facts in graph.relations.items()
        if facts["reverse_of"] is None
        for start, stop in graph.csc(relation).ranges(workers.share_of(16 * facts["count"]) // 16) or [(0, 0)]
    ]
    runs = workers.map("Joining relations", _spill_block, enumerate(blocks), graph, scratch)
    return merge_runs(runs, graph.num_nodes, "max", scratch / "union", workers)
