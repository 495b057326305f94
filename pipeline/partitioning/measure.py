"""Degrees, and the quality of a partitioning: cut, balance and halo."""

from pathlib import Path

import numpy as np
from numba import njit

from gnn.intrinsics import prefetch
from gnn.schema import GRAPH, Relation
from pipeline.store.arrays import map_array, save_array
from pipeline.store.csc import BLOCK_EDGES
from pipeline.store.ingested import Ingested


def write_degrees(
    graph: Ingested, relation: Relation, positions: dict[str, np.ndarray], folder: Path
) -> None:
    """Weights are added up in key order, so that no partitioning changes a degree's last bit."""
    csc = graph.csc(relation)
    weighted, symmetric = "weight" in csc.rows.schema.names, graph.relations[relation]["undirected"]
    incoming = np.diff(csc.indptr).astype(np.float32)
    outgoing = incoming if symmetric else np.zeros(len(positions[relation.src]))
    for start, stop in csc.ranges(BLOCK_EDGES) if weighted or not symmetric else ():
        offsets, edges = csc.block(start, stop)
        weights = edges["weight"].to_numpy().astype(np.float64) if weighted else 1.0
        if weighted:
            incoming[start:stop] = np.bincount(
                np.repeat(np.arange(stop - start), np.diff(offsets)), weights, stop - start
            )
        if not symmetric:
            np.add.at(outgoing, edges["src"].to_numpy(), weights)
    for name, degrees, order in (("in", incoming, relation.dst), ("out", outgoing, relation.src)):
        moved = np.empty(len(degrees), np.float32)
        moved[positions[order]] = degrees
        save_array(folder / f"{name}_degree.npy", moved)


@njit(nogil=True, cache=True)
def _count_outside(sources: np.ndarray, low: int, high: int, seen: np.ndarray, part: int) -> tuple[int, int]:
    """Edges from outside [low, high), and how many of their sources this partition hadn't met."""
    cut, halo = 0, 0
    for edge, source in enumerate(sources):
        prefetch(seen, np.int64(sources[min(edge + 64, len(sources) - 1)]))
        outside = (source < low) | (source >= high)
        cut += outside
        halo += outside & (seen[source] != part)
        seen[source] = part
    return cut, halo


def measure_partitions(graph: Ingested, bounds: dict[str, list[int]], root: Path) -> dict[str, list[int]]:
    """For each partition: its edges, those that come from another, and the nodes there that send them."""
    seen = {name: np.full(ends[-1], -1, np.int16) for name, ends in bounds.items()}
    parts = len(next(iter(bounds.values()))) - 1
    counts = np.zeros((parts, 3), np.int64)
    for part in range(parts):
        for relation in (relation for relation in graph.relations if GRAPH not in relation):
            folder, (low, high) = root / graph.place(relation), bounds[relation.src][part : part + 2]
            first, last = map_array(folder / "indptr.npy")[bounds[relation.dst][part : part + 2]]
            for start in range(first, last, BLOCK_EDGES):
                # Mapped anew each time, so that pages already read don't stay in this process.
                sources = map_array(folder / "indices.npy")[start : min(start + BLOCK_EDGES, last)]
                outside = (
                    _count_outside(sources, low, high, seen[relation.src], part) if parts > 1 else (0, 0)
                )
                counts[part] += len(sources), *outside
    return dict(zip(("edges", "cut", "halo"), counts.T.tolist(), strict=True))
