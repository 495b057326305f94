"""Graph isomorphism network (Xu et al. 2019)."""

import torch
from torch import Tensor, nn

from gnn.block import Block
from gnn.kernels.activation import ACTIVATIONS
from gnn.options import Activation


class GIN(nn.Module):
    """MLP((1 + ε) h_v + Σ h_u over N(v)), with ε learned.

    Sums grow with the degree, so the MLP normalises after its first map. It uses layer norm where
    the paper has batch norm, which would tie a node's output to its batch and to the rank count.
    """

    def __init__(self, width: int, hidden: int, out_width: int, activation: Activation) -> None:
        super().__init__()
        self.epsilon = nn.Parameter(torch.zeros(1))
        self.first = nn.Linear(width, hidden)
        self.norm = nn.LayerNorm(hidden)
        self.activation = ACTIVATIONS[activation]
        self.second = nn.Linear(hidden, out_width, bias=False)

    def forward(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        def add_up(x: Tensor, own: Tensor) -> Tensor:
            return block.sum(x).addcmul_(own, 1 + self.epsilon)

        hidden = block.project(add_up, x, own, self.first.weight).add_(self.first.bias)
        return self.second(self.activation(self.norm(hidden)))
