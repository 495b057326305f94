"""One relation's edges in one hop, and the primitives that layers are written in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from gnn.arrays import Array, rows_of, send, split_head, take
from gnn.graph import Adjacency, Graph
from gnn.hashing import draw, mix
from gnn.kernels import reductions
from gnn.kernels.activation import dropout
from gnn.kernels.dense import is_sparse, linear, linear_by_head
from gnn.kernels.edges import Edges
from gnn.options import Pooling
from gnn.sampling.hidden import Hidden
from gnn.sampling.neighbours import Drawn
from gnn.schema import Relation
from gnn.timeline import log_age

# A multiply-add on a gathered row costs about this many of a matrix product's.
_SPARSE_COST = 12


class Products(Protocol):
    """For blocks that together cover a graph: a whole table's product, computed once for them all."""

    share: float  # of the graph, in this process

    def __call__(self, x: Tensor, weight: Tensor) -> Tensor: ...


@dataclass
class Block:
    """Sampled edges, with what the stored graph says of their ends.

    Degrees are the stored graph's, and sums are scaled up by the share of edges left unsampled, so
    a layer estimates the value that it will compute when it scores with all neighbours.
    """

    edges: Edges
    graph: Graph
    relation: Relation
    destination_ids: Array
    times: np.ndarray | None  # the destinations' moments
    drawn: Drawn
    hidden: Hidden | None
    salt: Array
    fused_rows: Array | None  # where the edges index a whole table: the destinations' rows in theirs
    products: Products | None = None

    @property
    def _stored(self) -> Adjacency:
        return self.graph.adjacency[self.relation]

    def _tensor(self, values: Array) -> Tensor:
        return send(values, self.edges.indptr.device)

    @cached_property
    def weights(self) -> Tensor | None:
        """[edges, 1]"""
        if self.drawn.weights is not None:
            return self._tensor(self.drawn.weights)[:, None]
        stored = self._stored.weights
        return None if stored is None else self._tensor(take(stored, self.drawn.edge_ids))[:, None]

    @cached_property
    def _edge_times(self) -> np.ndarray | None:
        return None if self.times is None else np.repeat(self.times, np.diff(self.drawn.offsets))

    @cached_property
    def features(self) -> Tensor:
        """[edges, width]: a column of ones where the edges have none.

        A timed edge gains its age, and how many edges its destination has had.
        """
        stored, parts = self._stored, []
        if stored.features is not None:
            parts.append(self._tensor(take(stored.features, self.drawn.edge_ids)).float())
        if stored.incoming:
            ages = log_age(self._edge_times - stored.incoming.times.take(self.drawn.edge_ids))
            parts += [self._tensor(ages)[:, None], self.spread(self.in_degree.log1p() / 2 - 1)]
        if not parts:
            return torch.ones(len(self.edges), 1, device=self.edges.indptr.device)
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]

    def _degree(self, ids: Array, incoming: bool, by_edge: bool = False) -> Tensor:
        stored = self._stored
        if line := stored.incoming if incoming else stored.outgoing:
            times = self._edge_times if by_edge else self.times
            assert times is not None
            degrees = line.degree_at(ids, times)
        else:
            degrees = take(stored.in_degree if incoming else stored.out_degree, ids)
        if self.hidden:
            degrees = self.hidden.remaining(degrees, ids, incoming)
        return self._tensor(degrees)[:, None]

    @cached_property
    def in_degree(self) -> Tensor:
        """[destinations, 1]"""
        return self._degree(self.destination_ids, incoming=True)

    @property
    def own_out_degree(self) -> Tensor:
        """[destinations, 1]. Between two types a destination sends nothing, and its in-degree stands in."""
        return self._degree(self.destination_ids, incoming=self.relation.src != self.relation.dst)

    @property
    def source_out_degree(self) -> Tensor:
        """[edges, 1]"""
        return self._degree(self.drawn.neighbours, incoming=False, by_edge=True)

    def streams(self) -> tuple[Tensor, Tensor]:
        """A random stream for each edge, and one for each destination."""
        own = self._tensor(mix(take(self.graph.keys[self.relation.dst], self.destination_ids) ^ self.salt))
        senders = self._tensor(take(self.graph.keys[self.relation.src], self.drawn.neighbours))
        return draw(own.index_select(0, self.edges.destinations), senders), own

    def gather(self, x: Tensor) -> Tensor:
        """Each edge's copy of its source's row."""
        return reductions.of_sources(self.edges, x)

    def spread(self, own: Tensor) -> Tensor:
        """Each edge's copy of its destination's row."""
        return reductions.of_destinations(self.edges, own)

    @cached_property
    def by_edge(self) -> "Block":
        """This block with every edge as a source of its own, for reducing values that edges hold."""
        return replace(self, edges=self.edges.by_edge)

    @cached_property
    def _sampled_weight(self) -> Tensor:
        if self.weights is None:
            return self.edges.counts[:, None].float()
        return reductions.weighted_sum(self.edges.by_edge, self.weights[:, None], dtype=torch.float32)[:, 0]

    @cached_property
    def _upscale(self) -> Tensor:
        """The stored edges over the sampled ones: [destinations, 1]."""
        if self.drawn.weights is not None:
            return self.in_degree / self._sampled_weight.clamp(min=1e-30)
        return (self._tensor(self.drawn.available) / self.edges.counts.clamp(min=1))[:, None]

    def _reduce(
        self,
        x: Tensor,
        weights: Tensor | None,
        scale: Tensor,
        own: Tensor | None = None,
        own_factors: Tensor | None = None,
    ) -> Tensor:
        if own is not None and own_factors is not None:
            own, own_factors = own[:, None], own_factors.expand(len(own), 1)
        return reductions.weighted_sum(self.edges, x[:, None], weights, scale, own, own_factors).squeeze(1)

    def sum(
        self,
        x: Tensor,
        factors: Tensor | None = None,
        scale: Tensor | None = None,
        own: Tensor | None = None,
        own_factors: Tensor | None = None,
    ) -> Tensor:
        """scale_v · Σ_u w_uv · factor_uv · x_u + own_factor_v · own_v.

        Factors and the scale have one column.
        """
        weights = (
            self.weights if factors is None else factors if self.weights is None else factors * self.weights
        )
        return self._reduce(
            x, weights, self._upscale if scale is None else scale * self._upscale, own, own_factors
        )

    def mean(self, x: Tensor) -> Tensor:
        """Σ_u w_uv · x_u / Σ_u w_uv, or zero with no neighbours."""
        return self._reduce(x, self.weights, self._sampled_weight.clamp(min=1e-30).reciprocal())

    def max(self, x: Tensor) -> Tensor:
        """Each column's largest x_u, or zero with no neighbours. Weights play no part."""
        return reductions.maximum(self.edges, x)

    def pool(self, x: Tensor, how: Pooling) -> Tensor:
        return getattr(self, how)(x)

    def source_scores(self, x: Tensor, vectors: Tensor) -> Tensor:
        """x_u · vector, for each edge and each of the vectors: [edges, heads]."""
        if not x.requires_grad and self._edge_count < (1 if is_sparse(x) else 2) * len(x):
            return reductions.source_scores(self.edges, x, vectors)
        return self.gather(self._times(x, vectors).float())

    def attend(
        self, x: Tensor, own: Tensor, scores: Tensor, own_scores: Tensor, weight: Tensor, rate: float = 0
    ) -> Tensor:
        """Σ_u α_uv · x_u W_h over the neighbours and the node itself, with α_uv ∝ w_uv · exp(score_uv).

        scores: [edges, heads], weight: [width, heads, head width] -> [destinations, heads × head width].
        `rate` is the dropout on α.
        """
        scores = scores if self.weights is None else scores + self.weights.log()
        # Scaling the sampled edges up is the same as scaling the node's own down.
        alpha, own_alpha = reductions.softmax(
            self.edges, scores, own_scores - self._upscale.clamp(min=1e-30).log()
        )
        if rate:
            edge_streams, own_streams = self.streams()
            alpha, own_alpha = dropout(alpha, edge_streams, rate), dropout(own_alpha, own_streams, rate)
        _, heads, head_width = weight.shape
        if self._projects_first(x, heads * head_width, heads):
            x, own = (
                rows.unflatten(1, (heads, head_width)) for rows in self.both(x, own, weight.flatten(1).T)
            )
            return reductions.weighted_sum(self.edges, x, alpha, None, own, own_alpha).flatten(1)
        return linear_by_head(
            reductions.weighted_sum(self.edges, x[:, None], alpha, None, own[:, None], own_alpha), weight
        )

    def project(
        self, combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, own: Tensor, weight: Tensor
    ) -> Tensor:
        """combine(x, own) Wᵀ for a linear `combine`, with the product on whichever side is cheaper."""
        if self._projects_first(x, len(weight)):
            return combine(*self.both(x, own, weight))
        return linear(combine(x, own), weight)

    def both(self, x: Tensor, own: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """(x Wᵀ, own Wᵀ). Within a type, the second is some rows of the first."""
        products = self._times(x, weight)
        if self.relation.src != self.relation.dst or not len(own):
            return products, linear(own, weight)
        if self.fused_rows is None:
            return split_head(products, len(own))
        return products, rows_of(products, self.fused_rows, products.dtype)

    def _times(self, x: Tensor, weight: Tensor) -> Tensor:
        return self.products(x, weight) if self.products else linear(x, weight)

    @property
    def _edge_count(self) -> int:
        """How many edges will read a product of the sources."""
        return int(len(self._stored.indices) * self.products.share) if self.products else len(self.edges)

    def _projects_first(self, x: Tensor, out_width: int, heads: int = 1) -> bool:
        saved = _SPARSE_COST * self._edge_count * (heads * x.shape[1] - out_width)
        # Mostly zero rows cost little more than reading them.
        sparse = is_sparse(x)
        destinations = (
            len(self._stored.in_degree) * self.products.share if self.products else self.edges.num_dst
        )
        return x.numel() * (
            min(out_width, _SPARSE_COST) if sparse else out_width
        ) < saved + destinations * x.shape[1] * out_width * (not sparse)
