"""Layers over one relation: (block, source states, destinations' own states) -> destination states.

A layer has no bias or activation at its end. The encoder adds both once, after summing relations.
"""

from collections.abc import Callable

from torch import nn

from gnn.layers.gat import GAT
from gnn.layers.gcn import GCN
from gnn.layers.gin import GIN
from gnn.layers.sage import SAGE
from gnn.options import ModelOptions

# Each is built from (width in, width out, options, whether it is the model's last layer).
LAYERS: dict[str, Callable[[int, int, ModelOptions, bool], nn.Module]] = {
    "gcn": lambda width, out, options, last: GCN(width, out),
    "sage": lambda width, out, options, last: SAGE(width, out),
    "gin": lambda width, out, options, last: GIN(width, options.hidden, out, options.activation),
    "gat": lambda width, out, options, last: GAT(width, out, 1 if last else options.heads),
}
