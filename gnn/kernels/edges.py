"""The sparse structure that kernels reduce over."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from gnn import kernels


@njit(nogil=True, cache=True)
def _transpose(
    indptr: np.ndarray, indices: np.ndarray, sources: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts = np.zeros(sources + 2, np.int64)
    for source in indices:
        starts[source + 2] += 1
    starts = np.cumsum(starts)
    ends, order = np.empty(len(indices), np.int32), np.empty(len(indices), np.int64)
    for row in range(len(indptr) - 1):
        for edge in range(indptr[row], indptr[row + 1]):
            place = starts[indices[edge] + 1]
            ends[place], order[place], starts[indices[edge] + 1] = row, edge, place + 1
    return starts[:-1], ends, order


@dataclass
class Edges:
    """CSC on one device: destination v reads source rows `indices[indptr[v]:indptr[v + 1]]`.

    Edges from `indptr[-1]` on are padding. They have real ends, and no reduction reads them.
    """

    indptr: Tensor  # int64 [destinations + 1]
    indices: Tensor  # int32 [edges]
    num_src: int
    ends: Tensor | None = None  # `destinations`, where there is padding
    is_in_order: bool = False  # edge e reads row e

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def num_dst(self) -> int:
        return len(self.indptr) - 1

    def _count_to(self, stop: int, dtype: torch.dtype = torch.int32) -> Tensor:
        return torch.arange(stop, dtype=dtype, device=self.indptr.device)

    @cached_property
    def counts(self) -> Tensor:
        return self.indptr.diff()

    @cached_property
    def destinations(self) -> Tensor:
        """Each edge's destination."""
        if self.ends is not None:
            return self.ends
        if kernels.on_host(self.indptr):
            return torch.from_numpy(np.repeat(np.arange(self.num_dst, dtype=np.int32), self.counts.numpy()))
        return torch.repeat_interleave(self.counts.int(), output_size=len(self))

    @cached_property
    def by_edge(self) -> "Edges":
        """With every edge as a source of its own, for reducing values that edges hold."""
        return Edges(self.indptr, self._count_to(len(self)), len(self), self.ends, is_in_order=True)

    @cached_property
    def loops(self) -> "Edges":
        """From each destination to itself."""
        rows = self.num_dst
        return Edges(self._count_to(rows + 1, torch.int64), self._count_to(rows), rows, is_in_order=True)

    @cached_property
    def transposed(self) -> tuple["Edges", Tensor | None]:
        """On the host: the same edges by source, and their numbers here unless those are the same."""
        if self.is_in_order:
            return Edges(self._count_to(len(self) + 1, torch.int64), self.destinations, self.num_dst), None
        indptr, ends, order = map(
            torch.from_numpy, _transpose(self.indptr.numpy(), self.indices.numpy(), self.num_src)
        )
        return Edges(indptr, ends, self.num_dst), order

    def as_csc(self) -> tuple[str, tuple[Tensor, Tensor, Tensor]]:
        """These edges as DGL's constructors take them. Edge ids follow the CSC's order."""
        return "csc", (self.indptr, self.indices.long(), self._count_to(len(self), torch.int64))

    @cached_property
    def dgl(self) -> Any:
        from gnn.dgl_import import dgl

        return dgl.create_block(self.as_csc(), num_src_nodes=self.num_src, num_dst_nodes=self.num_dst)
