"""From the states of an example's nodes to its outputs. Each takes (a state for each end, own features)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gnn.kernels.activation import ACTIVATIONS
from gnn.options import ModelOptions


class Own(nn.Module):
    """Node and graph level: the encoder's output is the answer."""

    def forward(self, ends: Sequence[Tensor], inputs: Tensor | None) -> Tensor:
        return ends[0]


class PairMlp(nn.Module):
    """An MLP on both ends, their product and the edge's features. Undirected ends share their weights."""

    def __init__(self, options: ModelOptions, input_width: int, out_width: int, symmetric: bool) -> None:
        super().__init__()
        hidden = options.hidden
        self.source = nn.Linear(hidden, hidden, bias=False)
        self.destination = None if symmetric else nn.Linear(hidden, hidden, bias=False)
        self.product = nn.Linear(hidden, hidden)
        self.inputs = nn.Linear(input_width, hidden, bias=False) if input_width else None
        self.activation = ACTIVATIONS[options.activation]
        self.out = nn.Linear(hidden, out_width)

    def forward(self, ends: Sequence[Tensor], inputs: Tensor | None) -> Tensor:
        src, dst = ends
        hidden = self.source(src) + (self.destination or self.source)(dst) + self.product(src * dst)
        if self.inputs is not None:
            hidden = hidden + self.inputs(inputs)
        return self.out(self.activation(hidden)).flatten(1)


class Product(nn.Module):
    """Link scores h_u · h_v + b, or h_u W · h_v + b.

    Ends are [links, 1, width] and [links, candidates, width].
    """

    def __init__(self, hidden: int, bilinear: bool, symmetric: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.eye(hidden)) if bilinear else None
        self.bias = nn.Parameter(torch.zeros(1))
        self.symmetric, self.scale = symmetric, hidden**-0.5

    def queries(self, src: Tensor) -> Tensor:
        """Vectors whose dot products with the destinations' states, plus the bias, are the scores."""
        if self.weight is not None:
            src = src @ ((self.weight + self.weight.T) / 2 if self.symmetric else self.weight)
        return src * self.scale

    def forward(self, ends: Sequence[Tensor], inputs: Tensor | None) -> Tensor:
        return (self.queries(ends[0]) * ends[1]).sum(-1) + self.bias
