"""One relation's edges in one hop, and the primitives that layers are written in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from gnn import kernels
from gnn.arrays import Array, send, take
from gnn.graph import Adjacency, Graph
from gnn.hashing import draw, mix
from gnn.kernels import fused, portable
from gnn.kernels.activation import dropout
from gnn.kernels.dense import is_sparse, linear
from gnn.kernels.edges import Edges
from gnn.options import Pooling
from gnn.sampling.neighbours import Drawn
from gnn.sampling.search import Hidden
from gnn.schema import Relation
from gnn.timeline import log_age

# A multiply-add on a gathered row costs about this many of a matrix product's.
_SPARSE_COST = 12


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
    salt: int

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
            parts += [self._tensor(ages)[:, None], self.edges.spread(self.in_degree.log1p() / 2 - 1)]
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
        return draw(self.edges.spread(own), senders), own

    @cached_property
    def _sampled_weight(self) -> Tensor:
        counts = self.edges.counts[:, None].float()
        if self.weights is None:
            return counts
        return torch.zeros_like(counts).index_add_(0, self.edges.destinations, self.weights)

    @cached_property
    def _upscale(self) -> Tensor:
        """The stored edges over the sampled ones: [destinations, 1]."""
        if self.drawn.weights is not None:
            return self.in_degree / self._sampled_weight.clamp(min=1e-30)
        return (self._tensor(self.drawn.available) / self.edges.counts.clamp(min=1))[:, None]

    def _kernels(self, x: Tensor, may_fuse: bool = True) -> ModuleType:
        if not kernels.on_host(x) or not len(self.edges):
            return portable
        if may_fuse and not x.requires_grad:
            return fused
        from gnn.kernels import message_passing  # most scoring never pays for importing DGL

        return message_passing

    def _reduce(self, x: Tensor, weights: Tensor | None) -> Tensor:
        return self._kernels(x).weighted_sum(self.edges, x, weights)

    def sum(self, x: Tensor, factors: Tensor | None = None) -> Tensor:
        """Σ_u w_uv · factor_uv · x_u. x: [sources, width], factors: [edges, 1]."""
        if factors is None:
            return self._reduce(x[:, None], self.weights).squeeze(1) * self._upscale
        factors = factors * self.edges.spread(self._upscale)
        return self._reduce(x[:, None], factors if self.weights is None else factors * self.weights).squeeze(
            1
        )

    def mean(self, x: Tensor) -> Tensor:
        """Σ_u w_uv · x_u / Σ_u w_uv, or zero with no neighbours."""
        total = self._sampled_weight
        return self._reduce(x[:, None], self.weights).squeeze(1) / torch.where(total > 0, total, 1)

    def max(self, x: Tensor) -> Tensor:
        """Each column's largest x_u, or zero with no neighbours. Weights play no part."""
        return self._kernels(x, may_fuse=False).maximum(self.edges, x)

    def pool(self, x: Tensor, how: Pooling) -> Tensor:
        return getattr(self, how)(x)

    def gather(self, x: Tensor) -> Tensor:
        """Each edge's copy of its source's row."""
        return x.index_select(0, self.edges.indices)

    @cached_property
    def by_edge(self) -> "Block":
        """This block with every edge as a source of its own, for reducing values that edges hold."""
        count, indptr = len(self.edges), self.edges.indptr
        edges = Edges(indptr, torch.arange(count, dtype=torch.int32, device=indptr.device), count)
        return replace(self, edges=edges)

    def source_scores(self, x: Tensor, vectors: Tensor) -> Tensor:
        """x_u · vector, for each edge and each of the vectors: [edges, heads]."""
        reads_few_rows = (
            kernels.on_host(x)
            and not x.requires_grad
            and len(self.edges) < (1 if is_sparse(x) else 4) * len(x)
        )
        return (fused if reads_few_rows else portable).source_scores(self.edges, x, vectors)

    def attend(
        self, x: Tensor, own: Tensor, scores: Tensor, own_scores: Tensor, weight: Tensor, rate: float = 0
    ) -> Tensor:
        """Σ_u α_uv · x_u W_h over the neighbours and the node itself, with α_uv ∝ w_uv · exp(score_uv).

        scores: [edges, heads], weight: [width, heads, head width] -> [destinations, heads, head width].
        `rate` is the dropout on α.
        """
        prior = self.edges.spread(self._upscale)
        prior = prior if self.weights is None else prior * self.weights
        alpha, own_alpha = portable.softmax(self.edges, scores.float() + prior.log(), own_scores.float())
        if rate:
            edge_streams, own_streams = self.streams()
            alpha, own_alpha = dropout(alpha, edge_streams, rate), dropout(own_alpha, own_streams, rate)
        _, heads, head_width = weight.shape

        def combine(x: Tensor, own: Tensor) -> Tensor:
            return torch.addcmul(self._reduce(x, alpha), own, own_alpha[:, :, None])

        if self._projects_first(x, heads * head_width, heads):
            x, own = (
                linear(rows, weight.flatten(1).T).unflatten(1, (heads, head_width)) for rows in (x, own)
            )
            return combine(x, own)
        mixed = combine(x[:, None], own[:, None])
        return torch.stack([rows @ weight[:, head] for head, rows in enumerate(mixed.unbind(1))], dim=1)

    def project(
        self, combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, own: Tensor, weight: Tensor
    ) -> Tensor:
        """combine(x, own) Wᵀ for a linear `combine`, with the product on whichever side is cheaper."""
        if self._projects_first(x, len(weight)):
            return combine(linear(x, weight), linear(own, weight))
        return linear(combine(x, own), weight)

    def _projects_first(self, x: Tensor, out_width: int, heads: int = 1) -> bool:
        saved = _SPARSE_COST * len(self.edges) * (heads * x.shape[1] - out_width)
        # Mostly zero rows cost little more than reading them.
        return x.numel() * (min(out_width, _SPARSE_COST) if is_sparse(x) else out_width) < saved
