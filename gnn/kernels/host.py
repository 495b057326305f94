"""The kernels for the CPU. They read a table's rows in place, and add up in float32.

A plain sum of hidden states is DGL's sparse product. The rest is Numba.
"""

# Numba inlines the inner functions, each within its own turn of the loop.
# ruff: noqa: B023

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from gnn.hashing import draw
from gnn.intrinsics import prefetch
from gnn.kernels.edges import Edges
from gnn.kernels.lanes import (
    add_up,
    filled,
    length,
    load,
    load_integers,
    multiply_add,
    store,
    where_above,
    zeros,
)

_AHEAD = 12  # edges between asking for a row and reading it
_ROWS = 256  # rows that share a buffer
_DGL_EDGES = 1 << 16  # a smaller block doesn't repay importing DGL
_ONE = np.ones(1, np.float32)
_BITS = {torch.float16: torch.int16, torch.bfloat16: torch.uint16}


def flat(x: Tensor) -> np.ndarray:
    """What the kernels read and write."""
    return (x.detach().view(_BITS[x.dtype]) if x.dtype in _BITS else x).numpy(force=True).ravel()


def _factors(values: Tensor | None) -> tuple[np.ndarray, int]:
    """The values and their rows' length. With none, every row is the same 1."""
    return (_ONE, 0) if values is None else (flat(values.float()), values.shape[1])


@njit(forceinline=True, _nrt=False)
def weighted_rows(
    zero: Any, table: np.ndarray, column: int, stride: int, rows: np.ndarray, first: int, last: int,
    weights: np.ndarray, head: int, heads: int, ahead: int,
) -> Any:  # fmt: skip
    """Σ weight · table[row, column:], over rows[first:last], for as many columns as `zero` has lanes."""
    total, final = zero, len(rows) - 1
    for edge in range(first, last):
        if ahead:
            coming = rows[np.uint64(min(edge + ahead, final))] * stride + column
            for line in range(0, length(zero), 16):
                prefetch(table, coming + line + min(length(zero), 16) - 1)
            prefetch(table, coming)
        values = load(zero, table, rows[np.uint64(edge)] * stride + column)
        total = multiply_add(filled(zero, weights[np.uint64(edge * heads + head)]), values, total)
    return total


@njit(parallel=True, nogil=True, cache=True)
def _sum(
    indptr: np.ndarray, indices: np.ndarray, x: np.ndarray, spread: int, weights: np.ndarray, weighted: int,
    scales: np.ndarray, scaled: int, own: np.ndarray, own_weights: np.ndarray, heads: int, width: int,
    out: np.ndarray,
) -> None:  # fmt: skip
    """`spread` is 1 where x has columns for each head, and 0 where the heads share them."""
    stride = width * (heads if spread else 1)
    for row in prange(len(indptr) - 1):
        v = np.int64(row)
        for head in range(heads):

            def fill(zero: Any, column: int) -> None:
                at = head * spread * width + column
                ahead = _AHEAD if spread or not head else 0
                total = weighted_rows(
                    zero, x, at, stride, indices, indptr[v], indptr[v + 1], weights, head, weighted, ahead
                )
                total = multiply_add(total, filled(zero, scales[v * scaled]), zero)
                if len(own):
                    total = multiply_add(
                        filled(zero, own_weights[v * heads + head]), load(zero, own, v * stride + at), total
                    )
                store(out, (v * heads + head) * width + column, total)

            for column in range(0, width - 63, 64):
                fill(zeros(64), column)
            if width & 32:
                fill(zeros(32), width & ~63)
            if width < 8:
                for column in range(width):
                    fill(zeros(1), column)
            else:  # the last may overlap the one before it
                for column in range(width & ~31, width, 8):
                    fill(zeros(8), min(column, width - 8))


def gather(
    edges: Edges, x: Tensor, weights: Tensor | None, scale: Tensor | None, own: Tensor | None,
    own_weights: Tensor | None, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    heads, width = x.shape[1] if weights is None else weights.shape[1], x.shape[2]
    is_plain = weights is None and own is None and x.dtype == dtype == torch.float32
    if is_plain and x.requires_grad and len(edges) >= _DGL_EDGES and not edges.is_in_order:
        from gnn.dgl_import import dgl

        total = dgl.ops.copy_u_sum(edges.dgl, x.detach()).detach()
        return total if scale is None else total.mul_(scale[:, :, None])
    weights = x.new_ones(len(edges), heads, dtype=torch.float32) if weights is None and heads > 1 else weights
    out = torch.empty(edges.num_dst, heads, width, dtype=dtype)
    result = flat(out)
    loops = result[:0] if own is None else flat(own.to(dtype)), _factors(own_weights)[0]
    structure = edges.indptr.numpy(), edges.indices.numpy()
    _sum(
        *structure,
        flat(x),
        int(x.shape[1] > 1),
        *_factors(weights),
        *_factors(scale),
        *loops,
        heads,
        width,
        result,
    )
    return out


def copy_rows(x: Tensor, ids: Tensor, dtype: torch.dtype) -> Tensor:
    if x.shape[1] < 8 and x.dtype == dtype == torch.float32:  # torch is slow on short rows
        return torch.from_numpy(x.detach().numpy().take(ids.numpy(), axis=0))
    if ids.dtype != torch.int32 or len(ids) < 4096:
        return x.index_select(0, ids).to(dtype)
    return (
        gather(Edges(torch.arange(len(ids) + 1), ids, len(x)), x[:, None], None, None, None, None, dtype)
        .squeeze(1)
        .detach()
    )


def scatter(edges: Edges, gradient: Tensor, weights: Tensor | None, heads: int, dtype: torch.dtype) -> Tensor:
    back, order = edges.transposed
    weights = weights if weights is None or order is None else weights.index_select(0, order)
    shared = gradient.shape[1]
    if shared > heads and weights is not None:  # each head of an edge counts as an edge
        rows = back.indices[:, None] * shared + torch.arange(shared, dtype=torch.int32)
        back = Edges(back.indptr * shared, rows.flatten(), back.num_src * shared)
        gradient, weights = gradient.flatten(0, 1)[:, None], weights.reshape(-1, 1)
    return gather(back, gradient, weights, None, None, None, dtype)


@njit(parallel=True, nogil=True, cache=True)
def _dot(
    indptr: np.ndarray,
    indices: np.ndarray,
    x: np.ndarray,
    spread: int,
    y: np.ndarray,
    by_row: int,
    width: int,
    out: np.ndarray,
) -> None:
    heads = out.shape[1]
    stride = width * (heads if spread else 1)
    # The last 8 columns may overlap those before them, and then count only where they are new.
    fresh = (np.arange(8) >= -width % 8).astype(np.float32)
    for v in prange(len(indptr) - 1):
        for edge in range(indptr[v], indptr[v + 1]):
            coming = indices[np.uint64(min(edge + _AHEAD, len(indices) - 1))] * stride
            for line in range(0, min(stride + 15, 512), 16):
                prefetch(x, coming + line)
            left, right = indices[np.uint64(edge)] * stride, np.int64(v) * by_row * heads * width
            for first in range(0, heads, 4):  # four sums at once, since each waits for its own additions

                def add(total: Any, turn: int, column: int) -> Any:
                    at = min(first + turn, heads - 1) * width
                    values = load(total, x, left + at * spread + column)
                    return multiply_add(values, load(total, y, right + at + column), total)

                def finish(total: Any, turn: int) -> None:
                    if first + turn < heads:
                        total = multiply_add(add(zeros(8), turn, width - 8), load(total, fresh, 0), total)
                        out[np.uint64(edge), first + turn] = add_up(total)

                if width < 8:
                    for turn in range(min(4, heads - first)):
                        one = zeros(1)
                        for column in range(width):
                            one = add(one, turn, column)
                        out[edge, first + turn] = add_up(one)
                    continue
                a = b = c = d = zeros(8)
                for column in range(0, width - 8, 8):
                    a, b, c, d = add(a, 0, column), add(b, 1, column), add(c, 2, column), add(d, 3, column)
                finish(a, 0)
                finish(b, 1)
                finish(c, 2)
                finish(d, 3)


def dot(edges: Edges, x: Tensor, y: Tensor) -> Tensor:
    out, structure = torch.empty(len(edges), y.shape[1]), (edges.indptr.numpy(), edges.indices.numpy())
    _dot(*structure, flat(x), int(x.shape[1] > 1), flat(y), int(len(y) > 1), x.shape[2], out.numpy())
    return out


@njit(parallel=True, nogil=True, cache=True)
def _maximum(
    indptr: np.ndarray, indices: np.ndarray, x: np.ndarray, out: np.ndarray, winners: np.ndarray
) -> None:
    for v in prange(len(out)):
        best, who = out[v], winners[v]
        best[:], who[:] = -np.inf if indptr[v] < indptr[v + 1] else 0, len(x)
        for edge in range(indptr[v], indptr[v + 1]):
            source, row = indices[edge], x[indices[edge]]
            for column in range(len(best)):
                wins = not row[column] <= best[column]
                best[column], who[column] = (
                    row[column] if wins else best[column],
                    source if wins else who[column],
                )


def maximum(edges: Edges, x: Tensor) -> tuple[Tensor, Tensor]:
    out = torch.empty(edges.num_dst, x.shape[1])
    winners, rows = torch.empty_like(out, dtype=torch.int64), x.detach().float().contiguous().numpy()
    _maximum(edges.indptr.numpy(), edges.indices.numpy(), rows, out.numpy(), winners.numpy())
    return out, winners


@njit(parallel=True, nogil=True, cache=True)
def _lower(
    indptr: np.ndarray, scores: np.ndarray, own: np.ndarray, out: np.ndarray, own_out: np.ndarray
) -> None:
    for v in prange(len(own)):
        for head in range(own.shape[1]):
            top = own[v, head]
            for edge in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
                top = max(top, scores[edge, head])
            for edge in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
                out[edge, head] = scores[edge, head] - top
            own_out[v, head] = own[v, head] - top


@njit(parallel=True, nogil=True, cache=True)
def _share_out(indptr: np.ndarray, alpha: np.ndarray, own: np.ndarray) -> None:
    for v in prange(len(own)):
        for head in range(own.shape[1]):
            total = own[v, head]
            for edge in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
                total += alpha[edge, head]
            share = np.float32(1) / max(total, np.float32(1))
            for edge in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
                alpha[edge, head] *= share
            own[v, head] *= share


def softmax(edges: Edges, scores: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
    alpha, own_alpha = torch.empty_like(scores), torch.empty_like(own)
    _lower(edges.indptr.numpy(), *(part.detach().numpy() for part in (scores, own, alpha, own_alpha)))
    # Between the two kernels, since torch's exp is vectorised.
    _share_out(edges.indptr.numpy(), alpha.exp_().numpy(), own_alpha.exp_().numpy())
    return alpha, own_alpha


@njit(parallel=True, nogil=True, cache=True)
def _softmax_backward(
    indptr: np.ndarray,
    alpha: np.ndarray,
    own: np.ndarray,
    given: np.ndarray,
    own_given: np.ndarray,
    out: np.ndarray,
    own_out: np.ndarray,
) -> None:
    for v in prange(len(own)):
        for head in range(own.shape[1]):
            mean = own[v, head] * own_given[v, head]
            for edge in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
                mean += alpha[edge, head] * given[edge, head]
            for edge in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
                out[edge, head] = alpha[edge, head] * (given[edge, head] - mean)
            own_out[v, head] = own[v, head] * (own_given[v, head] - mean)


def softmax_backward(
    edges: Edges, alpha: Tensor, own: Tensor, given: Tensor, own_given: Tensor
) -> tuple[Tensor, Tensor]:
    out = torch.empty_like(alpha), torch.empty_like(own)
    _softmax_backward(
        edges.indptr.numpy(), *(part.detach().numpy() for part in (alpha, own, given, own_given, *out))
    )
    return out


@njit(parallel=True, nogil=True, cache=True)
def _rectify(
    x: np.ndarray,
    rows: int,
    bias: np.ndarray,
    floor: float,
    streams: np.ndarray,
    threshold: int,
    scale: float,
) -> None:
    width = len(bias)
    for group in prange((rows + _ROWS - 1) // _ROWS):
        words = np.zeros((width + 3) // 4, np.int64)
        bits = words.view(np.int16)
        for row in range(group * _ROWS, min(group * _ROWS + _ROWS, rows)):
            if scale != 1:
                for word in range(len(words)):
                    words[word] = draw(streams[row], word)

            def update(zero: Any, column: int) -> None:
                at, least = row * width + column, filled(zero, floor)
                value = multiply_add(load(zero, x, at), filled(zero, 1), load(zero, bias, column))
                random = load_integers(zero, bits, column)
                kept = where_above(random, filled(zero, threshold - 1), filled(zero, scale), zero)
                store(x, at, multiply_add(where_above(value, least, value, least), kept, zero))

            for column in range(0, width - 15, 16):
                update(zeros(16), column)
            for column in range(width & ~15, width):
                update(zeros(1), column)


def rectify(x: Tensor, bias: Tensor, floor: float, streams: Tensor, threshold: int, scale: float) -> None:
    _rectify(flat(x), len(x), flat(bias), floor, streams.numpy(), threshold, scale)


@njit(parallel=True, nogil=True, cache=True)
def _rectify_backward(
    given: np.ndarray, y: np.ndarray, rows: int, scale: float, out: np.ndarray, totals: np.ndarray
) -> None:
    width = totals.shape[1]
    for group in prange(len(totals)):
        for row in range(group * _ROWS, min(group * _ROWS + _ROWS, rows)):

            def update(zero: Any, column: int) -> None:
                at, place = row * width + column, np.int64(group) * width + column
                kept = where_above(load(zero, y, at), zero, filled(zero, scale), zero)
                value = load(zero, given, at)
                store(totals, place, multiply_add(value, kept, load(zero, totals, place)))
                store(out, at, multiply_add(value, kept, zero))

            for column in range(0, width - 15, 16):
                update(zeros(16), column)
            for column in range(width & ~15, width):
                update(zeros(1), column)


def rectify_backward(given: Tensor, y: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    out, totals = torch.empty_like(y), torch.zeros(-(-len(y) // _ROWS), y.shape[1])
    _rectify_backward(flat(given), flat(y), len(y), scale, flat(out), totals.numpy())
    return out, totals.sum(0)
