"""Numba kernels that reduce straight from a table's rows, without copying them out first.

The table gets no gradient. Edge weights and score vectors do: the sum and the dot product below
are each other's derivative.
"""

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from gnn.intrinsics import prefetch, widen
from gnn.kernels.edges import Edges

_AHEAD = 6  # edges between asking for a row and reading it
_ROWS = 64  # destinations that a thread takes at a time
_MATH = {"contract", "reassoc", "nsz"}


@njit(inline="always")
def _request_row(x: np.ndarray, indices: np.ndarray, edge: int) -> None:
    if edge < len(indices):
        width = x.shape[1] * x.shape[2]
        start = np.int64(indices[edge]) * width
        for offset in range(0, min(width + 15, 256), 16):
            prefetch(x, start + offset)


@njit(parallel=True, fastmath=_MATH, cache=True)
def _sum(
    indptr: np.ndarray, indices: np.ndarray, x: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    rows, heads, width = out.shape
    weighted, stride = len(weights) > 0, int(x.shape[1] > 1)
    for v in prange(rows):
        for head in range(heads):
            for column in range(width):
                out[v, head, column] = 0
        for edge in range(indptr[v], indptr[v + 1]):
            _request_row(x, indices, edge + _AHEAD)
            for head in range(heads):
                weight = weights[edge, head] if weighted else np.float32(1)
                source, total = x[indices[edge], head * stride], out[v, head]
                for column in range(width):
                    total[column] += weight * widen(source[column])


@njit(parallel=True, fastmath=_MATH, cache=True)
def _dot(indptr: np.ndarray, indices: np.ndarray, x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    _, heads, width = y.shape
    stride, row_stride = int(x.shape[1] > 1), int(len(y) > 1)
    for v in prange(len(indptr) - 1):
        for edge in range(indptr[v], indptr[v + 1]):
            _request_row(x, indices, edge + _AHEAD)
            for head in range(heads):
                source, other = x[indices[edge], head * stride], y[np.int64(v) * row_stride, head]
                total = np.float32(0)
                for column in range(width):
                    total += widen(source[column]) * other[column]
                out[edge, head] = total


def _array(x: Tensor) -> np.ndarray:
    """What the kernels read: float32, or float16 as its bits."""
    x = x.detach().contiguous()
    return (x.view(torch.int16) if x.dtype == torch.float16 else x.float()).numpy()


def _run_sum(edges: Edges, x: Tensor, weights: Tensor | None) -> Tensor:
    weights = torch.empty(0, 1) if weights is None else weights
    out = torch.empty(edges.num_dst, weights.shape[1], x.shape[2])
    _sum(edges.indptr.numpy(), edges.indices.numpy(), _array(x), _array(weights), out.numpy())
    return out


def _run_dot(edges: Edges, x: Tensor, y: Tensor) -> Tensor:
    out = torch.empty(len(edges), y.shape[1])
    _dot(edges.indptr.numpy(), edges.indices.numpy(), _array(x), _array(y), out.numpy())
    return out


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Edges, x: Tensor, weights: Tensor | None) -> Tensor:
        ctx.edges, ctx.x = edges, x
        return _run_sum(edges, x, weights)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, _run_dot(ctx.edges, ctx.x, gradient)


class _SourceScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Edges, x: Tensor, vectors: Tensor) -> Tensor:
        ctx.edges, ctx.x = edges, x
        return _run_dot(edges, x, vectors[None])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        # Only the total is wanted, so each group of destinations is summed as if it were one.
        edges = ctx.edges
        groups = Edges(torch.cat([edges.indptr[:-1:_ROWS], edges.indptr[-1:]]), edges.indices, edges.num_src)
        return None, None, _run_sum(groups, ctx.x, gradient).sum(0)


def weighted_sum(edges: Edges, x: Tensor, weights: Tensor | None) -> Tensor:
    """As `portable.weighted_sum`."""
    return _WeightedSum.apply(edges, x, weights)


def source_scores(edges: Edges, x: Tensor, vectors: Tensor) -> Tensor:
    """As `portable.source_scores`."""
    return _SourceScores.apply(edges, x[:, None], vectors)
