"""GraphSAGE (Hamilton et al. 2017)."""

import torch
from torch import Tensor, nn

from gnn.block import Block


class SAGE(nn.Module):
    """W · [mean of h_u over N(v), h_v], with W kept as its two halves."""

    def __init__(self, width: int, out_width: int) -> None:
        super().__init__()
        self.neighbours = nn.Parameter(nn.init.xavier_uniform_(torch.empty(out_width, width)))
        self.own = nn.Parameter(nn.init.xavier_uniform_(torch.empty(out_width, width)))

    def forward(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        out = block.project(lambda x, _: block.mean(x), x, own[:0], self.neighbours)
        return out.addmm_(own.to(out.dtype), self.own.T.to(out.dtype))
