"""The matrix product. Wide inputs that are nearly all zeros, such as bags of words, skip their zeros."""

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor
from torch.nn import functional

from gnn import kernels

_MIN_WIDTH, _MAX_DENSITY, _SAMPLE = 256, 0.05, 16
_SPAN = 32


@njit(inline="always")
def _any(row: np.ndarray, start: int) -> bool:
    found = False
    for column in range(np.uint64(start), np.uint64(min(start + _SPAN, len(row)))):
        found |= row[column] != 0
    return found


@njit(parallel=True, fastmath={"contract"}, cache=True)
def _product(x: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    """out += x weight"""
    for v in prange(len(x)):
        row, total = x[v], out[v]
        for start in range(0, len(row), _SPAN):
            for column in range(start, min(start + _SPAN, len(row)) if _any(row, start) else start):
                if row[column] != 0:
                    for target in range(len(total)):
                        total[target] += row[column] * weight[column, target]


@njit(parallel=True, fastmath={"contract"}, cache=True)
def _transposed_product(x: np.ndarray, gradient: np.ndarray, out: np.ndarray) -> None:
    """out += xᵀ gradient. Threads own ranges of x's columns, so no sum depends on their number."""
    width = x.shape[1]
    for group in prange((width + _MIN_WIDTH - 1) // _MIN_WIDTH):
        for v in range(len(x)):
            row = x[v]
            for start in range(group * _MIN_WIDTH, min(group * _MIN_WIDTH + _MIN_WIDTH, width), _SPAN):
                for column in range(start, min(start + _SPAN, width) if _any(row, start) else start):
                    if row[column] != 0:
                        for target in range(out.shape[1]):
                            out[column, target] += row[column] * gradient[v, target]


class _SparseLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        out = torch.zeros(len(x), len(weight))
        _product(x.numpy(), weight.detach().T.contiguous().numpy(), out.numpy())
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        [x] = ctx.saved_tensors
        out = torch.zeros(x.shape[1], gradient.shape[1])
        _transposed_product(x.numpy(), gradient.contiguous().numpy(), out.numpy())
        return None, out.T


def is_sparse(x: Tensor) -> bool:
    """Judged by a few rows. A wrong guess costs time, and changes no result."""
    if not kernels.on_host(x) or x.requires_grad or x.shape[1] < _MIN_WIDTH or not len(x):
        return False
    sample = x[:: len(x) // _SAMPLE + 1]
    return bool(sample.count_nonzero() <= _MAX_DENSITY * sample.numel())


def linear(x: Tensor, weight: Tensor, onto: Tensor | None = None) -> Tensor:
    """x Wᵀ, added in place onto `onto` if given."""
    if is_sparse(x):
        product = _SparseLinear.apply(x.float().contiguous(), weight)
        return product if onto is None else onto.add_(product)
    if onto is None:
        return functional.linear(x.float(), weight)
    return onto.addmm_(x.to(onto.dtype), weight.T.to(onto.dtype))
