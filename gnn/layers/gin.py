"""Graph isomorphism network (Xu et al. 2019)."""

import torch
from torch import Tensor, nn

from gnn.block import Block
from gnn.kernels.dense import Linear, linear
from gnn.layers.weights import MlpTail, glorot
from gnn.options import Activation


class GIN(nn.Module):
    """MLP((1 + ε) h_v + Σ h_u over N(v)), with ε learned.

    With edge features, each term of the sum is ReLU(h_u + W e_uv) (Hu et al. 2020).
    """

    def __init__(
        self, width: int, hidden: int, out_width: int, edge_width: int, activation: Activation
    ) -> None:
        super().__init__()
        self.epsilon = nn.Parameter(torch.zeros(1))
        self.first = glorot(hidden, width)
        self.tail = MlpTail(hidden, out_width, activation)
        self.edge = Linear(edge_width, width) if edge_width else None
        self.fusable = not edge_width

    def forward(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        def add_up(x: Tensor, own: Tensor, over: Block = block) -> Tensor:
            return over.sum(x, own=own, own_factors=1 + self.epsilon)

        if self.edge is None:
            return self.tail(block.project(add_up, x, own, self.first))
        messages = self.edge(block.features).add_(block.gather(x)).relu_()
        return self.tail(linear(add_up(messages, own, block.by_edge), self.first))
