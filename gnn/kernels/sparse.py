"""Matrix products on the CPU that skip the zeros of one side.

That side is a bag of words, or a gradient after ReLU and dropout. Rows may be strided, and are float32.
"""

# Numba inlines the inner functions, each within its own turn of the loop.
# ruff: noqa: B023

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from gnn.intrinsics import lowest_bit, prefetch
from gnn.kernels.host import weighted_rows
from gnn.kernels.lanes import filled, load, multiply_add, non_zero, store, zeros

_TILE = 128  # rows of the dense side. 64 columns of them stay in the nearest caches.
_ROOM = _TILE + 8  # for a list. A power of two would put all lists in the same few cache sets.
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
def _add_lists(
    out: np.ndarray, at: int, width: int, panels: np.ndarray, first: int, rows: np.ndarray,
    values: np.ndarray, counts: np.ndarray,
) -> None:  # fmt: skip
    """Row k of out[at:] += Σ value · b[first + row], over list k. `panels` is b, cut into 64 columns each."""
    for panel in range(len(panels)):
        for k in range(len(counts)):

            def add(zero: Any) -> None:
                low = k * _ROOM
                place = at + k * width + panel * 64
                start = (panel * panels.shape[1] + first) * 64
                total = weighted_rows(zero, panels, start, 64, rows, low, low + counts[k], values, 0, 1, 0)
                store(out, place, multiply_add(total, filled(zero, 1), load(zero, out, place)))

            if counts[k] and panel * 64 + 32 < width:
                add(zeros(64))
            elif counts[k]:
                add(zeros(32))


@njit(parallel=True, nogil=True, cache=True)
def _product(a: np.ndarray, stride: int, panels: np.ndarray, out: np.ndarray) -> None:
    (count, width), inner = out.shape, panels.shape[1]
    for group in prange((count + 63) // 64):
        first = np.int64(group) * 64
        rows, values = np.empty(64 * _ROOM, np.int32), np.empty(64 * _ROOM, np.float32)
        counts = np.empty(min(64, count - first), np.int64)
        out[first : first + 64] = 0
        for start in range(0, inner, _TILE):
            for k in range(len(counts)):
                place, at = np.uint64(k * _ROOM), (first + k) * stride + start
                for offset in range(0, min(_TILE, inner - start), 64):
                    bits = _non_zeros(a, at + offset, inner - start - offset)
                    while bits:
                        column = offset + lowest_bit(bits)
                        rows[place], values[place] = column, a[np.uint64(at + column)]
                        bits, place = bits & (bits - 1), place + np.uint64(1)
                counts[k] = np.int64(place) - k * _ROOM
            _add_lists(out, first * width, width, panels, start, rows, values, counts)


@njit(parallel=True, nogil=True, cache=True)
def _transposed_product(
    a: np.ndarray, stride: int, b: np.ndarray, b_stride: int, count: int, b_width: int, out: np.ndarray
) -> None:
    """Each part of `out` gets the sum over its share of the rows, so no sum depends on the threads."""
    parts, inner, width = out.shape
    for part in prange(parts):
        panels, counts = np.zeros(((width + 63) // 64, _TILE, 64), np.float32), np.zeros(64, np.int64)
        rows, values = np.empty(64 * _ROOM, np.int32), np.empty(64 * _ROOM, np.float32)
        stop = count * (np.int64(part) + 1) // parts
        for first in range(count * np.int64(part) // parts, stop, _TILE):
            height = min(_TILE, stop - first)
            for row in range(height):
                at = (first + row) * b_stride
                for column in range(0, b_width - 3, 4):
                    store(
                        panels,
                        ((column >> 6) * _TILE + row) * 64 + (column & 63),
                        load(zeros(4), b, at + column),
                    )
                for column in range(b_width & ~3, b_width):
                    panels[column >> 6, row, column & 63] = b[at + column]
            for start in range(0, inner, 64):
                counts[:] = 0
                for row in range(height):
                    at = (first + row) * stride + start
                    for line in range(0, 64, 16):
                        prefetch(a, at + _TILE * stride + line)
                    bits = _non_zeros(a, at, inner - start)
                    while bits:
                        column = lowest_bit(bits)
                        held = counts[np.uint64(column)]
                        place, counts[np.uint64(column)] = np.uint64(column * _ROOM + held), held + 1
                        rows[place], values[place] = row, a[np.uint64(at + column)]
                        bits &= bits - 1
                _add_lists(
                    out, (np.int64(part) * inner + start) * width, width, panels, 0, rows, values, counts
                )


def _strided(x: Tensor) -> tuple[np.ndarray, int]:
    x = x.detach().float()
    x = x if x.stride(1) == 1 else x.contiguous()
    return x.as_strided([(len(x) - 1) * x.stride(0) + x.shape[1]], [1]).numpy(), x.stride(0)


def product(a: Tensor, b: Tensor) -> Tensor:
    """a b, with `a` sparse."""
    width = b.shape[1]
    b = torch.nn.functional.pad(b.detach().float(), (0, -width % 64))
    out = torch.empty(len(a), width + -width % 32)
    _product(*_strided(a), b.unflatten(1, (-1, 64)).transpose(0, 1).contiguous().numpy(), out.numpy())
    return out[:, :width].contiguous().detach()  # autograd lets no view be overwritten


def transposed_product(a: Tensor, b: Tensor) -> Tensor:
    """aᵀ b, with `a` sparse."""
    shape = a.shape[1], b.shape[1] + -b.shape[1] % 32
    parts = max(1, min(2 * (len(a) // 2048), _MOST_PARTS, _MOST_VALUES // (shape[0] * shape[1])))
    out = torch.zeros(parts, *shape)
    _transposed_product(*_strided(a), *_strided(b), len(a), b.shape[1], out.numpy())
    return out.sum(0)[:, : b.shape[1]]
