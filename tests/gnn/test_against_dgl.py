"""The matching `dgl.nn` layer on a whole graph.

Weights are small whole numbers, so DGL is given that many parallel edges: that is what a weight means.
"""

import numpy as np
import pytest
import torch

from gnn.dgl_import import dgl
from tests.graphs import awkward, in_batches, make_model


def twin(kind, layer):
    """DGL's layer with our weights, whether it needs self-loops, and our parameters' counterparts."""
    nn = dgl.nn
    if kind == "gcn":
        theirs = nn.GraphConv(5, 3, bias=False)
        return theirs, True, {layer.weight: (theirs.weight, torch.t)}
    if kind == "sage":
        theirs = nn.SAGEConv(5, 3, "mean", bias=False)
        return (
            theirs,
            False,
            {
                layer.neighbours: (theirs.fc_neigh.weight, torch.clone),
                layer.own: (theirs.fc_self.weight, torch.clone),
            },
        )
    if kind == "gin":
        theirs = nn.GINConv(lambda x: layer.tail(x @ layer.first.T), "sum", learn_eps=True)
        return theirs, False, {layer.epsilon: (theirs.eps, torch.clone)}
    if kind == "gatv2":
        theirs = nn.GATv2Conv(5, 3, 1, bias=False)
        return (
            theirs,
            True,
            {
                layer.weight: (theirs.fc_src.weight, torch.t),
                layer.query: (theirs.fc_dst.weight, torch.t),
                layer.vector: (theirs.attn, lambda x: x[None]),
            },
        )
    theirs = nn.GATConv(5, 3, 1, bias=False)
    vectors = {
        layer.source: (theirs.attn_l, lambda x: x[None]),
        layer.destination: (theirs.attn_r, lambda x: x[None]),
    }
    return theirs, True, {layer.weight: (theirs.fc.weight, torch.t), **vectors}


@pytest.mark.parametrize("kind", ["gcn", "sage", "gin", "gat", "gatv2"])
def test_values_and_gradients(kind):
    edges = awkward()
    model = make_model(
        edges.graph, layers=1, **({"kind": "gat", "attention": kind} if kind == "gatv2" else {"kind": kind})
    )
    [step] = model.encoder.steps
    theirs, loops, pairs = twin(kind, step.layers[0])
    for ours, (other, arrange) in pairs.items():
        other.data = arrange(ours.detach()).clone()
    copies = edges.weights.astype(int)
    graph = dgl.graph((np.repeat(edges.src, copies), np.repeat(edges.dst, copies)), num_nodes=len(edges.x))
    expected = (
        theirs(dgl.add_self_loop(graph) if loops else graph, torch.tensor(edges.x)).flatten(1)
        + step.finishes[0].bias
    )
    actual = in_batches(model, edges.graph, 7)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    for ours, (other, arrange) in pairs.items():
        [mine] = torch.autograd.grad(actual.square().sum(), ours, retain_graph=True)
        [wanted] = torch.autograd.grad(expected.square().sum(), other, retain_graph=True)
        torch.testing.assert_close(arrange(mine), wanted, rtol=1e-3, atol=1e-4)


def test_chebnet():
    edges = awkward(weighted=False)
    edges.src, edges.dst = np.array(
        sorted({*zip(edges.src, edges.dst, strict=True), *zip(edges.dst, edges.src, strict=True)})
    ).T
    model = make_model(edges.graph, kind="cheb", order=3, layers=1)
    theirs = dgl.nn.ChebConv(5, 3, 4, activation=None)
    theirs.linear.weight.data = torch.cat(list(model.encoder.steps[0].weights), 1).detach()
    theirs.linear.bias.data = model.encoder.steps[-1].finish.bias.detach()
    expected = theirs(dgl.graph((edges.src, edges.dst), num_nodes=24), torch.tensor(edges.x), lambda_max=[2])
    torch.testing.assert_close(in_batches(model, edges.graph, 7), expected, rtol=1e-4, atol=1e-5)
