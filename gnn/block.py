"""One relation's edges in one hop, and the primitives that layers are written in."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gnn import kernels
from gnn.graph import Adjacency
from gnn.kernels import fused, portable
from gnn.kernels.edges import Edges

# A multiply-add on a gathered row costs about this many of a matrix product's.
_SPARSE_COST = 12


@dataclass
class Block:
    """Sampled edges, with what the stored graph says of their ends.

    Degrees are the stored graph's, and sums are scaled up by the share of edges left unsampled, so
    a layer estimates the value that it will compute when it scores with all neighbours.
    """

    edges: Edges
    adjacency: Adjacency
    destination_ids: np.ndarray
    neighbour_ids: np.ndarray  # each edge's source in the stored graph
    edge_ids: np.ndarray  # each edge's position in the stored graph
    within_type: bool

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.edges.indptr.device)

    @cached_property
    def weights(self) -> Tensor | None:
        """[edges, 1]"""
        stored = self.adjacency.weights
        return None if stored is None else self._tensor(stored.take(self.edge_ids))[:, None]

    @property
    def in_degree(self) -> Tensor:
        """[destinations, 1]"""
        return self._tensor(self.adjacency.in_degree.take(self.destination_ids))[:, None]

    @property
    def own_out_degree(self) -> Tensor:
        """[destinations, 1]. Between two types a destination sends nothing, and its in-degree stands in."""
        if not self.within_type:
            return self.in_degree
        return self._tensor(self.adjacency.out_degree.take(self.destination_ids))[:, None]

    @property
    def source_out_degree(self) -> Tensor:
        """[edges, 1]"""
        return self._tensor(self.adjacency.out_degree.take(self.neighbour_ids))[:, None]

    @cached_property
    def _upscale(self) -> Tensor:
        """Stored over sampled edge count: [destinations, 1]."""
        indptr, ids = self.adjacency.indptr, self.destination_ids
        stored = self._tensor(indptr.take(ids + 1) - indptr.take(ids))
        return (stored / self.edges.counts.clamp(min=1))[:, None]

    def _weighted(self, factors: Tensor | None) -> Tensor | None:
        if factors is None or self.weights is None:
            return self.weights if factors is None else factors
        return factors * self.weights

    def _reduce(self, x: Tensor, weights: Tensor | None) -> Tensor:
        if not kernels.on_host(x) or not len(self.edges):
            return portable.weighted_sum(self.edges, x, weights)
        if not x.requires_grad:
            return fused.weighted_sum(self.edges, x, weights)
        from gnn.kernels import message_passing  # scoring never pays for importing DGL

        return message_passing.weighted_sum(self.edges, x, weights)

    def sum(self, x: Tensor, factors: Tensor | None = None) -> Tensor:
        """Σ_u w_uv · factor_uv · x_u. x: [sources, width], factors: [edges, 1]."""
        return self._reduce(x[:, None], self._weighted(factors)).squeeze(1) * self._upscale

    def mean(self, x: Tensor) -> Tensor:
        """Σ_u w_uv · x_u / Σ_u w_uv, or zero with no neighbours."""
        if self.weights is None:
            total = self.edges.counts[:, None]
        else:
            total = torch.zeros_like(self._upscale).index_add_(0, self.edges.destinations, self.weights)
        return self._reduce(x[:, None], self.weights).squeeze(1) / torch.where(total > 0, total, 1)

    def source_scores(self, x: Tensor, vectors: Tensor) -> Tensor:
        """x_u · vector, for each edge and each of the vectors: [edges, heads]."""
        reads_few_rows = kernels.on_host(x) and not x.requires_grad and len(self.edges) < 4 * len(x)
        return (fused if reads_few_rows else portable).source_scores(self.edges, x, vectors)

    def attend(self, x: Tensor, own: Tensor, scores: Tensor, own_scores: Tensor, weight: Tensor) -> Tensor:
        """Σ_u α_uv · x_u W_h over the neighbours and the node itself, with α_uv ∝ w_uv · exp(score_uv).

        scores: [edges, heads], weight: [width, heads, head width] -> [destinations, heads, head width].
        """
        prior = self.edges.spread(self._upscale)
        prior = prior if self.weights is None else prior * self.weights
        alpha, own_alpha = portable.softmax(self.edges, scores.float() + prior.log(), own_scores.float())
        width, heads, head_width = weight.shape

        def combine(x: Tensor, own: Tensor) -> Tensor:
            return torch.addcmul(self._reduce(x, alpha), own, own_alpha[:, :, None])

        if self._projects_first(width, heads * head_width, heads):
            x, own = ((rows.float() @ weight.flatten(1)).unflatten(1, (heads, head_width)) for rows in (x, own))
            return combine(x, own)
        return torch.einsum("vhi,iho->vho", combine(x[:, None], own[:, None]), weight)

    def project(
        self, combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, own: Tensor, weight: Tensor
    ) -> Tensor:
        """combine(x, own) Wᵀ for a linear `combine`, with the product on whichever side is cheaper."""
        if self._projects_first(weight.shape[1], weight.shape[0]):
            return combine(functional.linear(x.float(), weight), functional.linear(own, weight))
        return functional.linear(combine(x, own), weight)

    def _projects_first(self, width: int, out_width: int, heads: int = 1) -> bool:
        saved = _SPARSE_COST * len(self.edges) * (heads * width - out_width)
        return self.edges.num_src * width * out_width < saved
