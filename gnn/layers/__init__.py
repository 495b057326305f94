"""Layers over one relation: (block, source states, destinations' own states) -> destination states.

A layer has no bias or activation at its end: the step adds both once, after summing relations. One
that computes on single source rows sets `fusable = False`, and is given only the rows it needs.
`polynomial` and `graphnet` take several hops a layer, so they are written as steps.
"""

from torch import nn

from gnn.layers.custom import Custom
from gnn.layers.gat import GAT, DotGAT, GATv2
from gnn.layers.gcn import GCN
from gnn.layers.gin import GIN
from gnn.layers.mpnn import MPNN
from gnn.layers.sage import SAGE, LstmSAGE, MaxSAGE, SelfMeanSAGE
from gnn.options import ModelOptions


def make_layer(options: ModelOptions, width: int, out: int, edge_width: int, is_output: bool) -> nn.Module:
    match options.kind:
        case "gcn":
            return GCN(width, out) if options.norm == "symmetric" else SAGE(width, out)
        case "sage" if options.aggregator == "max":
            return MaxSAGE(width, options.hidden, out, options.activation)
        case "sage" if options.aggregator == "lstm":
            return LstmSAGE(width, options.hidden, out)
        case "sage":
            return (SAGE if options.aggregator == "mean" else SelfMeanSAGE)(width, out)
        case "gat":
            attention = {"additive": GAT, "gatv2": GATv2, "dot": DotGAT}[options.attention]
            if is_output:
                heads = options.output_heads
                return attention(
                    width, heads * out, heads, edge_width, options.attention_dropout, averages=True
                )
            return attention(width, out, options.heads, edge_width, options.attention_dropout, averages=False)
        case "gin" | "mpnn":
            return (GIN if options.kind == "gin" else MPNN)(
                width, options.hidden, out, edge_width, options.activation
            )
    return Custom(options.kind, width, out, options.arguments)
