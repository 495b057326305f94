"""Graph attention: for each head, W · Σ α_vu h_u over N(v) and v, with α_vu ∝ w_uv · exp(score_vu).

Heads share the output width and are concatenated, or in the output layer averaged.
Edge features enter the score as W_e e_uv, beside
the source's term. A node's edge to itself has none.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnn.block import Block
from gnn.kernels.dense import Linear, linear
from gnn.layers.weights import glorot

_SLOPE = 0.2


class Attention(nn.Module):
    def __init__(self, width: int, out_width: int, heads: int, dropout: float, averages: bool) -> None:
        super().__init__()
        self.weight = glorot(width, out_width)
        self.shape, self.dropout, self.averages = (heads, out_width // heads), dropout, averages

    def scores(self, block: Block, x: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        """Of the edges, and of each destination for itself."""
        raise NotImplementedError

    def forward(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        weight, rate = self.weight.unflatten(1, self.shape), self.dropout if self.training else 0
        heads = block.attend(x, own, *self.scores(block, x, own), weight, rate)
        return heads.unflatten(1, self.shape).mean(dim=1) if self.averages else heads


class GAT(Attention):
    """score = LeakyReLU(a · W h_u + b · W h_v) (Veličković et al. 2018)."""

    def __init__(
        self, width: int, out_width: int, heads: int, edge_width: int, dropout: float, averages: bool
    ) -> None:
        super().__init__(width, out_width, heads, dropout, averages)
        self.source, self.destination = glorot(*self.shape), glorot(*self.shape)
        self.edge = Linear(edge_width, heads, bias=False) if edge_width else None

    def scores(self, block: Block, x: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        # a · W h = (Wᵀa) · h, so scoring a source doesn't need its projection.
        weight = self.weight.unflatten(1, self.shape)
        source, destination = (weight * self.source).sum(-1).T, (weight * self.destination).sum(-1).T
        own_sending, receiving = linear(own, torch.cat([source, destination])).chunk(2, dim=1)
        scores = block.source_scores(x, source).add_(block.spread(receiving.float()))
        if self.edge is not None:
            scores = scores + self.edge(block.features)
        return functional.leaky_relu_(scores, _SLOPE), functional.leaky_relu(own_sending + receiving, _SLOPE)


class _PairAttention(Attention):
    """Scores that need the two ends' vectors together, on every edge."""

    fusable = False

    def __init__(
        self, width: int, out_width: int, heads: int, edge_width: int, dropout: float, averages: bool
    ) -> None:
        super().__init__(width, out_width, heads, dropout, averages)
        self.query = glorot(width, out_width)
        self.edge = Linear(edge_width, out_width, bias=False) if edge_width else None

    @property
    def key_weight(self) -> Tensor:
        return self.weight

    def compare(self, keys: Tensor, queries: Tensor) -> Tensor:
        raise NotImplementedError

    def scores(self, block: Block, x: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        (keys, own_keys), queries = block.both(x, own, self.key_weight.T), linear(own, self.query.T)
        keys = block.gather(keys)
        if self.edge is not None:
            keys = keys + self.edge(block.features)
        pairs = (keys, block.spread(queries)), (own_keys, queries)
        edges, loops = (self.compare(*(side.unflatten(1, self.shape) for side in pair)) for pair in pairs)
        return edges, loops


class GATv2(_PairAttention):
    """score = a · LeakyReLU(W h_u + W_q h_v) (Brody et al. 2022)."""

    def __init__(
        self, width: int, out_width: int, heads: int, edge_width: int, dropout: float, averages: bool
    ) -> None:
        super().__init__(width, out_width, heads, edge_width, dropout, averages)
        self.vector = glorot(*self.shape)

    def compare(self, keys: Tensor, queries: Tensor) -> Tensor:
        return (functional.leaky_relu_(keys + queries, _SLOPE) * self.vector).sum(-1)


class DotGAT(_PairAttention):
    """score = (W_k h_u) · (W_q h_v) / √(head width)."""

    def __init__(
        self, width: int, out_width: int, heads: int, edge_width: int, dropout: float, averages: bool
    ) -> None:
        super().__init__(width, out_width, heads, edge_width, dropout, averages)
        self.key = glorot(width, out_width)

    @property
    def key_weight(self) -> Tensor:
        return self.key

    def compare(self, keys: Tensor, queries: Tensor) -> Tensor:
        return (keys * queries).sum(-1) * self.shape[1] ** -0.5
