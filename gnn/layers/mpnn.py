"""Message-passing network (Gilmer et al. 2017)."""

from torch import Tensor, nn

from gnn.block import Block
from gnn.kernels.activation import ACTIVATIONS
from gnn.kernels.dense import Linear
from gnn.layers.weights import MlpTail
from gnn.options import Activation


class MPNN(nn.Module):
    """f2(Σ f1(h_u, h_v, e_uv) over N(v), h_v), with f1 and f2 MLPs.

    f1's last matrix is linear and is followed by f2's first, so they are one, applied after the sum.
    """

    fusable = False

    def __init__(
        self, width: int, hidden: int, out_width: int, edge_width: int, activation: Activation
    ) -> None:
        super().__init__()
        self.source = Linear(width, hidden, bias=False)
        self.destination = Linear(width, hidden)
        self.edge = Linear(edge_width, hidden, bias=False) if edge_width else None
        self.activation = ACTIVATIONS[activation]
        self.messages = Linear(hidden, hidden, bias=False)
        self.own = Linear(width, hidden, bias=False)
        self.tail = MlpTail(hidden, out_width, activation)

    def forward(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        inner = block.gather(self.source(x)).add_(block.spread(self.destination(own)))
        if self.edge is not None:
            inner += self.edge(block.features)
        return self.tail(self.messages(block.by_edge.sum(self.activation(inner))) + self.own(own))
