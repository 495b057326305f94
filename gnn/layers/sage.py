"""GraphSAGE (Hamilton et al. 2017): W · [AGG(N(v)), h_v], with W kept as its two halves.

Where edges have features, their mean joins the concatenation.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from gnn.block import Block
from gnn.kernels.activation import ACTIVATIONS
from gnn.kernels.dense import Linear, linear
from gnn.layers.weights import glorot
from gnn.options import Activation


class Widths(NamedTuple):
    source: int
    own: int
    out: int
    edge: int


class SAGE(nn.Module):
    """AGG is the mean of h_u over N(v). This is also the mean form of GCN (Daigavane et al. 2021)."""

    def __init__(self, widths: Widths, aggregate_width: int | None = None) -> None:
        super().__init__()
        self.neighbours = glorot(widths.out, aggregate_width or widths.source)
        self.own = glorot(widths.out, widths.own)
        self.edge = glorot(widths.out, widths.edge) if widths.edge else None

    def aggregate(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        """AGG, times its half of W."""
        return block.project(lambda x, _: block.mean(x), x, x[:0], self.neighbours)

    def heard(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        """The layer without the node's own term."""
        total = self.aggregate(block, x, own)
        return (
            total if self.edge is None else linear(block.by_edge.mean(block.features), self.edge, onto=total)
        )

    def forward(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        return linear(own, self.own, onto=self.heard(block, x, own))


class SelfMeanSAGE(SAGE):
    """AGG is the mean over N(v) and v."""

    def aggregate(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        share = 1 / (block.in_degree + 1)
        return block.project(
            lambda x, own: torch.lerp(block.mean(x).float(), own.float(), share), x, own, self.neighbours
        )


class MaxSAGE(SAGE):
    """AGG is each dimension's maximum of σ(W_pool h_u + b)."""

    fusable = False

    def __init__(self, widths: Widths, hidden: int, activation: Activation) -> None:
        super().__init__(widths, min(widths.source, hidden))
        self.pool = Linear(widths.source, min(widths.source, hidden))
        self.activation = ACTIVATIONS[activation]

    def aggregate(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        return linear(block.max(self.activation(self.pool(x))), self.neighbours)


class LstmSAGE(SAGE):
    """AGG is an LSTM's last state.

    Neighbours come in random order in training, and in stored order in scoring.
    """

    fusable = False

    def __init__(self, widths: Widths, hidden: int) -> None:
        super().__init__(widths, min(widths.source, hidden))
        self.lstm = nn.LSTM(widths.source, min(widths.source, hidden))

    def aggregate(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        edges, last = block.edges, own.new_zeros(len(own), self.lstm.hidden_size)
        if len(edges):
            order = torch.arange(len(edges), device=x.device)
            position = order - edges.indptr[edges.destinations]
            if self.training:
                order = block.streams()[0].argsort()
                order = order[edges.destinations[order].argsort(stable=True)]
            # Packed: every destination's first neighbour, the longest rows leading, then their second...
            longest = edges.counts.argsort(descending=True, stable=True)
            packing = (position * len(own) + longest.argsort()[edges.destinations]).argsort()
            sequences = PackedSequence(
                x.index_select(0, edges.indices[order[packing]]).float(), position.bincount().cpu()
            )
            with torch.autocast(x.device.type, enabled=False):  # not every processor has an LSTM in 16 bits
                state = self.lstm(sequences)[1][0][0]
            last = last.index_copy(0, longest[: len(state)], state.to(last.dtype))
        return linear(last, self.neighbours)
