"""Differentiable work on edges, on any device.

The weighted sum and the dot product are each other's derivative.
"""

from typing import Any

import torch
from torch import Tensor

from gnn import kernels
from gnn.kernels.edges import Edges


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, edges: Edges, x: Tensor, weights: Tensor | None, scale: Tensor | None, own: Tensor | None,
        own_weights: Tensor | None, dtype: torch.dtype,
    ) -> Tensor:  # fmt: skip
        # Only what a wanted derivative reads, since states are overwritten in place.
        wanted = ctx.needs_input_grad
        ctx.save_for_backward(
            x if wanted[2] else None, weights, scale, own if wanted[5] else None, own_weights
        )
        ctx.edges, ctx.heads, ctx.dtype = edges, x.shape[1], x.dtype
        return kernels.backend(x).gather(edges, x, weights, scale, own, own_weights, dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weights, scale, own, own_weights = ctx.saved_tensors
        edges, run, wanted = ctx.edges, kernels.backend(gradient), ctx.needs_input_grad
        gradient = gradient.contiguous()
        scaled = gradient if scale is None or not any(wanted[1:3]) else gradient * scale[:, :, None]
        return (
            None,
            run.scatter(edges, scaled, weights, ctx.heads, ctx.dtype) if wanted[1] else None,
            run.dot(edges, x, scaled) if wanted[2] else None,
            None,
            run.scatter(edges.loops, gradient, own_weights, ctx.heads, gradient.dtype) if wanted[4] else None,
            run.dot(edges.loops, own, gradient) if wanted[5] else None,
            None,
        )


def weighted_sum(
    edges: Edges,
    x: Tensor,
    weights: Tensor | None = None,
    scale: Tensor | None = None,
    own: Tensor | None = None,
    own_weights: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """out[v, h] = scale[v] · Σ weights[e, h] · x[u, h] + own_weights[v, h] · own[v, h]

    The sum is over the edges e from u to v. x and own: [rows, heads or 1, width]. `scale` gets no gradient.
    """
    return _WeightedSum.apply(edges, x, weights, scale, own, own_weights, dtype or kernels.working_type(x))


class _SourceScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Edges, x: Tensor, vectors: Tensor) -> Tensor:
        ctx.edges, ctx.x = edges, x
        return kernels.backend(x).dot(edges, x, vectors[None])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        # Only the total is wanted, so a few destinations are summed as if they were one.
        edges, step = ctx.edges, 8
        groups = Edges(torch.cat([edges.indptr[:-1:step], edges.indptr[-1:]]), edges.indices, edges.num_src)
        return None, None, weighted_sum(groups, ctx.x, gradient, dtype=torch.float32).sum(0)


def source_scores(edges: Edges, x: Tensor, vectors: Tensor) -> Tensor:
    """out[e, h] = x[u] · vectors[h], u being the source of e. `x` gets no gradient."""
    return _SourceScores.apply(edges, x[:, None], vectors)


class _Maximum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Edges, x: Tensor) -> Tensor:
        out, ctx.winners = kernels.backend(x).maximum(edges, x)
        ctx.rows = len(x)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        # With no edges, the winner is one row past the last.
        return None, gradient.new_zeros(ctx.rows + 1, gradient.shape[1]).scatter_add_(
            0, ctx.winners, gradient
        )[:-1]


def maximum(edges: Edges, x: Tensor) -> Tensor:
    """Each column's largest value among a destination's sources, or 0 with none."""
    return _Maximum.apply(edges, x)


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Edges, scores: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        shares = kernels.backend(own).softmax(edges, scores.contiguous(), own.contiguous())
        ctx.edges = edges
        ctx.save_for_backward(*shares)
        return shares

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        given = (gradient.contiguous() for gradient in gradients)
        return None, *kernels.backend(gradients[0]).softmax_backward(ctx.edges, *ctx.saved_tensors, *given)


def softmax(edges: Edges, scores: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
    """Over each destination's edge scores [edges, heads] and its own [destinations, heads]."""
    return _Softmax.apply(edges, scores.float(), own.float())


class _Copy(torch.autograd.Function):
    """Rows copied to edges. Their gradients are added up by row, in float32."""

    @staticmethod
    def forward(ctx: Any, edges: Edges, x: Tensor, of_sources: bool) -> Tensor:
        ctx.edges = edges
        ctx.of_sources = of_sources
        ids = edges.indices if of_sources else edges.destinations
        return kernels.backend(x).copy_rows(x, ids, x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        edges = ctx.edges.by_edge
        if ctx.of_sources and not kernels.on_host(gradient):
            rows = gradient.new_zeros(ctx.edges.num_src, gradient.shape[1], dtype=torch.float32)
            return None, rows.index_add_(0, ctx.edges.indices, gradient.float()), None
        if ctx.of_sources:
            back, order = ctx.edges.transposed
            edges = Edges(back.indptr, edges.indices if order is None else order.int(), len(edges))
        return None, weighted_sum(edges, gradient[:, None], dtype=gradient.dtype).squeeze(1), None


def of_sources(edges: Edges, x: Tensor) -> Tensor:
    """Each edge's copy of its source's row."""
    return _Copy.apply(edges, x, True)


def of_destinations(edges: Edges, x: Tensor) -> Tensor:
    """Each edge's copy of its destination's row."""
    return _Copy.apply(edges, x, False)
