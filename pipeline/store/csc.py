"""Incoming edges as shards, read a block of destinations at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gnn.graph import row_ranges
from pipeline.store.arrays import map_array
from pipeline.store.shards import Shards

BLOCK_EDGES = 1 << 23


@dataclass(frozen=True)
class Csc:
    """`rows` has a row for each edge, with its source in `src`. `indptr.npy` lies beside the shards."""

    rows: Shards

    @property
    def indptr(self) -> np.ndarray:
        return map_array(self.rows.folder / "indptr.npy")

    def ranges(self, max_edges: int) -> list[tuple[int, int]]:
        return row_ranges(self.indptr, max_edges, max_edges)

    def block(self, start: int, stop: int) -> tuple[np.ndarray, pa.Table]:
        """These destinations' offsets, from 0, and their edges."""
        indptr = self.indptr[start : stop + 1]
        return indptr - indptr[0], self.rows.slice(indptr[0], indptr[-1])

    def blocks(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """(first destination, offsets, sources), in order."""
        for start, stop in self.ranges(BLOCK_EDGES):
            offsets, edges = self.block(start, stop)
            yield start, offsets, np.require(edges["src"].to_numpy(), requirements="W")
