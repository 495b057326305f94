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
from gnn.layers.sage import SAGE, LstmSAGE, MaxSAGE, SelfMeanSAGE, Widths
from gnn.options import ModelOptions


def takes_any_own_width(options: ModelOptions) -> bool:
    """Whether a node's own state has its own weights, and so needn't be in its sources' space."""
    return options.norm == "mean" or (options.kind == "sage" and options.aggregator != "mean_self")


def make_layer(
    options: ModelOptions, width: int, own_width: int, out: int, edge_width: int, is_output: bool
) -> nn.Module:
    widths = Widths(width, own_width, out, edge_width)
    match options.kind:
        case "gcn":
            return GCN(width, out) if options.norm == "symmetric" else SAGE(widths)
        case "sage" if options.aggregator == "max":
            return MaxSAGE(widths, options.hidden, options.activation)
        case "sage" if options.aggregator == "lstm":
            return LstmSAGE(widths, options.hidden)
        case "sage":
            return (SAGE if options.aggregator == "mean" else SelfMeanSAGE)(widths)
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
