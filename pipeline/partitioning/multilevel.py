"""KaMinPar, fed through a file in ParHIP's binary format."""

from collections.abc import Iterable
from pathlib import Path

import kaminpar
import numpy as np
from numba import njit

from pipeline.store.csc import Csc

IMBALANCE = 0.04
# Its peak, measured with some room to spare.
BYTES_PER_EDGE, BYTES_PER_NODE = 20, 120
# The best that is quick, up to so many edges.
_CONTEXTS = {"eco": 500_000, "default": 8_000_000, "fast": np.inf}
_NO_EDGE_WEIGHTS, _32_BIT_IDS = 1, 8  # bits of the format's version word


@njit(nogil=True, cache=True)
def _without_loops(start: int, offsets: np.ndarray, sources: np.ndarray, counts: np.ndarray) -> np.ndarray:
    kept, size = np.empty(len(sources), np.int32), 0
    for row in range(len(offsets) - 1):
        before = size
        for edge in range(offsets[row], offsets[row + 1]):
            kept[size] = sources[edge]
            size += sources[edge] != start + row
        counts[start + row] = size - before
    return kept[:size]


def partition_graph(graph: Csc, parts: int, threads: int, scratch: Path, loads: np.ndarray) -> np.ndarray:
    return partition_blocks(graph.blocks(), None, parts, threads, scratch, loads)


def partition_blocks(
    blocks: Iterable[tuple[int, np.ndarray, np.ndarray]],
    edge_weights: np.ndarray | None,
    parts: int,
    threads: int,
    scratch: Path,
    loads: np.ndarray,
) -> np.ndarray:
    """Balances `loads` over a symmetric graph. A graph with edge weights must have no self-loop."""
    path, nodes = scratch / "graph.parhip", len(loads)
    counts, first_edge = np.zeros(nodes, np.int64), 8 * (3 + nodes + 1)
    with path.open("wb") as file:
        file.seek(first_edge)
        for start, offsets, sources in blocks:
            file.write(_without_loops(start, offsets, sources, counts).data)
        file.write(loads.astype(np.int64).data)
        if edge_weights is not None:
            file.write(edge_weights.astype(np.int64).data)
        edges = int(counts.sum())
        file.seek(0)
        version = _32_BIT_IDS | (_NO_EDGE_WEIGHTS if edge_weights is None else 0)
        # The offsets are byte addresses in the file.
        file.write(
            np.concatenate([[version, nodes, edges, first_edge], first_edge + 4 * np.cumsum(counts)]).data
        )
    graph = kaminpar.load_graph(str(path), kaminpar.GraphFileFormat.PARHIP)
    path.unlink()
    kaminpar.reseed(0)
    context = kaminpar.context_by_name(next(name for name, most in _CONTEXTS.items() if edges <= most))
    return np.array(kaminpar.KaMinPar(threads, context).compute_partition(graph, parts, IMBALANCE), np.int16)
