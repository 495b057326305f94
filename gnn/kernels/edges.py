"""The sparse structure that kernels reduce over."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor


@dataclass
class Edges:
    """CSC on one device: destination v reads source rows `indices[indptr[v]:indptr[v + 1]]`."""

    indptr: Tensor  # int64 [destinations + 1]
    indices: Tensor  # int32 [edges]
    num_src: int

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def num_dst(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def counts(self) -> Tensor:
        return self.indptr.diff()

    @cached_property
    def destinations(self) -> Tensor:
        """Each edge's destination."""
        return torch.repeat_interleave(self.counts, output_size=len(self))

    def spread(self, values: Tensor) -> Tensor:
        """Each edge's copy of its destination's row."""
        return values.index_select(0, self.destinations)

    def as_csc(self) -> tuple[str, tuple[Tensor, Tensor, Tensor]]:
        """These edges as DGL's constructors take them. Edge ids follow the CSC's order."""
        return "csc", (self.indptr, self.indices.long(), torch.arange(len(self), device=self.indptr.device))

    @cached_property
    def dgl(self) -> Any:
        from gnn.dgl_import import dgl

        return dgl.create_block(self.as_csc(), num_src_nodes=self.num_src, num_dst_nodes=self.num_dst)
