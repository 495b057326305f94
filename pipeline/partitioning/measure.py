"""Degrees, and the quality of a partitioning: cut, balance and halo."""

from pathlib import Path

import numpy as np
from numba import njit

from gnn.graph import row_ranges
from gnn.intrinsics import prefetch
from gnn.schema import GRAPH
from pipeline.store.arrays import map_array, save_array
from pipeline.store.csc import BLOCK_EDGES
from pipeline.store.ingested import GraphArtifact
from pipeline.workers import Workers


def write_degrees(folder: Path, sources: int, symmetric: bool) -> None:
    """Weights are added up in float64, so that their order doesn't show in a degree."""
    indptr, weighted = map_array(folder / "indptr.npy"), (folder / "weights.npy").exists()
    incoming = np.diff(indptr).astype(np.float32)
    outgoing = incoming if symmetric else np.zeros(sources)
    for start, stop in row_ranges(indptr, BLOCK_EDGES, BLOCK_EDGES) if weighted or not symmetric else ():
        span = slice(indptr[start], indptr[stop])
        weights = map_array(folder / "weights.npy")[span].astype(np.float64) if weighted else 1.0
        if weighted:
            rows = np.repeat(np.arange(stop - start), np.diff(indptr[start : stop + 1]))
            incoming[start:stop] = np.bincount(rows, weights, stop - start)
        if not symmetric:
            np.add.at(outgoing, map_array(folder / "indices.npy")[span], weights)
    save_array(folder / "in_degree.npy", incoming)
    save_array(folder / "out_degree.npy", outgoing.astype(np.float32))


@njit(nogil=True, cache=True)
def _count_outside(sources: np.ndarray, low: int, high: int, seen: np.ndarray) -> tuple[int, int]:
    """Edges from outside [low, high), and how many of their sources this partition hadn't met."""
    cut, halo = 0, 0
    for edge, source in enumerate(sources):
        prefetch(seen, np.int64(sources[min(edge + 64, len(sources) - 1)]))
        outside = (source < low) | (source >= high)
        cut += outside
        halo += outside & (not seen[source])
        seen[source] = True
    return cut, halo


def _measure(part: int, store: GraphArtifact) -> list[int]:
    bounds, counts = {name: facts["bounds"] for name, facts in store.nodes.items()}, np.zeros(3, np.int64)
    seen = {name: np.zeros(ends[-1], bool) for name, ends in bounds.items()}
    for relation in (relation for relation in store.relations if GRAPH not in relation):
        low, high = bounds[relation.src][part : part + 2]
        first, last = store.array(relation, "indptr")[bounds[relation.dst][part : part + 2]]
        for start in range(first, last, BLOCK_EDGES):
            # Mapped anew each time, so that pages already read don't stay in this process.
            sources = store.array(relation, "indices")[start : min(start + BLOCK_EDGES, last)]
            is_whole = high - low == len(seen[relation.src])
            counts += (
                len(sources),
                *((0, 0) if is_whole else _count_outside(sources, low, high, seen[relation.src])),
            )
    return counts.tolist()


def measure_partitions(store: GraphArtifact, parts: int, workers: Workers) -> dict[str, list[int]]:
    """For each partition: its edges, those that come from another, and the nodes there that send them."""
    counts = workers.map("Measuring partitions", _measure, range(parts), store)
    return dict(zip(("edges", "cut", "halo"), np.transpose(counts).tolist(), strict=True))
