"""The kernels for a GPU, in Triton, with the functions of `host`. None waits for the host.

A program takes one destination, and its edges a tile at a time. Triton's interpreter runs them on the CPU.
"""

# Triton reads annotations as its own types.
# mypy: disable-error-code="no-untyped-def"

import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnn import hashing
from gnn.kernels.edges import Edges

_TILE = tl.constexpr(16)  # edges
_ROWS = tl.constexpr(8)
_TURNS = tl.constexpr(8)


def shared_with_numba(function: Callable[..., Any], **calls: Any) -> Any:
    """A function of plain integer arithmetic, compiled by Triton from the same source."""
    constants = {
        name: tl.constexpr(value) for name, value in function.__globals__.items() if type(value) is int
    }
    scope = {"__name__": function.__module__, "tl": tl, "Any": tl.tensor, **constants, **calls}
    return triton.jit(FunctionType(function.__code__, scope))


mix = shared_with_numba(hashing.mix)
draw = shared_with_numba(hashing.draw, mix=mix)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, warps: Any = 1, **constants: Any) -> None:
    if all(grid):
        kernel[grid](*arguments, **constants, num_warps=warps)


def _span(width: int) -> int:
    return min(triton.next_power_of_2(width), 128)


def _plain(values: Tensor | None, dtype: torch.dtype | None = None) -> Tensor | None:
    return None if values is None else values.to(dtype or values.dtype).contiguous()


@triton.jit(do_not_specialize=["count"])
def _copy_rows(x, ids, out, count, WIDTH: tl.constexpr, SPAN: tl.constexpr, ROWS: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    columns = (tl.program_id(1) * SPAN + tl.arange(0, SPAN))[None, :]
    sources = tl.load(ids + rows, rows < count, 0).to(tl.int64)
    live = (rows < count)[:, None] & (columns < WIDTH)
    values = tl.load(x + sources[:, None] * WIDTH + columns, live).to(tl.float32)
    tl.store(out + rows[:, None] * WIDTH + columns, values, live)


def copy_rows(x: Tensor, ids: Tensor, dtype: torch.dtype) -> Tensor:
    out, span = x.new_empty(len(ids), x.shape[1], dtype=dtype), _span(x.shape[1])
    grid = triton.cdiv(len(ids), 2048 // span), triton.cdiv(x.shape[1], span)
    launch(
        _copy_rows,
        grid,
        x.contiguous(),
        ids,
        out,
        len(ids),
        warps=4,
        WIDTH=x.shape[1],
        SPAN=span,
        ROWS=2048 // span,
    )
    return out


def _layout(edges: Edges, x: Tensor, heads: int) -> dict[str, int]:
    """A program takes a GROUP of the heads that share their columns, and a TILE of edges at a time."""
    group = math.gcd(heads, 4) if x.shape[1] == 1 else 1
    tile = 4 if len(edges) <= edges.num_dst else _TILE.value
    return {"X_HEADS": x.shape[1], "HEADS": heads, "GROUP": group, "WIDTH": x.shape[2], "TILE": tile}


@triton.jit
def _gather(
    indptr, indices, x, weights, scale, own, own_weights, out, X_HEADS: tl.constexpr, HEADS: tl.constexpr,
    GROUP: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr, SPAN: tl.constexpr,
):  # fmt: skip
    place = tl.program_id(0).to(tl.int64) * GROUP
    v, head, turns = place // HEADS, place % HEADS, tl.arange(0, GROUP)[:, None]
    columns = tl.program_id(1) * SPAN + tl.arange(0, SPAN)[None, :]
    inside, at = columns < WIDTH, head % X_HEADS * WIDTH + columns
    first, stop = tl.load(indptr + v), tl.load(indptr + v + 1)
    total = tl.zeros([GROUP, SPAN], tl.float32)
    while first < stop:
        edges = first + tl.arange(0, TILE)[:, None]
        live = edges < stop
        rows = tl.load(indices + edges, live, 0).to(tl.int64) * (X_HEADS * WIDTH)
        values = tl.load(x + rows + at, live & inside, 0.0).to(tl.float32)
        if weights is None:
            total += tl.sum(values, 0)[None, :]
        else:
            for turn in tl.static_range(GROUP):
                weighted = values * tl.load(weights + edges * HEADS + head + turn, live, 0.0)
                total += tl.where(turns == turn, tl.sum(weighted, 0)[None, :], 0.0)
        first += TILE
    if scale is not None:
        total *= tl.load(scale + v)
    if own is not None:
        mine = tl.load(own + v * (X_HEADS * WIDTH) + at, inside, 0.0).to(tl.float32)
        total += tl.load(own_weights + place + turns) * mine
    tl.store(out + (place + turns) * WIDTH + columns, total, inside)


def gather(
    edges: Edges, x: Tensor, weights: Tensor | None, scale: Tensor | None, own: Tensor | None,
    own_weights: Tensor | None, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    heads, width = x.shape[1] if weights is None else weights.shape[1], x.shape[2]
    out, layout = x.new_empty(edges.num_dst, heads, width, dtype=dtype), _layout(edges, x, heads)
    weights, scale, own_weights = (_plain(values, torch.float32) for values in (weights, scale, own_weights))
    tensors = edges.indptr, edges.indices, x.contiguous(), weights, scale, _plain(own), own_weights, out
    grid = edges.num_dst * heads // layout["GROUP"], triton.cdiv(width, _span(width))
    launch(_gather, grid, *tensors, **layout, SPAN=_span(width))
    return out


@triton.jit
def _scatter(
    indptr, indices, gradient, weights, out,
    X_HEADS: tl.constexpr, HEADS: tl.constexpr, WIDTH: tl.constexpr, SPAN: tl.constexpr, ALONE: tl.constexpr,
):  # fmt: skip
    """With ALONE, no two edges have the same source."""
    place = tl.program_id(0).to(tl.int64)
    v, head = place // X_HEADS, place % X_HEADS
    columns = tl.program_id(1) * SPAN + tl.arange(0, SPAN)
    inside = columns < WIDTH
    first, stop = tl.load(indptr + v), tl.load(indptr + v + 1)
    while first < stop:
        edges = first + tl.arange(0, _TILE)
        live = edges < stop
        values = tl.zeros([_TILE, SPAN], tl.float32)
        for turn in tl.static_range(HEADS // X_HEADS):  # the heads that share these columns
            given = tl.load(gradient + (v * HEADS + head + turn) * WIDTH + columns, inside, 0.0).to(
                tl.float32
            )
            if weights is None:
                values += given[None, :]
            else:
                values += given[None, :] * tl.load(weights + edges * HEADS + head + turn, live, 0.0)[:, None]
        rows = (tl.load(indices + edges, live, 0).to(tl.int64) * X_HEADS + head) * WIDTH
        if ALONE:
            tl.store(out + rows[:, None] + columns[None, :], values, live[:, None] & inside[None, :])
        else:
            tl.atomic_add(
                out + rows[:, None] + columns[None, :], values, live[:, None] & inside[None, :], "relaxed"
            )
        first += _TILE


def scatter(edges: Edges, gradient: Tensor, weights: Tensor | None, heads: int, dtype: torch.dtype) -> Tensor:
    width, alone = gradient.shape[2], edges.is_in_order
    out = gradient.new_zeros(edges.num_src, heads, width, dtype=dtype if alone else torch.float32)
    tensors = edges.indptr, edges.indices, gradient.contiguous(), _plain(weights, torch.float32), out
    grid = edges.num_dst * heads, triton.cdiv(width, _span(width))
    launch(
        _scatter,
        grid,
        *tensors,
        X_HEADS=heads,
        HEADS=gradient.shape[1],
        WIDTH=width,
        SPAN=_span(width),
        ALONE=alone,
    )
    return out.to(dtype)


@triton.jit
def _dot(
    indptr, indices, x, y, out, BY_ROW: tl.constexpr, X_HEADS: tl.constexpr, HEADS: tl.constexpr,
    GROUP: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr, SPAN: tl.constexpr,
):  # fmt: skip
    place = tl.program_id(0).to(tl.int64) * GROUP
    v, head = place // HEADS, place % HEADS
    heads = head + tl.arange(0, GROUP)[:, None]
    first, stop = tl.load(indptr + v), tl.load(indptr + v + 1)
    while first < stop:
        edges = first + tl.arange(0, TILE)[None, :]
        live = edges < stop
        rows = (tl.load(indices + edges, live, 0).to(tl.int64) * X_HEADS + head % X_HEADS) * WIDTH
        total = tl.zeros([GROUP, TILE, SPAN], tl.float32)
        for start in range(0, WIDTH, SPAN):
            columns = start + tl.arange(0, SPAN)[None, None, :]
            inside = columns < WIDTH
            other = tl.load(y + (v * BY_ROW * HEADS + heads[:, :, None]) * WIDTH + columns, inside, 0.0)
            values = tl.load(x + rows[:, :, None] + columns, live[:, :, None] & inside, 0.0)
            total += values.to(tl.float32) * other.to(tl.float32)
        tl.store(out + edges * HEADS + heads, tl.sum(total, 2), live)
        first += TILE


def dot(edges: Edges, x: Tensor, y: Tensor) -> Tensor:
    out, layout = y.new_zeros(len(edges), y.shape[1], dtype=torch.float32), _layout(edges, x, y.shape[1])
    tensors = edges.indptr, edges.indices, x.contiguous(), y.contiguous(), out
    # A narrow span leaves few threads to add up each product.
    grid, span = (edges.num_dst * y.shape[1] // layout["GROUP"],), min(_span(y.shape[2]), 16)
    launch(_dot, grid, *tensors, BY_ROW=int(len(y) > 1), **layout, SPAN=span)
    return out


@triton.jit(do_not_specialize=["nobody"])
def _maximum(indptr, indices, x, out, winners, nobody, WIDTH: tl.constexpr, SPAN: tl.constexpr):
    v = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * SPAN + tl.arange(0, SPAN)
    inside, edge, stop = columns < WIDTH, tl.load(indptr + v), tl.load(indptr + v + 1)
    best = tl.zeros([SPAN], tl.float32) + tl.where(edge < stop, -float("inf"), 0.0)
    who = tl.zeros([SPAN], tl.int64) + nobody
    while edge < stop:
        source = tl.load(indices + edge).to(tl.int64)
        values = tl.load(x + source * WIDTH + columns, inside, 0.0).to(tl.float32)
        who = tl.where(values <= best, who, source)
        best = tl.where(values <= best, best, values)
        edge += 1
    tl.store(out + v * WIDTH + columns, best, inside)
    tl.store(winners + v * WIDTH + columns, who, inside)


def maximum(edges: Edges, x: Tensor) -> tuple[Tensor, Tensor]:
    width = x.shape[1]
    out, winners = (x.new_empty(edges.num_dst, width, dtype=dtype) for dtype in (x.dtype, torch.int64))
    grid = edges.num_dst, triton.cdiv(width, _span(width))
    launch(
        _maximum,
        grid,
        edges.indptr,
        edges.indices,
        x.contiguous(),
        out,
        winners,
        len(x),
        WIDTH=width,
        SPAN=_span(width),
    )
    return out, winners


@triton.jit
def _tile(first, stop, HEADS: tl.constexpr, SPAN: tl.constexpr):
    """The places of a tile of edges' values, and which are real."""
    edges, heads = first + tl.arange(0, _TILE), tl.arange(0, SPAN)
    return edges[:, None] * HEADS + heads[None, :], (edges < stop)[:, None] & (heads < HEADS)[None, :]


@triton.jit
def _softmax(indptr, scores, own, alpha, own_alpha, HEADS: tl.constexpr, SPAN: tl.constexpr):
    v, heads = tl.program_id(0).to(tl.int64), tl.arange(0, SPAN)
    start, stop = tl.load(indptr + v), tl.load(indptr + v + 1)
    mine = tl.load(own + v * HEADS + heads, heads < HEADS, 0.0)
    top, total, first = mine, tl.zeros([SPAN], tl.float32) + 1, start
    while first < stop:  # the sum so far is rescaled whenever the maximum rises
        places, live = _tile(first, stop, HEADS, SPAN)
        values = tl.load(scores + places, live, -float("inf"))
        higher = tl.maximum(top, tl.max(values, 0))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(values - higher[None, :]), 0)
        top = higher
        first += _TILE
    while start < stop:
        places, live = _tile(start, stop, HEADS, SPAN)
        tl.store(
            alpha + places,
            tl.exp(tl.load(scores + places, live, -float("inf")) - top[None, :]) / total[None, :],
            live,
        )
        start += _TILE
    tl.store(own_alpha + v * HEADS + heads, tl.exp(mine - top) / total, heads < HEADS)


def softmax(edges: Edges, scores: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
    out, heads = (torch.zeros_like(scores), torch.empty_like(own)), own.shape[1]
    launch(
        _softmax,
        (len(own),),
        edges.indptr,
        scores,
        own,
        *out,
        HEADS=heads,
        SPAN=triton.next_power_of_2(heads),
    )
    return out


@triton.jit
def _softmax_backward(
    indptr, alpha, own, given, own_given, out, own_out, HEADS: tl.constexpr, SPAN: tl.constexpr
):
    v, heads = tl.program_id(0).to(tl.int64), tl.arange(0, SPAN)
    start, stop, at = tl.load(indptr + v), tl.load(indptr + v + 1), v * HEADS + heads
    share, mine = tl.load(own + at, heads < HEADS, 0.0), tl.load(own_given + at, heads < HEADS, 0.0)
    mean, first = share * mine, start
    while first < stop:
        places, live = _tile(first, stop, HEADS, SPAN)
        mean += tl.sum(tl.load(alpha + places, live, 0.0) * tl.load(given + places, live, 0.0), 0)
        first += _TILE
    while start < stop:
        places, live = _tile(start, stop, HEADS, SPAN)
        values = tl.load(alpha + places, live, 0.0) * (tl.load(given + places, live, 0.0) - mean[None, :])
        tl.store(out + places, values, live)
        start += _TILE
    tl.store(own_out + at, share * (mine - mean), heads < HEADS)


def softmax_backward(
    edges: Edges, alpha: Tensor, own: Tensor, given: Tensor, own_given: Tensor
) -> tuple[Tensor, Tensor]:
    out, heads = (torch.zeros_like(alpha), torch.empty_like(own)), own.shape[1]
    tensors = edges.indptr, alpha, own, given, own_given, *out
    launch(_softmax_backward, (len(own),), *tensors, HEADS=heads, SPAN=triton.next_power_of_2(heads))
    return out


@triton.jit(do_not_specialize=["count"])
def _rectify(x, bias, streams, count, floor, threshold, scale, WIDTH: tl.constexpr, SPAN: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * _ROWS + tl.arange(0, _ROWS)
    columns = tl.program_id(1) * SPAN + tl.arange(0, SPAN)
    places = rows[:, None] * WIDTH + columns[None, :]
    live = (rows < count)[:, None] & (columns < WIDTH)[None, :]
    values = (
        tl.load(x + places, live, 0.0).to(tl.float32) + tl.load(bias + columns, columns < WIDTH, 0.0)[None, :]
    )
    values = tl.where(values < floor, floor, values)
    if streams is not None:  # a word has the bits of four values
        counters = (tl.program_id(1) * (SPAN // 4) + tl.arange(0, SPAN // 4)).to(tl.int64)
        words = draw(tl.load(streams + rows, rows < count, 0)[:, None], counters[None, :])
        bits = (words[:, :, None] >> (16 * tl.arange(0, 4).to(tl.int64))[None, None, :]).to(tl.int16)
        values *= tl.where(tl.reshape(bits, [_ROWS, SPAN]).to(tl.int32) >= threshold, scale, 0.0)
    tl.store(x + places, values, live)


def rectify(x: Tensor, bias: Tensor, floor: float, streams: Tensor, threshold: int, scale: float) -> None:
    span = max(4, min(triton.next_power_of_2(x.shape[1]), 256))
    grid = triton.cdiv(len(x), _ROWS.value), triton.cdiv(x.shape[1], span)
    arguments = x, bias, streams if scale != 1 else None, len(x), floor, threshold, scale
    launch(_rectify, grid, *arguments, warps=4, WIDTH=x.shape[1], SPAN=span)


@triton.jit(do_not_specialize=["count"])
def _rectify_backward(given, y, out, totals, count, scale, WIDTH: tl.constexpr, SPAN: tl.constexpr):
    group, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * SPAN + tl.arange(0, SPAN)
    total = tl.zeros([_ROWS, SPAN], tl.float32)
    for turn in tl.static_range(_TURNS):
        rows = (group * _TURNS + turn) * _ROWS + tl.arange(0, _ROWS)
        places = rows[:, None] * WIDTH + columns[None, :]
        live = (rows < count)[:, None] & (columns < WIDTH)[None, :]
        kept = tl.load(y + places, live, 0.0).to(tl.float32) > 0
        values = tl.load(given + places, live, 0.0).to(tl.float32) * tl.where(kept, scale, 0.0)
        tl.store(out + places, values, live)
        total += values
    tl.store(totals + group * WIDTH + columns, tl.sum(total, 0), columns < WIDTH)


def rectify_backward(given: Tensor, y: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    width = y.shape[1]
    grid = triton.cdiv(len(y), _ROWS.value * _TURNS.value), triton.cdiv(width, _span(width))
    out, totals = torch.empty_like(y), y.new_empty(grid[0], width, dtype=torch.float32)
    launch(
        _rectify_backward, grid, given, y, out, totals, len(y), scale, warps=4, WIDTH=width, SPAN=_span(width)
    )
    return out, totals.sum(0)
