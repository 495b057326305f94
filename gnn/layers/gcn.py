"""Graph convolution (Kipf and Welling 2017)."""

from torch import Tensor, nn

from gnn.block import Block
from gnn.layers.weights import glorot


class GCN(nn.Module):
    """D̃^-1/2 (A + I) D̃^-1/2 H W, with D̃ the degrees of A + I.

    On a directed graph the left D̃ holds in-degrees and the right one out-degrees.
    """

    def __init__(self, width: int, out_width: int) -> None:
        super().__init__()
        self.weight = glorot(out_width, width)

    def forward(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        receiving = (block.in_degree + 1).rsqrt()
        sending = (block.source_out_degree + 1).rsqrt()
        looping = receiving * (block.own_out_degree + 1).rsqrt()

        def convolve(x: Tensor, own: Tensor) -> Tensor:
            return block.sum(x, sending, receiving, own, looping)

        return block.project(convolve, x, own, self.weight)
