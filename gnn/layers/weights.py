"""Parts that several layers are built from."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnn.kernels.activation import activate
from gnn.kernels.dense import Linear
from gnn.options import Activation


def glorot(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, columns)))


class MlpTail(nn.Module):
    """An MLP after its first matrix product: bias, layer norm, activation and a second product.

    Sums grow with the degree, so they need a norm. Batch norm would tie a node's output to its batch
    and to the rank count.
    """

    def __init__(self, hidden: int, out_width: int, activation: Activation) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.empty(hidden).uniform_(-(hidden**-0.5), hidden**-0.5))
        self.norm = nn.LayerNorm(hidden)
        self.activation = activation
        self.linear = Linear(hidden, out_width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """Overwrites `x`."""
        norm = self.norm
        x = functional.layer_norm(x.add_(self.bias), norm.normalized_shape, norm.weight)
        return self.linear(
            activate(x, norm.bias, self.activation, self.bias.new_empty(0, dtype=torch.int64), 0)
        )
