"""Differentiable reductions on DGL's CPU kernels."""

from torch import Tensor

from gnn.dgl_import import dgl
from gnn.kernels.edges import Edges


def weighted_sum(edges: Edges, x: Tensor, weights: Tensor | None) -> Tensor:
    """As `portable.weighted_sum`."""
    if weights is None:
        return dgl.ops.copy_u_sum(edges.dgl, x.float())
    return dgl.ops.u_mul_e_sum(edges.dgl, x.float(), weights[:, :, None])


def maximum(edges: Edges, x: Tensor) -> Tensor:
    """As `portable.maximum`."""
    return dgl.ops.copy_u_max(edges.dgl, x.float()).masked_fill((edges.counts == 0)[:, None], 0)
