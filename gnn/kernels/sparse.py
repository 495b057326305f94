"""Matrix products on the CPU that skip the zeros of one side.

That side is a bag of words, or a gradient after ReLU and dropout. Rows may be strided, and are float32.
"""

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from gnn.intrinsics import lowest_bit
from gnn.kernels.host import weighted_rows
from gnn.kernels.lanes import filled, load, multiply_add, non_zero, store, zeros

_TILE_VALUES = 6144  # of the dense side, which then stays in the first-level cache
_MOST_PARTS, _MOST_VALUES = 32, 1 << 24


@njit(forceinline=True, _nrt=False)
def _non_zeros(a: np.ndarray, at: int, count: int) -> int:
    """A bit for each of up to 64 values."""
    if count >= 64:
        return non_zero(load(zeros(64), a, at))
    bits = 0
    for place in range(count):
        bits |= int(a[np.uint64(at + place)] != 0) << place
    return bits


@njit(forceinline=True, _nrt=False)
def _add_rows(
    out: np.ndarray,
    at: int,
    table: np.ndarray,
    width: int,
    rows: np.ndarray,
    values: np.ndarray,
    first: int,
    last: int,
) -> None:
    """out[at:] += Σ value · table[row]. The width is a multiple of 8."""

    def add(zero: Any, column: int) -> None:
        total = weighted_rows(zero, table, column, width, rows, first, last, values, 0, 1, 0)
        store(out, at + column, multiply_add(total, filled(zero, 1), load(zero, out, at + column)))

    # Few wide passes: one that is narrow waits for each addition in turn.
    for column in range(0, width - 63, 64):
        add(zeros(64), column)
    if width & 56 == 40:
        add(zeros(40), width & ~63)
    else:
        if width & 32:
            add(zeros(32), width & ~63)
        for column in range(width & ~31, width, 8):
            add(zeros(8), column)


@njit(parallel=True, nogil=True, cache=True)
def _product(a: np.ndarray, stride: int, b: np.ndarray, out: np.ndarray) -> None:
    (count, width), inner = out.shape, len(b)
    for group in prange((count + 31) // 32):
        rows, values = np.empty(64, np.int32), np.empty(64, np.float32)
        for start in range(0, inner, 64):
            for v in range(group * 32, min(group * 32 + 32, count)):
                bits, found = _non_zeros(a, v * stride + start, inner - start), 0
                while bits:
                    column = start + lowest_bit(bits)
                    rows[np.uint64(found)], values[np.uint64(found)] = (
                        column,
                        a[np.uint64(v * stride + column)],
                    )
                    bits, found = bits & (bits - 1), found + 1
                if found:
                    _add_rows(out, v * width, b, width, rows, values, 0, found)


@njit(parallel=True, nogil=True, cache=True)
def _transposed_product(
    a: np.ndarray, stride: int, b: np.ndarray, b_stride: int, count: int, b_width: int, out: np.ndarray
) -> None:
    """Each part of `out` gets the sum over its share of the rows, so no sum depends on the threads."""
    parts, inner, width = out.shape
    tile = min(max(_TILE_VALUES // width, 48), 128)
    room = tile + 1  # a power of two would put all lists in the same few cache sets
    for part in prange(parts):
        table, counts = np.zeros((tile, width), np.float32), np.zeros(64, np.int64)
        rows, values = np.empty(64 * room, np.int32), np.empty(64 * room, np.float32)
        stop = count * (np.int64(part) + 1) // parts
        for first in range(count * np.int64(part) // parts, stop, tile):
            height = min(tile, stop - first)
            for row in range(height):
                for column in range(b_width):
                    table[row, column] = b[np.uint64((first + row) * b_stride + column)]
            for start in range(0, inner, 64):
                for row in range(height):
                    at = (first + row) * stride + start
                    bits = _non_zeros(a, at, inner - start)
                    while bits:
                        column = lowest_bit(bits)
                        place = np.uint64(column * room + counts[np.uint64(column)])
                        rows[place], values[place] = row, a[np.uint64(at + column)]
                        counts[np.uint64(column)] += 1
                        bits &= bits - 1
                for column in range(64):
                    if counts[column]:
                        at, low = (np.int64(part) * inner + start + column) * width, column * room
                        _add_rows(out, at, table, width, rows, values, low, low + counts[column])
                        counts[column] = 0


def _strided(x: Tensor) -> tuple[np.ndarray, int]:
    x = x.detach().float()
    x = x if x.stride(1) == 1 else x.contiguous()
    return x.as_strided([(len(x) - 1) * x.stride(0) + x.shape[1]], [1]).numpy(), x.stride(0)


def product(a: Tensor, b: Tensor) -> Tensor:
    """a b, with `a` sparse."""
    width = b.shape[1]
    b = torch.nn.functional.pad(b.detach().float(), (0, -width % 8)).contiguous()
    out = torch.zeros(len(a), b.shape[1])
    _product(*_strided(a), b.numpy(), out.numpy())
    return out[:, :width].contiguous().detach()  # autograd lets no view be overwritten


def transposed_product(a: Tensor, b: Tensor) -> Tensor:
    """aᵀ b, with `a` sparse."""
    shape = a.shape[1], b.shape[1] + -b.shape[1] % 8
    parts = max(1, min(2 * (len(a) // 2048), _MOST_PARTS, _MOST_VALUES // (shape[0] * shape[1])))
    out = torch.zeros(parts, *shape)
    _transposed_product(*_strided(a), *_strided(b), len(a), b.shape[1], out.numpy())
    return out.sum(0)[:, : b.shape[1]]
