"""Graph attention (Veličković et al. 2018)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnn.block import Block

_SLOPE = 0.2


class GAT(nn.Module):
    """For each head, W · Σ α_vu h_u over N(v) and v, with α_vu ∝ exp(LeakyReLU(a·W h_u + b·W h_v)).

    Heads share the output width and are concatenated. An edge's weight multiplies its exponential.
    """

    def __init__(self, width: int, out_width: int, heads: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, out_width)).view(width, heads, -1))
        self.source = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, out_width // heads)))
        self.destination = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, out_width // heads)))

    def forward(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        # a·W h = (Wᵀa)·h, so scoring a source doesn't need its projection.
        source = (self.weight * self.source).sum(-1).T
        destination = (self.weight * self.destination).sum(-1).T
        own_sending, receiving = functional.linear(own, torch.cat([source, destination])).chunk(2, dim=1)
        scores = functional.leaky_relu(block.source_scores(x, source) + block.edges.spread(receiving), _SLOPE)
        own_scores = functional.leaky_relu(own_sending + receiving, _SLOPE)
        return block.attend(x, own, scores, own_scores, self.weight).flatten(1)
