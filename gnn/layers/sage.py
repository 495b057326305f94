"""GraphSAGE (Hamilton et al. 2017): W · [AGG(N(v)), h_v], with W kept as its two halves."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from gnn.block import Block
from gnn.kernels.activation import ACTIVATIONS
from gnn.kernels.dense import linear
from gnn.layers.weights import glorot
from gnn.options import Activation


class SAGE(nn.Module):
    """AGG is the mean of h_u over N(v). This is also the mean form of GCN (Daigavane et al. 2021)."""

    def __init__(self, width: int, out_width: int, aggregate_width: int | None = None) -> None:
        super().__init__()
        self.neighbours = glorot(out_width, aggregate_width or width)
        self.own = glorot(out_width, width)

    def aggregate(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        """AGG, times its half of W."""
        return block.project(lambda x, _: block.mean(x), x, own[:0], self.neighbours)

    def forward(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        return linear(own, self.own, onto=self.aggregate(block, x, own))


class SelfMeanSAGE(SAGE):
    """AGG is the mean over N(v) and v."""

    def aggregate(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        share = 1 / (block.in_degree + 1)
        return block.project(
            lambda x, own: torch.lerp(block.mean(x), own.float(), share), x, own, self.neighbours
        )


class MaxSAGE(SAGE):
    """AGG is each dimension's maximum of σ(W_pool h_u + b)."""

    fusable = False

    def __init__(self, width: int, hidden: int, out_width: int, activation: Activation) -> None:
        super().__init__(width, out_width, min(width, hidden))
        self.pool = nn.Linear(width, min(width, hidden))
        self.activation = ACTIVATIONS[activation]

    def aggregate(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        return functional.linear(block.max(self.activation(self.pool(x))), self.neighbours)


class LstmSAGE(SAGE):
    """AGG is an LSTM's last state.

    Neighbours come in random order in training, and in key order in scoring.
    """

    fusable = False

    def __init__(self, width: int, hidden: int, out_width: int) -> None:
        super().__init__(width, out_width, min(width, hidden))
        self.lstm = nn.LSTM(width, min(width, hidden))

    def aggregate(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        edges, last = block.edges, own.new_zeros(len(own), self.lstm.hidden_size)
        if len(edges):
            order = torch.arange(len(edges), device=x.device)
            position = order - edges.spread(edges.indptr[:-1])
            if self.training:
                order = block.streams()[0].argsort()
                order = order[edges.destinations[order].argsort(stable=True)]
            # Packed: every destination's first neighbour, the longest rows leading, then their second...
            longest = edges.counts.argsort(descending=True, stable=True)
            packing = (position * len(own) + edges.spread(longest.argsort())).argsort()
            sequences = PackedSequence(
                x.index_select(0, edges.indices[order[packing]]), position.bincount().cpu()
            )
            state = self.lstm(sequences)[1][0][0]
            last = last.index_copy(0, longest[: len(state)], state.to(last.dtype))
        return functional.linear(last, self.neighbours)
