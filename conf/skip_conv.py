"""A layer of one's own, made of `dgl.nn` parts. conf/own_layer.yaml trains it."""

import dgl.nn
from torch import nn


class SkipConv(nn.Module):
    """Attention over the neighbours, beside their maximum and the node's own state."""

    def __init__(self, in_width, out_width, heads=2):
        super().__init__()
        self.attention = dgl.nn.GATv2Conv(in_width, out_width, heads, allow_zero_in_degree=True)
        self.pool = dgl.nn.SAGEConv(in_width, out_width, "pool")

    def forward(self, block, states):
        """`states` is (sources, destinations), as `dgl.nn` layers take it."""
        return self.attention(block, states).mean(dim=1) + self.pool(block, states)
